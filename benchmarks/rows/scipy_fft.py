"""An 8-point FFT through examples/scipy_fft, through scipy.fft's uarray, and with no dispatch.

All three end in the same function of SciPy's.
"""

import sys
from pathlib import Path
from statistics import median

from harness.catalog import Group, within
from harness.timing import UNROLL, Bench, Measurement, Side, statement

GROUP = Group("scipy.fft", position=36)

EXAMPLE = str(Path(__file__).resolve().parents[2] / "examples" / "scipy_fft")

# The transform takes far longer than either dispatch, so a difference needs many short rounds.
ROUNDS = 3000


def sides() -> list[Side]:
    """Through the front, through scipy.fft, and direct."""
    import numpy as np
    import scipy.fft
    from scipy.fft import _basic_backend

    if EXAMPLE not in sys.path:
        sys.path.append(EXAMPLE)
    import fft_front

    return [
        statement("y = f(x)", "y.tolist() == [8] + [0] * 7", f=f, x=np.ones(8, complex))
        for f in (fft_front.fft, scipy.fft.fft, _basic_backend.fft)
    ]


@GROUP.row("An 8-point FFT", "no dispatch")
def against_no_dispatch(bench: Bench) -> Measurement:
    front, _, direct = sides()
    return bench.take_turns(lambda: front(UNROLL), lambda: direct(UNROLL), ROUNDS)


@GROUP.row("An 8-point FFT", "scipy.fft")
def against_scipy(bench: Bench) -> Measurement:
    front, uarray, _ = sides()
    return bench.take_turns(lambda: front(UNROLL), lambda: uarray(UNROLL), ROUNDS)


@GROUP.row("Median time added to an 8-point FFT", "uarray", within(0.25))
def added_cost(bench: Bench) -> Measurement:
    """The median difference within a round, where the other rows take each side's best round.

    A core's speed drifts by more than either dispatch costs, so best rounds do not subtract.
    """
    front, uarray, direct = sides()
    rounds = [(front(UNROLL), direct(UNROLL), uarray(UNROLL)) for _ in range(ROUNDS)]
    return Measurement(
        median(ours - plain for ours, plain, _ in rounds),
        median(theirs - plain for _, plain, theirs in rounds),
    )
