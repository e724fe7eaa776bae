"""Plots, as SVG text."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

BLUE, GREY, ORANGE, INK = "#2b59d9", "#b4b8c2", "#c2570c", "#1c1d21"
# A page can set these CSS variables, as its dark theme does.
_THEMED = {BLUE: "--accent", GREY: "--faint", INK: "--text", "#ffffff": "--surface"}
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "pairsift", "axes.spines.top": False, "axes.spines.right": False}
_STYLE |= dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK)
# In inches. It is about as wide as a phone, so that labels keep their size there.
_SIZE = (3.6, 2.8)


@contextmanager
def _plot(output: io.StringIO, x: str, y: str, threshold: float | None) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(_SIZE, layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        yield axes
        if threshold is not None:
            axes.axvline(threshold, color=INK, linestyle="--", linewidth=1, label=f"threshold {threshold:g}")
        if axes.get_legend_handles_labels()[0]:
            figure.legend(
                frameon=False, loc="outside upper center", ncols=3 if y else 1, handlelength=1, columnspacing=0.8
            )
        figure.savefig(output, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def _inline(output: io.StringIO) -> str:
    svg = "<svg" + output.getvalue().partition("<svg")[2]
    return re.sub("|".join(_THEMED), lambda colour: f"var({_THEMED[colour[0]]}, {colour[0]})", svg)


def histogram(starts: ArrayLike, kept: ArrayLike, dropped: ArrayLike, step: float, threshold: float | None) -> str:
    with _plot(output := io.StringIO(), "similarity", "rows", threshold) as axes:
        axes.bar(starts, kept, step, align="edge", color=BLUE, label="kept")
        axes.bar(starts, dropped, step, kept, align="edge", color=GREY, label="too low")
    return _inline(output)


def kept_curve(thresholds: ArrayLike, shares: ArrayLike, threshold: float | None) -> str:
    with _plot(output := io.StringIO(), "threshold", "share of rows in", threshold) as axes:
        axes.plot(thresholds, shares, color=BLUE)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(0, 1.02)
        axes.grid(alpha=0.3)
    return _inline(output)


def precision_curve(points: Sequence[dict[str, float]], target: float, threshold: float | None) -> str:
    column = {name: [point[name] for point in points] for name in points[0]}
    with _plot(output := io.StringIO(), "threshold", "", threshold) as axes:
        axes.fill_between(column["threshold"], column["low"], column["high"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(column["threshold"], column["precision"], color=BLUE, label="precision, with its 95% band")
        axes.plot(column["threshold"], column["yield"], color=ORANGE, label="share kept")
        axes.axhline(target, color=GREY, linewidth=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return output.getvalue()
