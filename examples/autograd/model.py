"""A two-layer network. It calls only ops, so it runs on any array type and under any layer."""

import numpy as np
from nn_ops import add, log_softmax, matmul, nll_loss, relu


def initial_weights(rng, inputs=64, hidden=64, classes=10):
    """Return w1, b1, w2 and b2 as NumPy arrays."""
    return [
        rng.normal(scale=(2 / inputs) ** 0.5, size=(inputs, hidden)),
        np.zeros(hidden),
        rng.normal(scale=(2 / hidden) ** 0.5, size=(hidden, classes)),
        np.zeros(classes),
    ]


def forward(x, w1, b1, w2, b2):
    """Return each row's score for each class."""
    hidden = relu(add(matmul(x, w1), b1))
    return add(matmul(hidden, w2), b2)


def loss(x, labels, *weights):
    """Return the cross entropy of the scores."""
    return nll_loss(log_softmax(forward(x, *weights)), labels)
