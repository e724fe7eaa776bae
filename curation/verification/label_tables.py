"""An import's labels as tables: every candidate, and examples by `uid` for `join` and `score --examples`."""

import re
from pathlib import Path

import pyarrow as pa

from pairsift.curation.evaluation.labels import OWN_QUERY
from pairsift.curation.io.tables import distinct_names
from pairsift.curation.verification.batch import LABELS_FILE, Batch, write_rows
from pairsift.schemas.verification import ITEMS, UID_COLUMNS
from pairsift.schemas.verification_rows import LabelledItem

EXAMPLES_FILE = "examples.parquet"
_MOST_COLUMNS = 200
_LABELS = pa.schema(
    [
        *(ITEMS.field(name) for name in ("image_id", "caption_id", "proposals")),
        ("answers", pa.list_(pa.int8())),
        *((name, pa.bool_()) for name in ("lenient", "strict", "label", "settled")),
        *(ITEMS.field(name) for name in UID_COLUMNS),
    ]
)


def write_labels(batch: Batch, candidates: list[LabelledItem], folder: Path) -> None:
    """The examples have a column for each of the user's queries, or else the column `label`."""
    write_rows(candidates, _LABELS, folder / LABELS_FILE)
    queries = [query["query"] for query in batch.queries if query["query"].startswith(OWN_QUERY)]
    words = (re.sub(r"[\W_]+", "_", name.removeprefix(OWN_QUERY).lower())[:60].strip("_") for name in queries)
    columns = dict(zip(queries, distinct_names(["uid", *words])[1:], strict=True)) if len(queries) > 1 else {}
    rows: dict[str, dict[str, object]] = {}
    for item in candidates:
        if (uid := item.get("uid")) and item["label"] is not None:
            rows.setdefault(uid, {"uid": uid})[columns.get(item["caption_id"], "label")] = item["label"]
    (folder / EXAMPLES_FILE).unlink(missing_ok=True)
    if rows and (batch.record.strata or queries) and len(columns) <= _MOST_COLUMNS:
        schema = pa.schema({"uid": pa.string()} | dict.fromkeys(columns.values() or ["label"], pa.bool_()))
        write_rows(list(rows.values()), schema, folder / EXAMPLES_FILE)
