"""Choosing a threshold from evidence: a sample from each band of scores, weighted back to the whole dataset."""

from collections.abc import Sequence

import numpy as np

from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.verification.batch import CANDIDATE
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason
from pairsift.schemas.verification import Stratum
from pairsift.schemas.verification_rows import PairToJudge

_MOST_BANDS, _FEWEST_IN_BAND = 20, 25
_Z = 1.96


def sample_bands(dataset: Snapshot, count: int, seed: int) -> tuple[list[Stratum], list[PairToJudge]]:
    """Bands hold about equally many pairs, and start at round scores, since those become thresholds."""
    if dataset.counts[Reason.LOW_SIMILARITY]:
        raise PairsiftError(f"{dataset.root} lacks its low-scoring pairs. Audit a dataset made with --threshold none.")
    bands = max(1, min(_MOST_BANDS, min(count, dataset.pairs) // _FEWEST_IN_BAND))
    with open_views(dataset) as connection:
        query = "SELECT quantile_disc(similarity::DOUBLE, ?) FROM pairs"
        quantiles = connection.execute(query, [[n / bands for n in range(bands)]]).fetchall()[0][0]
        edges = sorted({float(np.floor(value * 200) / 200) for value in quantiles})
        band = " + ".join(f"(similarity::DOUBLE >= {edge!r}::DOUBLE)::INTEGER" for edge in edges[1:]) or "0"
        found = connection.execute(f"""
            SELECT {band} AS band, count(*),
                arg_min((image_id, caption_id), md5('{seed} ' || uid), {-(-count // len(edges))})
            FROM pairs WHERE similarity IS NOT NULL GROUP BY band ORDER BY band
        """).fetchall()
    rows: list[PairToJudge] = [
        {"image_id": image, "caption_id": caption, "role": CANDIDATE, "stratum": stratum}
        for stratum, (*_, pairs) in enumerate(found)
        for image, caption in pairs
    ]
    return [Stratum(threshold=edges[band], pairs=size) for band, size, _ in found], rows


def precision_by_threshold(strata: Sequence[Stratum], labels: Sequence[Sequence[bool]]) -> list[dict[str, float]]:
    """From each band upwards: the yield, and the precision with a Wilson interval at the sample's effective size."""
    sizes, judged, right = np.array(
        [(s.pairs, len(own), sum(own)) for s, own in zip(strata, labels, strict=True)], float
    ).T
    points = []
    for start in range(
        max(np.flatnonzero(judged == 0), default=-1) + 1, len(strata)
    ):  # an unjudged band hides all below
        weights, counts, shares = sizes[start:] / sizes[start:].sum(), judged[start:], right[start:] / judged[start:]
        precision, unjudged = weights @ shares, 1 - counts / sizes[start:]
        variance = (weights**2 * unjudged * shares * (1 - shares) / (counts - 1).clip(1)).sum()
        size = (
            precision * (1 - precision) / variance
            if variance
            else 1 / max(1e-12, (weights**2 * unjudged / counts).sum())
        )
        middle = (precision + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
        half = _Z * (max(0, precision * (1 - precision)) / size + _Z**2 / (4 * size**2)) ** 0.5 / (1 + _Z**2 / size)
        point = {
            "precision": precision,
            "low": middle - half,
            "high": middle + half,
            "yield": sizes[start:].sum() / sizes.sum(),
        }
        points.append(
            {"threshold": strata[start].threshold}
            | {name: float(np.clip(value, 0, 1)) for name, value in point.items()}
        )
    return points
