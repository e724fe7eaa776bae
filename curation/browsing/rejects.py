"""A dataset's rejects, by reason."""

from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.browsing.browser import SIZE_COLUMNS, Browser
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.browsing import Card
from pairsift.schemas.explanations import EXPLANATIONS
from pairsift.schemas.reasons import TRANSIENT, Reason

_SHOWN = "url, caption, detail, round(similarity::DOUBLE, 3) AS similarity, original_width, original_height"
_DROPPED_FOR_EACH = 11


class ReasonCount(TypedDict):
    reason: Reason
    title: str
    explanation: str
    rows: int
    is_transient: bool


class RejectGroup(TypedDict):
    """Rejects, and for copies the image that was kept in their place, if it is still there."""

    kept: Card | None
    rows: list[dict[str, Any]]


def reasons_of(dataset: Snapshot) -> list[ReasonCount]:
    """The commonest first."""
    return [
        ReasonCount(
            reason=reason,
            title=EXPLANATIONS[reason].title,
            explanation=EXPLANATIONS[reason].text,
            rows=dataset.counts[reason],
            is_transient=reason in TRANSIENT,
        )
        for reason in sorted(Reason, key=lambda reason: -dataset.counts[reason])
        if dataset.counts[reason]
    ]


def examples_of(browser: Browser, reason: Reason, count: int) -> list[RejectGroup]:
    if not browser.dataset.counts[reason] or reason == Reason.TAKEN_DOWN:
        return []
    with open_views(browser.dataset) as connection:
        rows = connection.sql(f"SELECT {_SHOWN}, image_id, key FROM rejects WHERE reason = '{reason}'")
        if reason not in (Reason.DUPLICATE, Reason.NEAR_DUPLICATE):
            return [RejectGroup(kept=None, rows=[row]) for row in rows.limit(count).to_arrow_table().to_pylist()]
        groups = connection.sql(f"""
            SELECT regexp_replace(detail, '^of image ', '') AS original,
                min_by(dropped, key, {_DROPPED_FOR_EACH}) AS rows
            FROM (FROM rows QUALIFY key = min(key) OVER (PARTITION BY image_id)) dropped
            GROUP BY detail ORDER BY count(*) DESC, detail LIMIT {count}
        """).to_arrow_table()
    kept = _first_pairs(browser, groups["original"])
    return [RejectGroup(kept=kept.get(group["original"]), rows=group["rows"]) for group in groups.to_pylist()]


def _first_pairs(browser: Browser, image_ids: pa.ChunkedArray) -> dict[str, Card]:
    if not browser.dataset.pairs:
        return {}
    ordinals = np.flatnonzero(pc.is_in(browser.cache.column("image_id"), image_ids.combine_chunks()))
    return {card["image_id"]: card for card in browser.cards_at(browser.one_for_each_image(ordinals), SIZE_COLUMNS)}
