"""All that a dataset knows about one pair."""

from typing import TypedDict

import numpy as np

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.io.tables import as_text
from pairsift.schemas.browsing import Card
from pairsift.schemas.tables import EMBEDDINGS, SOURCE_PREFIX

_MOST_CAPTIONS = 1000


class Details(TypedDict):
    card: Card
    # The pairs of the same image, this one included, and how many there are.
    captions: list[Card]
    caption_count: int
    columns: dict[str, str | None]


def details_of(browser: Browser, key: str) -> Details:
    dataset, ordinal = browser.dataset, browser.ordinal_of(key)
    images = browser.cache.item_numbers("images")
    siblings = np.flatnonzero(images == images[ordinal])
    shard, (row,) = next(
        part for part in dataset.rows_by_shard(dataset.row_ids_of(np.array([ordinal]))) if len(part[1])
    )
    table = dataset.read_any(shard, [name for name in dataset.schema.names if name not in EMBEDDINGS]).slice(row, 1)
    columns = {
        name if name in browser.columns else name.removeprefix(SOURCE_PREFIX): as_text(table[name])[0].as_py()
        for name in table.column_names
    }
    vector = f"{dataset.dimensions} numbers"
    return Details(
        card=browser.cards_at(np.array([ordinal]))[0],
        captions=browser.cards_at(siblings[:_MOST_CAPTIONS], ["similarity"]),
        caption_count=len(siblings),
        columns=columns | dict(zip(EMBEDDINGS, (vector, columns["similarity"] and vector), strict=True)),
    )
