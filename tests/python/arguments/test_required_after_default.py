"""A required parameter that follows one with a default, as torchgen's files have."""

import functools
import inspect
import pickle

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(1)


@pytest.fixture
def op(define):
    made = define("f(Tensor x, Tensor? bias=None, int step, int last=7) -> Any")
    made.register("numpy", lambda x, bias, step, last: (bias, step, last))
    return made


def test_a_call_gives_it_by_keyword_or_after_the_others(op):
    assert op(X, step=2) == op(X, None, 2) == fd.overloads(op)(X, step=2) == (None, 2, 7)
    assert op.call_key(X, step=2) == op.call_key(X, None, 2, 7)
    for arguments in ((X,), (X, 2)):
        with pytest.raises(TypeError, match="missing the required argument 'step'"):
            op(*arguments)


def test_it_passes_through_a_layer_and_a_trace(op, layer):
    op.register(layer, op.below(layer))
    with fd.include(layer):
        assert op(X, step=2) == (None, 2, 7)
    assert fd.trace(lambda x: op(x, step=2), X)(X) == (None, 2, 7)


def test_a_boxed_call_cannot_leave_it_out(op, cpp):
    with pytest.raises(TypeError, match="missing the argument 'step'"):
        cpp.call_boxed(op.name, X)


def test_a_kernel_may_lack_only_what_comes_after_it(op):
    with op.register("numpy", lambda x, bias, step: step):
        assert op(X, step=2) == 2
    for kernel in (lambda x: 0, lambda x, step: 0, lambda x, bias=None, *, step: 0):
        with pytest.raises(fd.RegistrationError, match="'step'"):
            op.register("numpy", kernel)


def test_the_signature_shows_and_binds_it(op):
    signature = inspect.signature(op)
    assert str(signature) == "(x, bias=None, step, last=7)"
    bound = signature.bind(X, step=2)
    assert op(*bound.args, **bound.kwargs) == (None, 2, 7)
    assert str(inspect.signature(functools.partial(op, X))) == "(bias=None, step, last=7)"
    assert pickle.loads(pickle.dumps(signature)) == signature
    with pytest.raises(TypeError, match="step"):
        signature.bind(X)


def test_the_op_and_its_schema_pickle(op):
    assert pickle.loads(pickle.dumps((op, op.schema))) == (op, op.schema)


def test_the_torch_bridge_takes_it(define):
    torch = pytest.importorskip("torch")
    from fastdispatch.torch import bridge

    op = define("g(Tensor x, float scale=2, int step) -> Tensor")
    op.register("torch", lambda x, scale, step: x * scale + step)
    bridged = bridge(
        op, lambda x, scale, step: torch.empty_like(x), lambda grad, x, scale, step: grad * scale
    )
    x = torch.ones(1, requires_grad=True)
    assert bridged(x.detach(), step=3).item() == 5
    assert torch.autograd.grad(bridged(x, step=3), x)[0].item() == 2
