"""Train a two-layer network on scikit-learn's digits, with autograd and autocast as layers.

python examples/autograd/train.py loss.png
"""

import argparse
import sys
from pathlib import Path

import model
import numpy as np
from autocast import autocast
from autograd import Variable, gradients, no_grad
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 40
BATCH_SIZE = 32
LEARNING_RATE = 0.2


def gradient_error(x, labels, rng, step=1e-6):
    """Return the largest gap between autograd and central differences, on a narrow network."""
    weights = [Variable(each) for each in model.initial_weights(rng, hidden=8)]
    grads = gradients(model.loss(x, labels, *weights), weights)
    gaps = []
    with no_grad:
        for weight, grad in zip(weights, grads, strict=True):
            for index, middle in np.ndenumerate(weight.value.copy()):
                weight.value[index] = middle + step
                above = model.loss(x, labels, *weights)
                weight.value[index] = middle - step
                below = model.loss(x, labels, *weights)
                weight.value[index] = middle
                gaps.append(abs((above - below) / (2 * step) - grad[index]))
    return np.max(gaps)


def train_one_epoch(weights, x, labels, rng):
    for batch in np.array_split(rng.permutation(len(x)), len(x) // BATCH_SIZE):
        with autocast:
            loss = model.loss(x[batch], labels[batch], *weights)
        for weight, grad in zip(weights, gradients(loss, weights), strict=True):
            weight.value -= LEARNING_RATE * grad


def draw(curves, accuracy, path):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, losses in curves.items():
        axes.semilogy(losses, label=name)
    title = f"Two-layer network on digits: {accuracy:.1%} held-out accuracy"
    axes.set(title=title, xlabel="Epoch", ylabel="Cross-entropy loss", xlim=(0, EPOCHS))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curve", type=Path, help="the image file to save the loss curve in")
    path = parser.parse_args().curve
    if not path.parent.is_dir():
        parser.error(f"there is no folder {path.parent}")

    rng = np.random.default_rng(0)
    pixels, digits = load_digits(return_X_y=True)
    x, held_x, labels, held_labels = train_test_split(pixels / 16, digits, random_state=0)

    error = gradient_error(x[:16], labels[:16], rng)
    print(f"Largest gap between gradients and finite differences: {error:.1e}")

    weights = [Variable(each) for each in model.initial_weights(rng)]
    curves = {"Training": [], "Held out": []}
    for epoch in range(EPOCHS + 1):
        if epoch > 0:
            train_one_epoch(weights, x, labels, rng)
        with no_grad:
            curves["Training"].append(model.loss(x, labels, *weights))
            curves["Held out"].append(model.loss(held_x, held_labels, *weights))
        if epoch % 10 == 0:
            print(f"Epoch {epoch:2}: training loss {curves['Training'][-1]:.4f}")

    with no_grad:
        accuracy = np.mean(model.forward(held_x, *weights).argmax(axis=1) == held_labels)
    print(f"Held-out accuracy: {accuracy:.1%} of {len(held_x)} digits")
    draw(curves, accuracy, path)
    print(f"Saved the loss curve as {path}")
    if not (error < 1e-6 and accuracy >= 0.95):
        sys.exit("The gradients or the accuracy are off.")


if __name__ == "__main__":
    main()
