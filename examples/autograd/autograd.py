"""Reverse-mode differentiation of nn_ops, as a layer. Neither the ops nor their kernels change."""

import graphlib

import nn_ops
import numpy as np

import fastdispatch as fd

layer = fd.layer("nn_ops.autograd")
no_grad = fd.exclude(layer)


class Variable:
    """An array whose gradient is wanted, or one computed from such arrays."""

    __fastdispatch_keys__ = fd.KeySet(layer)  # any call that takes one runs the layer

    def __init__(self, value, inputs=()):
        self.value = value
        self.inputs = inputs  # pairs of a Variable and the map from our gradient to its share

    @property
    def dtype(self):
        return self.value.dtype

    @classmethod
    def __fastdispatch__(cls, op, args, kwargs):
        """Unwrap. This comes after the layers, so a backend's kernels get plain arrays."""
        args, kwargs = op.map_arguments(value_of, args, kwargs)
        return op(*args, **kwargs)


def value_of(x):
    return x.value if isinstance(x, Variable) else x


def sum_to_shape(grad, shape):
    """Undo broadcasting."""
    grad = grad.sum(axis=tuple(range(grad.ndim - len(shape))))
    return grad.sum(axis=tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def nll_loss_rule(out, log_probabilities, labels):
    weights = np.zeros_like(log_probabilities)
    weights[np.arange(len(labels)), labels] = -1 / len(labels)
    return [lambda grad: grad * weights]


# From an op's result and arguments, a rule makes one function per differentiable argument.
RULES = {
    nn_ops.matmul: lambda out, a, b: [lambda grad: grad @ b.T, lambda grad: a.T @ grad],
    nn_ops.add: lambda out, a, b: [
        lambda grad: sum_to_shape(grad, a.shape),
        lambda grad: sum_to_shape(grad, b.shape),
    ],
    nn_ops.relu: lambda out, x: [lambda grad: grad * (x > 0)],
    nn_ops.cast: lambda out, x, dtype: [lambda grad: grad.astype(x.dtype)],
    nn_ops.log_softmax: lambda out, x: [
        lambda grad: grad - np.exp(out) * grad.sum(axis=1, keepdims=True)
    ],
    nn_ops.nll_loss: nll_loss_rule,
}


@fd.fallback(layer, namespace="nn_ops")
def record(op, args, kwargs):
    out = op.below(layer)(*args, **kwargs)
    pullbacks = RULES[op](out, *map(value_of, args), **kwargs)
    pairs = zip(args, pullbacks, strict=False)
    return Variable(out, [(x, pullback) for x, pullback in pairs if isinstance(x, Variable)])


def gradients(result, variables):
    """Return the gradient of a scalar result with respect to each of the variables."""
    inputs, pending = {}, [result]
    while pending:
        if (node := pending.pop()) not in inputs:
            inputs[node] = [x for x, _ in node.inputs]
            pending += inputs[node]

    grads = {result: np.ones_like(result.value)}
    for node in reversed(list(graphlib.TopologicalSorter(inputs).static_order())):
        for x, pullback in node.inputs:
            grads[x] = grads.get(x, 0) + pullback(grads[node])
    return [grads.get(x, np.zeros_like(x.value)) for x in variables]
