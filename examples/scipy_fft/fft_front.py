"""The 18 Fourier transforms of scipy.fft, dispatched by fastdispatch in place of uarray.

Each op's body is the function that SciPy's own uarray backend calls, so it has SciPy's signature
and gives SciPy's results and errors. Import fft_torch or fft_numpy to add their kernels.
"""

from scipy.fft import _basic_backend

import fastdispatch as fd

NAMESPACE = "scipy_fft"
TRANSFORMS = {}
_layers = {}


def _transform(name):
    body = getattr(_basic_backend, name)
    # With overwrite_x=True, a transform may use x as scratch space.
    op = fd.op(body, name=f"{NAMESPACE}::{name}", dispatch_on=("x",), mutates=("x",))
    TRANSFORMS[name] = op
    return op


fft, fft2, fftn = map(_transform, ["fft", "fft2", "fftn"])
ifft, ifft2, ifftn = map(_transform, ["ifft", "ifft2", "ifftn"])
rfft, rfft2, rfftn = map(_transform, ["rfft", "rfft2", "rfftn"])
irfft, irfft2, irfftn = map(_transform, ["irfft", "irfft2", "irfftn"])
hfft, hfft2, hfftn = map(_transform, ["hfft", "hfft2", "hfftn"])
ihfft, ihfft2, ihfftn = map(_transform, ["ihfft", "ihfft2", "ihfftn"])


def is_one_dimensional(name):
    """Whether the transform takes `n` and `axis`, where the others take `s` and `axes`."""
    return name.endswith("fft")


def opt_in_backend(name):
    """The layer for kernels that run only when a user asks for them by this name."""
    _layers[name] = fd.layer(f"{NAMESPACE}.{name}")
    return _layers[name]


def set_backend(name):
    """A context in which this backend is tried first. "scipy" turns the opt-in ones off."""
    return fd.exclude(*_layers.values()) if name == "scipy" else fd.include(_layer(name))


def skip_backend(name):
    """A context in which this opt-in backend is not tried."""
    return fd.exclude(_layer(name))


def set_global_backend(name):
    """Try this backend first in every thread, in place of the one set before."""
    chosen = None if name == "scipy" else _layer(name)
    for layer in _layers.values():
        (fd.enable if layer == chosen else fd.disable)(layer)


def _layer(name):
    if name not in _layers:
        raise ValueError(
            f"{name!r} is not an opt-in FFT backend; those imported so far are {list(_layers)}"
        )
    return _layers[name]
