"""Trace the digits network once, simplify its graph, and replay that on NumPy and on torch.

python examples/tracing/replay.py --dot digits.dot && dot -Tsvg digits.dot -o digits.svg
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "autograd"))

import model
from autograd import Variable
from nn_ops import log_softmax
from train import EPOCHS, train_one_epoch

import fastdispatch as fd


def trained_weights(x, labels):
    rng = np.random.default_rng(0)
    weights = [Variable(each) for each in model.initial_weights(rng)]
    for _ in range(EPOCHS):
        train_one_epoch(weights, x, labels, rng)
    return [each.value for each in weights]


def evaluate(x, w1, b1, w2, b2):
    """Return the scores and the log probabilities."""
    scores = model.forward(x, w1, b1, w2, b2)
    return scores, log_softmax(scores)


def score(x, w1, b1, w2, b2):
    """Return the scores alone. That leaves log_softmax dead, which has no kernel for torch."""
    return evaluate(x, w1, b1, w2, b2)[0]


def show_shape_error(graph, x, w1, b1, w2, b2):
    print("\nA replay with a row missing from w2 points at the line that uses it:\n")
    try:
        graph(x, w1, b1, w2[1:], b2)
    except ValueError as error:
        print(f"ValueError: {error}", *error.__notes__, sep="\n")
    else:
        sys.exit("The wrong shape went unnoticed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dot", type=Path, help="the file to save the graph in, for Graphviz")
    path = parser.parse_args().dot
    if path and (path.is_dir() or not path.parent.is_dir()):
        parser.error(f"{path} must be a file in a folder that exists")

    pixels, digits = load_digits(return_X_y=True)
    x, held_x, labels, held_labels = train_test_split(pixels / 16, digits, random_state=0)
    weights = trained_weights(x, labels)

    traced = fd.trace(score, x[:8], *weights)  # it reads no shape, so any batch size replays
    graph = traced.simplify()
    print(f"Traced {len(traced.nodes)} ops, and simplified them to {len(graph.nodes)}:\n")
    print(graph, end="\n\n")
    if path:
        path.write_text(graph.to_dot(), encoding="utf-8")

    expected = model.forward(held_x, *weights).argmax(axis=1)
    for name, convert in {"NumPy": np.asarray, "torch": torch.from_numpy}.items():
        scores = graph(*map(convert, [held_x, *weights]))
        predictions = np.asarray(scores.argmax(1))
        accuracy = np.mean(predictions == held_labels)
        print(f"Replay on {name}: {accuracy:.1%} accuracy, with scores as {type(scores).__name__}")
        if not np.array_equal(predictions, expected):
            sys.exit(f"The replay on {name} disagrees with the model.")
    print(f"Both agree with the model on all {len(expected)} predictions.")

    show_shape_error(graph, held_x, *weights)


if __name__ == "__main__":
    main()
