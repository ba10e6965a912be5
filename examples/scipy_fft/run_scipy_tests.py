"""Run the installed SciPy's own basic scipy.fft tests against the front. Needs pytest.

The front's ops take the place of SciPy's functions. Two things show that the tests reach them:
any call that still goes through uarray fails, and layers count the calls that enter the front.
"""

import argparse
import os
import sys
from collections import Counter

import fft_front
import fft_numpy  # noqa: F401 - registers its kernels
import pytest
import scipy.fft
from scipy._lib._array_api import xp_capabilities_table

import fastdispatch as fd


class Tripwire:
    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method, args, kwargs):
        raise AssertionError(f"{method.__name__} went through uarray, not through the front")


def put_the_front_in_scipy():
    for name, op in fft_front.TRANSFORMS.items():
        # SciPy's tests look each function up in this table, to choose their marks.
        xp_capabilities_table[op] = xp_capabilities_table[getattr(scipy.fft, name)]
        setattr(scipy.fft, name, op)
    scipy.fft.set_global_backend(Tripwire, only=True)


def record_calls(name, priority):
    """The names of the ops that get as far as this priority, in any thread."""
    layer = fd.layer(f"scipy_fft_tests.{name}", priority=priority)
    names = []

    @fd.fallback(layer, namespace=fft_front.NAMESPACE)
    def record(op, args, kwargs):
        names.append(op.__name__)
        return NotImplemented

    fd.enable(layer)
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--backend", choices=["scipy", "numpy"], default="scipy")
    options, pytest_options = parser.parse_known_args()

    put_the_front_in_scipy()
    fft_front.set_global_backend(options.backend)
    entered, left_to_scipy = record_calls("first", 1), record_calls("last", -1)
    tests = ["--pyargs", "scipy.fft.tests.test_basic"]
    # No settings are read from the current folder, and no cache is written into SciPy's.
    isolation = ["-c", os.devnull, "-p", "no:cacheprovider"]
    status = pytest.main(["-q", *isolation, *tests, *pytest_options])

    print(f"SciPy {scipy.__version__}: {len(entered)} calls went through the front.")
    print(f"numpy.fft took {len(entered) - len(left_to_scipy)}, and SciPy {len(left_to_scipy)}.")
    for name, count in sorted(Counter(entered).items()):
        print(f"  {name:8}{count:6}")
    return status


if __name__ == "__main__":
    sys.exit(main())
