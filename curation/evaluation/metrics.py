"""Retrieval metrics and their intervals, from the ranks of each query's positives."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pairsift.schemas.evaluation import BenchmarkResult, Metrics

RECALLS = (1, 5, 10)
RATES = (*(f"r@{k}" for k in RECALLS), "map@r", "r_precision")
RESAMPLES = 1000
_FEW_POSITIVES, _Z = 40, 1.96


class QueryScore(NamedTuple):
    best_rank: float
    average_precision: float
    r_precision: float


def ranks_of(scores: NDArray[np.float32], positives: list[int]) -> list[int]:
    """Ascending, from 1. A negative that ties with a positive comes first, so ties never flatter."""
    own = sorted(scores[positives].tolist(), reverse=True)
    if len(own) <= _FEW_POSITIVES:
        at_least = [np.count_nonzero(scores >= score) for score in own]
    else:
        at_least = (len(scores) - np.sort(scores).searchsorted(np.array(own, scores.dtype))).tolist()
    ranks, following = [], len(scores) + 1
    for count in reversed(at_least):  # positives that tie with each other take the last places of their tie
        ranks.append(following := min(int(count), following - 1))
    return ranks[::-1]


def score_query(ranks: Sequence[int], positives: int, beyond: int) -> QueryScore:
    """`positives` counts those outside the gallery too. With none inside, the best rank is `beyond`."""
    early = [rank for rank in ranks if rank <= positives]
    precision = sum(found / rank for found, rank in enumerate(early, 1))
    return QueryScore(ranks[0] if ranks else beyond, precision / positives, len(early) / positives)


def summarise(scores: Sequence[QueryScore], images: Sequence[int], image_count: int) -> tuple[Metrics, NDArray[Any]]:
    """The metrics with 95% intervals, and each resample's sum of recalls.

    An image's captions are not independent, so it is images that are resampled: the same ones in both directions.
    """
    best, *precisions = np.array(scores, float).T
    rates = 100 * np.column_stack([*(best <= k for k in RECALLS), *precisions])
    owners = np.asarray(images)
    sums = np.column_stack([np.bincount(owners, column, image_count) for column in (*rates.T, np.ones(len(best)))])
    order = np.argsort(best)
    random, resamples, in_order = np.random.default_rng(0), [], owners[order]
    for _ in range(RESAMPLES):
        weights = np.bincount(random.integers(image_count, size=image_count), minlength=image_count)
        *totals, count = weights @ sums
        if count:
            middle = weights[in_order].cumsum().searchsorted(count / 2)
        resamples.append([*np.divide(totals, count), best[order[middle]]] if count else [np.nan] * (len(RATES) + 1))
    names, bounds = (*RATES, "median_rank"), np.nanpercentile(resamples, [2.5, 97.5], axis=0).T.tolist()
    metrics: dict[str, Any] = dict(zip(names, [*rates.mean(axis=0).tolist(), float(np.median(best))], strict=True))
    metrics |= {"queries": len(best), "intervals": dict(zip(names, bounds, strict=True))}
    return cast(Metrics, metrics), np.array(resamples)[:, : len(RECALLS)].sum(axis=1)


def total(result: BenchmarkResult, metrics: Sequence[str]) -> float:
    """The sum of some metrics over both directions."""
    ways = (cast(Mapping[str, float], way) for way in (result["t2i"], result["i2t"]) if way)
    return sum(way[name] for way in ways for name in metrics)


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """At 95%, for a share of so many independent trials."""
    middle = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * (max(0, share * (1 - share)) / size + _Z**2 / (4 * size**2)) ** 0.5 / (1 + _Z**2 / size)
    return max(0, middle - half), min(1, middle + half)
