"""The images and captions that annotators see, and the uids that their answers come back with."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairsift.curation.evaluation.labels import OWN_QUERY
from pairsift.curation.io.files import make_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.verification_rows import PairToJudge, TaskItem

_MOST_CAPTION_CHARACTERS = 1000


def add_content(pairs: list[PairToJudge], dataset: Snapshot, salt: str) -> dict[str, int]:
    """An image gets a name that tells nothing, which its copies share. Returns the row id for each name."""
    with open_views(dataset) as connection:
        ids = {"image_id": [pair["image_id"] for pair in pairs], "caption_id": [pair["caption_id"] for pair in pairs]}
        connection.register("wanted", pa.table(ids))

        def first(values: str, *keys: str) -> dict[tuple[str, ...], tuple[Any, ...]]:
            by = ", ".join(keys)
            query = f"SELECT {by}, arg_min(row({values}), row_id) FROM numbered_pairs SEMI JOIN wanted USING ({by})"
            return {tuple(key): found for *key, found in connection.execute(f"{query} GROUP BY {by}").fetchall()}

        images, captions = first("uid, row_id, url, sha256", "image_id"), first("uid, caption", "caption_id")
        originals = first("uid", "image_id", "caption_id")
    rows = {}
    for pair in pairs:
        image_id, caption_id = pair["image_id"], pair["caption_id"]
        pair["image_uid"], row_id, url, sha256 = images[image_id,]
        pair["caption_uid"], caption = captions.get((caption_id,), (None, caption_id.removeprefix(OWN_QUERY)))
        pair["uid"] = originals.get((image_id, caption_id), [None])[0] if pair["caption_uid"] else pair["image_uid"]
        pair["caption"] = caption[:_MOST_CAPTION_CHARACTERS] + "…" * (len(caption) > _MOST_CAPTION_CHARACTERS)
        if dataset.has_images:
            digest = hashlib.sha256(f"{salt}{sha256 or image_id}".encode()).hexdigest()
            pair["image"] = f"images/{digest[:20]}.{dataset.image_extension}"
            rows[pair["image"]] = row_id
        else:
            pair["image"] = url if url.lower().startswith(("http://", "https://")) else ""
    return rows


def copy_images(items: list[TaskItem], rows: dict[str, int], dataset: Snapshot, public: Path) -> None:
    make_folder(public / "images")
    if names := sorted({item["image"] for item in items} & rows.keys(), key=rows.__getitem__):
        for name, image in zip(names, dataset.stored_images(np.array([rows[name] for name in names])), strict=True):
            (public / name).write_bytes(image.read())
