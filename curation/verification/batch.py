"""A batch's folder: for-annotators/ may be handed out, and key/ may not."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.evaluation.labels import SLICE_FILE
from pairsift.curation.io.atomic import atomic_write, atomic_write_text
from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_table
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import BATCH_VERSION, ITEMS, QUERIES, BatchRecord
from pairsift.schemas.verification_rows import PairToJudge, SampledQuery, ShownItem, TaskItem

LABELS_FILE = "labels.parquet"
CANDIDATE: Final = "candidate"
POSITIVE: Final = "positive"
NEGATIVE: Final = "negative"


def write_rows(rows: Sequence[Mapping[str, object]], schema: pa.Schema, path: Path) -> None:
    with atomic_write(path) as temporary:
        pq.write_table(pa.Table.from_pylist(rows, schema), temporary, compression="zstd")


def read_rows(path: Path) -> list[Any]:
    with reading(path):
        rows: list[Any] = read_table(path).to_pylist()
    return rows


def appearance(pair: PairToJudge) -> tuple[str, str]:
    """Pairs with other ids can be the same file and the same words."""
    return pair["image"] or pair["image_id"], " ".join(pair["caption"].split())


def shown(item: TaskItem) -> ShownItem:
    return {"item": item["item"], "image": item["image"], "caption": item["caption"]}


class Batch:
    def __init__(self, root: Path) -> None:
        self.root, self.public, self.log = root, root / "for-annotators", root / "answers.jsonl"
        self._key = root / "key"
        self.slice, self.secret, self.links = self._key / SLICE_FILE, self._key / "secret", self._key / "links.json"
        self.overrules = root / "overrules.json"

    @property
    def is_written(self) -> bool:
        return (self._key / "batch.json").is_file()

    def write_key(self, record: BatchRecord, items: list[TaskItem], queries: list[SampledQuery]) -> None:
        write_rows(items, ITEMS, self._key / "items.parquet")
        write_rows(queries, QUERIES, self._key / "queries.parquet")
        atomic_write_text(self._key / "batch.json", record.model_dump_json(indent=2))

    @cached_property
    def record(self) -> BatchRecord:
        try:
            record = BatchRecord.model_validate_json((self._key / "batch.json").read_bytes())
        except OSError, ValueError:
            raise PairsiftError(
                f"{self.root} is not a complete batch. Give the folder that `verify export` wrote."
            ) from None
        if record.version > BATCH_VERSION:
            raise PairsiftError(f"{self.root} was written by a newer pairsift. Upgrade to open it.")
        return record

    @cached_property
    def items(self) -> dict[str, TaskItem]:
        self.record  # noqa: B018
        return {row["item"]: row for row in read_rows(self._key / "items.parquet")}

    @cached_property
    def asked_as(self) -> dict[str, str]:
        """For each item, the first that looks the same, which stands for it. Padding stands for nothing."""
        firsts: dict[object, str] = {}
        return {
            name: firsts.setdefault((appearance(item), item["role"]), name)
            for name, item in self.items.items()
            if item["role"] != "padding"
        }

    @cached_property
    def distinct(self) -> list[TaskItem]:
        return [self.items[name] for name in dict.fromkeys(self.asked_as.values())]

    @cached_property
    def tasks(self) -> dict[str, list[TaskItem]]:
        return by_task(list(self.items.values()))

    @cached_property
    def queries(self) -> list[SampledQuery]:
        return read_rows(self._key / "queries.parquet")


def by_task(items: list[TaskItem]) -> dict[str, list[TaskItem]]:
    tasks: dict[str, list[TaskItem]] = {}
    for item in items:
        if item["task"]:
            tasks.setdefault(item["task"], []).append(item)
    return tasks
