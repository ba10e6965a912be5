"""The ops of a small neural network library. They know nothing of gradients or precision.

A body that Python's operators can express serves every array type. The others decline, so each
backend brings its own kernel.
"""

import numpy as np

import fastdispatch as fd


@fd.op
def matmul(a, b):
    """Multiply two matrices."""
    return a @ b


@fd.op(tags=[fd.Tag.pointwise])
def add(a, b):
    """Add, with broadcasting."""
    return a + b


@fd.op(tags=[fd.Tag.pointwise])
def relu(x):
    """Replace negative elements with zero."""
    return x * (x > 0)


@fd.op(tags=[fd.Tag.pointwise])
def cast(x, dtype: str):
    """Convert to the dtype of that name."""
    return NotImplemented


@fd.op
def log_softmax(x):
    """Turn each row of scores into log probabilities."""
    return NotImplemented


@fd.op
def nll_loss(log_probabilities, labels):
    """Return the mean negative log probability of each row's label."""
    return NotImplemented


matmul.register("numpy", np.matmul)
add.register("numpy", np.add)
relu.register("numpy", lambda x: np.maximum(x, 0))
cast.register("numpy", lambda x, dtype: x.astype(dtype))


@log_softmax.register("numpy")
def _(x):
    shifted = x - x.max(axis=1, keepdims=True)  # so that exp cannot overflow
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@nll_loss.register("numpy")
def _(log_probabilities, labels):
    return -log_probabilities[np.arange(len(labels)), labels].mean()
