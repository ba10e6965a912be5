"""Classify scikit-learn's handwritten digits by nearest neighbour, through one distance op.

`classify` is written once. Its arguments and the active layers pick a NumPy, a SciPy sparse or a
C++ kernel. Run this with `python dev.py demo`.
"""

import argparse
import collections
import subprocess
import sys
import threading
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits

import fastdispatch as fd

HERE = Path(__file__).resolve().parent
TRAINING_IMAGES = 1000
BATCH = 100

# The squared Euclidean distance from each row of `a` to each row of `b`.
distances = fd.define("digits::distances(Tensor a, Tensor b) -> Tensor")


@distances.register("numpy")
def dense_distances(a, b):
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * (a @ b.T)


@distances.register("scipy.sparse")
def sparse_distances(a, b):
    # Sparse outranks NumPy, so one of the two may be dense.
    a, b = scipy.sparse.csr_array(a), scipy.sparse.csr_array(b)
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * (a @ b.T).toarray()


# Layers do nothing until they are switched on. The kernel of this one is in distances.cpp.
native = fd.layer("digits.native")
counted = fd.layer("digits.counted", priority=10)
calls_by_thread = collections.Counter()


@fd.fallback(counted)
def count_call(op, args, kwargs):
    calls_by_thread[threading.current_thread().name] += 1
    return op.below(counted)(*args, **kwargs)


def classify(images, known_images, known_labels):
    """Give each image the label of the nearest known one."""
    batches = (images[start : start + BATCH] for start in range(0, images.shape[0], BATCH))
    nearest = [distances(batch, known_images).argmin(axis=1) for batch in batches]
    return known_labels[np.concatenate(nearest)]


def load_native_kernel(folder):
    """Build distances.cpp against the installed fastdispatch, and load it."""

    def run(*command):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"Could not build the C++ kernel:\n{done.stdout}{done.stderr}")
        return done.stdout.strip()

    config = run(sys.executable, "-m", "fastdispatch", "--cmake-dir")
    settings = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-Dfastdispatch_DIR={config}"]
    run("cmake", "-S", HERE, "-B", folder, *settings)
    run("cmake", "--build", folder)
    fd.load_library(str(folder / "digits_distances.so"))


def compare_routes(images, labels, known_images, known_labels):
    dense = (images, known_images, known_labels)
    sparse = (scipy.sparse.csr_array(images), scipy.sparse.csr_array(known_images), known_labels)
    routes = {
        "NumPy": lambda: classify(*dense),
        "SciPy sparse": lambda: classify(*sparse),
        "C++ (opt-in layer)": fd.include(native)(lambda: classify(*dense)),
    }
    print(f"{'route':<20}{'accuracy':>10}{'time':>12}")
    answers = []
    for name, route in routes.items():
        answers.append(route())
        seconds = min(timeit.repeat(route, number=1, repeat=5))
        print(f"{name:<20}{np.mean(answers[-1] == labels):>10.2%}{seconds * 1e3:>9.1f} ms")
    # Pixels are small integers, so every kernel's distances are exact and even ties must agree.
    if not all(np.array_equal(answer, answers[0]) for answer in answers):
        sys.exit("The routes disagree on the labels.")
    print(f"All routes agree on all {len(labels)} labels.")


def count_in_one_thread(*data):
    """Classify in two threads at once, with the counting layer on in one of them."""
    both_here = threading.Barrier(2, timeout=60)

    def work():
        both_here.wait()
        classify(*data)
        both_here.wait()  # the guard stays open until the other thread has finished too

    threads = [
        threading.Thread(target=fd.include(counted)(work), name="layer on"),
        threading.Thread(target=work, name="layer off"),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print("Two threads did the same work at once, one of them under a counting layer:")
    for thread in threads:
        print(f"  {thread.name:<15}{calls_by_thread[thread.name]:>6} calls counted")


def measure_dispatch(image):
    """Time a kernel that does nothing, so that only the call is left."""

    def kernel(a, b):
        return a

    op = fd.define("digits::first(Tensor a, Tensor b) -> Tensor")
    op.register("numpy", kernel)
    timers = [timeit.Timer("f(x, x)", globals={"f": f, "x": image}) for f in (kernel, op)]
    # Taking turns lets both sides see the same noise.
    calls = 50_000
    rounds = [[timer.timeit(calls) for timer in timers] for _ in range(30)]
    direct, dispatched = np.min(rounds, axis=0) / calls * 1e9
    print("The cost of a call to a Python kernel that does nothing:")
    print(f"  {'direct':<15}{direct:>6.1f} ns")
    print(f"  {'dispatched':<15}{dispatched:>6.1f} ns ({dispatched / direct:.2f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = HERE.parents[1] / "build" / "digits_knn"
    parser.add_argument("--build-dir", type=Path, default=default, help="for the C++ kernel")
    load_native_kernel(parser.parse_args().build_dir.resolve())

    pixels, digits = load_digits(return_X_y=True)
    known_images, images = np.split(np.ascontiguousarray(pixels), [TRAINING_IMAGES])
    known_labels, labels = np.split(digits, [TRAINING_IMAGES])
    print(f"Labelling {len(images)} digits by the nearest of {len(known_images)} others.\n")
    compare_routes(images, labels, known_images, known_labels)
    print()
    count_in_one_thread(images, known_images, known_labels)
    print()
    measure_dispatch(images[0])


if __name__ == "__main__":
    main()
