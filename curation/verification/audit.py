"""Choosing a threshold from evidence: a sample from each band of scores, weighted back to the whole dataset."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from pairsift.curation.evaluation.metrics import wilson_interval
from pairsift.curation.verification.batch import CANDIDATE
from pairsift.curation.verification.packing import with_role
from pairsift.curation.verification.sampling import Slice
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import Stratum
from pairsift.schemas.verification_rows import PairToJudge

_MOST_BANDS, _FEWEST_IN_BAND = 20, 25


def sample_bands(rows: Slice, count: int, seed: int) -> tuple[list[Stratum], list[PairToJudge]]:
    """Bands hold about equally many pairs, and start at round scores, since those become thresholds."""
    scored = "(FROM slice WHERE similarity IS NOT NULL AND isfinite(value))"
    if not (size := rows.connection.sql(f"SELECT count(*) FROM {scored}").fetchall()[0][0]):
        raise PairsiftError("No pair with a caption has a value for --by, so there is nothing to audit.")
    bands = max(1, min(_MOST_BANDS, min(count, size) // _FEWEST_IN_BAND))
    shares = [number / bands for number in range(bands + 1)]
    edges = _round_edges(
        rows.connection.execute(f"SELECT quantile_disc(value, ?) FROM {scored}", [shares]).fetchall()[0][0]
    )
    band = " + ".join(f"(value >= '{edge!r}'::DOUBLE)::INTEGER" for edge in edges[1:]) or "0"
    found = rows.connection.execute(f"""
        SELECT {band} AS band, count(*),
            arg_min((image_id, caption_id), md5('{seed} ' || uid), {min(999_999, -(-count // len(edges)))})
        FROM {scored} GROUP BY band ORDER BY band
    """).fetchall()
    candidates = [
        with_role(pair, CANDIDATE) | {"stratum": stratum} for stratum, (*_, pairs) in enumerate(found) for pair in pairs
    ]
    return [Stratum(threshold=edges[band], pairs=size) for band, size, _ in found], candidates


def _round_edges(quantiles: list[float]) -> list[float]:
    """Each but the last, rounded down as far as the gaps to its neighbours allow."""
    values = [Decimal(repr(value)) for value in quantiles]
    edges = set()
    for value in values[:-1]:
        gap = min((abs(other - value) for other in values if other != value), default=abs(value) or Decimal(1))
        edges.add(
            float((value / (step := Decimal(1).scaleb((gap / 2).adjusted()))).to_integral_value("ROUND_FLOOR") * step)
        )
    return sorted(edges)


def precision_by_threshold(strata: Sequence[Stratum], labels: Sequence[Sequence[bool]]) -> list[dict[str, float]]:
    """From each band upwards: the yield, and the precision with a Wilson interval at the sample's effective size."""
    sizes, judged, right = np.array(
        [(s.pairs, len(own), sum(own)) for s, own in zip(strata, labels, strict=True)], float
    ).T
    points = []
    # An unjudged band hides all below it.
    for start in range(max(np.flatnonzero(judged == 0), default=-1) + 1, len(strata)):
        weights, counts, shares = sizes[start:] / sizes[start:].sum(), judged[start:], right[start:] / judged[start:]
        precision, unjudged = weights @ shares, 1 - counts / sizes[start:]
        variance = (weights**2 * unjudged * shares * (1 - shares) / (counts - 1).clip(1)).sum()
        size = (
            precision * (1 - precision) / variance
            if variance
            else 1 / max(1e-12, (weights**2 * unjudged / counts).sum())
        )
        low, high = wilson_interval(precision, size)
        point = {"precision": precision, "low": low, "high": high, "yield": sizes[start:].sum() / sizes.sum()}
        points.append(
            {"threshold": strata[start].threshold}
            | {name: float(np.clip(value, 0, 1)) for name, value in point.items()}
        )
    return points
