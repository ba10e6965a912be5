"""A backend: tensors go to torch.fft, and keep their device and their gradient."""

import numpy as np
import torch
from fft_front import TRANSFORMS, is_one_dimensional


def _promoted(x):
    """SciPy transforms integers in double precision, and half precision in single."""
    if x.is_complex():
        return x.to(torch.promote_types(x.dtype, torch.complex64))
    if x.is_floating_point():
        return x.to(torch.promote_types(x.dtype, torch.float32))
    return x.double()


def _listed(value):
    """SciPy takes one integer for `s` or `axes` too."""
    return None if value is None else np.atleast_1d(value).tolist()


def _kernel_for(name):
    transform = getattr(torch.fft, name)

    # The kernel has no `plan`, so a call that gives one goes on to SciPy, which refuses it.
    def kernel(x, size, where, norm, overwrite_x, workers):
        if not isinstance(x, torch.Tensor):  # a list of tensors
            return NotImplemented
        if workers is not None:
            raise ValueError("a tensor takes no 'workers': use torch.set_num_threads")
        if not is_one_dimensional(name):
            size, where = _listed(size), _listed(where)
        return transform(_promoted(x), size, where, norm)

    return kernel


for _name, _op in TRANSFORMS.items():
    _op.register("torch", _kernel_for(_name))
