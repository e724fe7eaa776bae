"""How a column's values are spread. Edges are round, since each can become a threshold."""

from decimal import Decimal
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.schemas.browsing import Histogram

_MOST_BINS, _COMMONEST, _LONGEST_VALUE = 100, 12, 500
# The share of values at each end that may lie beyond the edges, and is counted in the outer bin.
_TAIL, _SAMPLE = 0.001, 100_000


def commonest(rows: duckdb.DuckDBPyRelation) -> Histogram:
    """`rows` has the text column `value`."""
    pairs, filled = rows.aggregate("count(*), count(nullif(value, ''))").fetchall()[0]
    counted = rows.filter(f"strlen(value) BETWEEN 1 AND {_LONGEST_VALUE}").aggregate("value, count(*) AS n")
    found = counted.order("n DESC, value").limit(_COMMONEST).fetchall()
    return Histogram(
        labels=[row[0] for row in found], counts=[row[1] for row in found], empty=pairs - filled, pairs=pairs
    )


def binned(column: pa.ChunkedArray) -> Histogram:
    """For numbers and times. As in a condition, NaN is above every number."""
    filled = column.drop_null()
    values = (filled.cast(pa.float64(), safe=False) if pa.types.is_decimal(column.type) else filled).to_numpy()
    finite = values[np.isfinite(values)]
    if not len(finite):
        return Histogram(labels=[], counts=[], empty=column.null_count, pairs=len(column))
    sample = np.sort(finite[:: -(-len(finite) // _SAMPLE)])
    low, high = sample[tail := int(_TAIL * len(sample))], sample[-1 - tail]
    low, high = (finite.min(), finite.max()) if low == high else (low, high)
    if pa.types.is_timestamp(column.type):
        labels = _round_times(low, high)
        edges = np.array(labels, values.dtype)
    else:
        labels = _round_numbers(Decimal(str(low)), Decimal(str(high)), whole=bool((sample == np.floor(sample)).all()))
        edges = np.array(labels, values.dtype if values.dtype == np.float32 else np.float64)
    counts = np.bincount(edges[1:-1].searchsorted(values, "right"), minlength=len(edges) - 1)
    return Histogram(labels=labels, counts=counts.tolist(), empty=column.null_count, pairs=len(column))


def _round_numbers(low: Decimal, high: Decimal, whole: bool) -> list[str]:
    least = max((high - low or abs(high) or Decimal(1)) / _MOST_BINS, Decimal(whole))
    step = next(step for factor in (1, 2, 5, 10) if (step := Decimal(factor).scaleb(least.adjusted())) >= least)
    first, last = (int((value / step).to_integral_value("ROUND_FLOOR")) for value in (low, high))
    edges = ((number * step).normalize() for number in range(first, last + 2))
    return [f"{edge:f}" if abs(step.adjusted()) < 20 else f"{edge:e}" for edge in edges]


def _round_times(low: np.datetime64, high: np.datetime64) -> list[str]:
    for unit in "YMDhms":
        first, last = (value.astype(f"datetime64[{unit}]") for value in (low, high))
        if (span := int((last - first).astype(np.int64))) >= _MOST_BINS // 5:
            break
    step = span // _MOST_BINS + 1
    edges: NDArray[Any] = first + step * np.arange(span // step + 2)
    return [str(edge).replace("T", " ") for edge in edges.astype("datetime64[D]" if unit in "YMD" else "datetime64[s]")]
