"""An opt-in layer, "numpy": numpy.fft takes the calls that it answers as SciPy does.

It declines all others, bad ones included, so that SciPy gives the result or the error.
"""

import numpy as np
from fft_front import TRANSFORMS, is_one_dimensional, opt_in_backend

LAYER = opt_in_backend("numpy")


def _are_ints(values, low, high):
    return isinstance(values, tuple | list) and all(
        type(value) is int and low <= value < high for value in values
    )


def _is_plain(x, sizes, axes):
    """NumPy transforms a repeated axis twice, and has its own rules for sizes without axes."""
    if not _are_ints(axes, -x.ndim, x.ndim):
        return False
    if not 0 < len(axes) == len({axis % x.ndim for axis in axes}):
        return False
    if sizes is None:
        return x.shape[axes[-1]] > 1  # else a real result would have no points
    return _are_ints(sizes, 1, np.inf) and len(sizes) == len(axes)


def _kernel_for(name):
    transform = getattr(np.fft, name)
    dtypes = [np.dtype("float32"), np.dtype("float64")]
    if not name.startswith(("rfft", "ihfft")):
        dtypes += [np.dtype("complex64"), np.dtype("complex128")]

    # The kernel has no `workers` or `plan`, so a call that gives one is declined for it.
    def kernel(x, size, where, norm, overwrite_x):
        if not isinstance(x, np.ndarray) or x.dtype not in dtypes or x.size == 0:
            return NotImplemented
        if is_one_dimensional(name):
            sizes, axes = None if size is None else [size], [where]
        else:
            sizes, axes = size, list(range(x.ndim)) if size is None and where is None else where
        if not _is_plain(x, sizes, axes) or norm not in (None, "backward", "ortho", "forward"):
            return NotImplemented
        return transform(x, size, where, norm)

    return kernel


for _name, _op in TRANSFORMS.items():
    if hasattr(np.fft, _name):  # it has no hfft2, hfftn, ihfft2 or ihfftn
        _op.register(LAYER, _kernel_for(_name), backend="numpy")
