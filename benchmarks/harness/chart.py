"""The chart of the docs: how many times faster than its peer each row ran."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from .catalog import Result
from .report import amount


def draw(results: Sequence[Result], path: Path) -> None:
    shown = [result for result in results if result.row.charted]
    figure = Figure(figsize=(10, 1.4 + 0.45 * len(shown)), layout="constrained")
    axes = figure.subplots()
    groups = list(dict.fromkeys(result.row.group for result in shown))
    legend: dict[str, Artist] = {}
    speedups = [1.0]

    for y, result in enumerate(shown):
        row, measured = result.row, result.measured
        if measured is None or measured.speedup is None:
            axes.text(1.05, y, "failed", va="center")
            continue
        assert row.target is not None
        speedups += [measured.speedup, row.target.bound]
        color = f"C{groups.index(row.group)}"
        bar = axes.barh(y, measured.speedup - 1, left=1, height=0.6, color=color)
        legend[row.group] = bar[0]
        (legend["Target"],) = axes.plot(row.target.bound, y, "k|", markersize=18)
        axes.annotate(
            f"{measured.speedup:.1f}x  ({amount(measured.ours)} vs {amount(measured.peer)})",
            (max(measured.speedup, row.target.bound), y),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
        )

    axes.set_xscale("log")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 1000) if tick < 2 * max(speedups)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(0.9 * min(speedups), 4 * max(speedups))
    axes.set_yticks(range(len(shown)), [f"{r.row.work}\nvs {r.row.peer}" for r in shown])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.set_xlabel("Times faster than the peer (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    labels = sorted(legend, key=lambda label: label == "Target")
    handles = [legend[label] for label in labels]
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)

    # With text kept as text, fixed ids and no date, the file is small and so are its diffs.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastdispatch"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
