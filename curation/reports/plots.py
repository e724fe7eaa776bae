"""Plots, as SVG text."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

BLUE, GREY, ORANGE = "#2b59d9", "#b4b8c2", "#c2570c"


@contextmanager
def _plot(output: io.StringIO, x: str, y: str, threshold: float | None) -> Iterator[Axes]:
    style = {"svg.fonttype": "none", "svg.hashsalt": "pairsift", "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):  # type: ignore[arg-type, unused-ignore]
        figure = Figure((6, 3.2), layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        yield axes
        if threshold is not None:
            axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {threshold:g}")
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
        figure.savefig(output, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def _inline(output: io.StringIO) -> str:
    return "<svg" + output.getvalue().partition("<svg")[2]


def histogram(
    starts: Sequence[float], kept: Sequence[int], dropped: Sequence[int], step: float, threshold: float | None
) -> str:
    with _plot(output := io.StringIO(), "similarity", "rows", threshold) as axes:
        axes.bar(starts, kept, step, align="edge", color=BLUE, label="kept")
        axes.bar(starts, dropped, step, kept, align="edge", color=GREY, label="not kept")
    return _inline(output)


def yield_curve(starts: Sequence[float], counts: Sequence[int], threshold: float | None) -> str:
    with _plot(output := io.StringIO(), "threshold", "scored rows that pass", threshold) as axes:
        axes.plot(starts, np.cumsum(counts[::-1])[::-1] / sum(counts), color=BLUE)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    return _inline(output)


def precision_curve(points: Sequence[dict[str, float]], target: float, threshold: float | None) -> str:
    column = {name: [point[name] for point in points] for name in points[0]}
    with _plot(output := io.StringIO(), "threshold", "", threshold) as axes:
        axes.fill_between(column["threshold"], column["low"], column["high"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(column["threshold"], column["precision"], color=BLUE, label="precision, with its 95% band")
        axes.plot(column["threshold"], column["yield"], color=ORANGE, label="yield")
        axes.axhline(target, color=GREY, linewidth=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _inline(output)
