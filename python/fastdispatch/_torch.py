"""What DLPack cannot say about a torch tensor. C++ imports this on meeting its first one."""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any

torch: Any = importlib.import_module("torch")

_WORD = 8
_WORDS_SEARCHED = 24


def refusal(x: Any) -> str | None:
    """Return why the tensor's memory is not the whole truth about it, if it is not."""
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return "its class has __torch_dispatch__, which a kernel would bypass"
    if x.requires_grad and torch.is_grad_enabled():
        return "its gradient would be lost; use detach(), no_grad() or a torch.autograd.Function"
    if x.layout is not torch.strided or x.is_nested:
        return "it is sparse, nested or otherwise not strided"
    if x.is_meta:
        return "it is a meta tensor, which has no memory"
    if x._is_zerotensor() or torch._is_functional_tensor(x):
        return "it has no memory of its own"
    if x.is_conj():
        return "its conjugate bit is set; pass x.resolve_conj()"
    if x.is_neg():
        return "its negative bit is set; pass x.resolve_neg()"
    if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        return "its forward-mode gradient would be lost; use detach()"
    return None


def mark_written(x: Any) -> None:
    """Let autograd notice that a tensor which it saved has changed."""
    torch.autograd.graph.increment_version(x)


def find_layout() -> tuple[int, int, int, int] | None:
    """Find the two fields that prove a tensor plain, since `refusal` costs more than a call.

    Their places change between releases, so they are found by experiment, and checked against what
    torch itself reports. Returns the offsets of the TensorImpl in the object and of the autograd
    pointer and the key set in the TensorImpl, then the keys of a plain CPU tensor. After ``None``,
    every tensor goes through `refusal`.
    """
    if sys.maxsize < 2**32:
        return None
    try:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch.inference_mode(False),
        ):
            return _probe()
    except (AttributeError, RuntimeError, StopIteration, TypeError):
        return None


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offset_of(value: int, address: int, size: int) -> int:
    return next(at for at in range(0, size, _WORD) if _word_at(address + at) == value)


def _keys_of(x: Any) -> int:
    return int(torch._C._dispatch_keys(x).raw_repr())


def _probe() -> tuple[int, int, int, int] | None:
    x = torch.empty(1, dtype=torch.complex64, device="cpu")
    plain = _keys_of(x)
    impl = _offset_of(x._cdata, id(x), torch.Tensor.__basicsize__)
    keys = _offset_of(plain, x._cdata, _WORDS_SEARCHED * _WORD)
    for odd in (x.conj(), torch._neg_view(x)):
        reported = _keys_of(odd)
        if _word_at(id(odd) + impl) != odd._cdata or _word_at(odd._cdata + keys) != reported:
            return None
        if not reported & ~plain:
            return None
    fresh = torch.empty(1, dtype=torch.float32, device="cpu")
    nulls = [at for at in range(0, keys, _WORD) if not _word_at(fresh._cdata + at)]
    fresh.requires_grad_()
    filled = [at for at in nulls if _word_at(fresh._cdata + at)]
    return (impl, filled[0], keys, plain) if len(filled) == 1 else None
