"""An index on disk: index/MODALITY.json names a build folder, and replacing that file publishes the build."""

import shutil
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from pairsift.curation.index.codec import Codec, CodeIndex
from pairsift.curation.index.items import Halves, distinct_items
from pairsift.curation.store.dataset import Dataset
from pairsift.curation.store.folder import flush
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import IndexReport, Modality, ShardPin


class Build:
    """Row n of `vectors.f16`, `items.arrow` and `codes.u8` is one item. They are written and replaced together."""

    def __init__(self, folder: Path, dimensions: int) -> None:
        self.folder, self._dimensions = folder, dimensions
        self.vectors_path, self.codes_path = folder / "vectors.f16", folder / "codes.u8"
        self.items_path, self.index_path = folder / "items.arrow", folder / "index.faiss"

    def write_items(self, dataset: Dataset, modality: Modality) -> list[ShardPin]:
        self.folder.mkdir(parents=True)
        pins, count, writer = [], 0, None
        with self.vectors_path.open("wb") as file:
            for shard, table, vectors in distinct_items(dataset, modality, self.folder):
                writer = writer or pa.ipc.new_file(str(self.items_path), table.schema)
                writer.write_table(table.combine_chunks())
                file.write(vectors.tobytes())
                count += len(table)
                pins.append(ShardPin(shard=shard, pairs_sha256=dataset.shards[shard], end=count))
        if writer:
            writer.close()
        return pins

    @cached_property
    def vectors(self) -> Halves:
        return np.asarray(np.memmap(self.vectors_path, np.float16, "r")).reshape(-1, self._dimensions)

    @cached_property
    def _batches(self) -> tuple[list[int], list[pa.RecordBatch]]:
        batches = pa.ipc.open_file(pa.memory_map(str(self.items_path))).read_all().to_batches()
        return [0, *accumulate(map(len, batches))], batches

    def item(self, position: int) -> dict[str, Any]:
        starts, batches = self._batches
        batch = bisect_right(starts, position) - 1
        row: dict[str, Any] = batches[batch].slice(position - starts[batch], 1).to_pylist()[0]
        return row

    def open(self, report: IndexReport) -> CodeIndex | None:
        """Open every file now, so that a later build cannot take one away."""
        try:
            whole = len(self.vectors) == self._batches[0][-1] == report.items
            codes = None
            if report.kind != "exact":
                codes = CodeIndex(faiss.read_index(str(self.index_path)), Codec.load(self.folder).for_queries)
            if whole and (codes is None or codes.index.ntotal == report.items):
                return codes
        except (OSError, ValueError, RuntimeError, pa.ArrowException):
            pass
        raise PairsiftError(f"The index in {self.folder.parent} is damaged. Run `pairsift index --rebuild`.")


def build_of(dataset: Dataset, name: str) -> Build:
    return Build(dataset.root / "index" / name, dataset.dimensions)


def read_report(dataset: Dataset, modality: Modality) -> IndexReport | None:
    path = dataset.root / "index" / f"{modality}.json"
    try:
        report = IndexReport.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise PairsiftError(f"{path} is damaged. Run `pairsift index --rebuild`.") from None
    return report if report.weights_sha256 == dataset.model.weights_sha256 else None


def valid_pins(dataset: Dataset, report: IndexReport) -> list[ShardPin]:
    """The leading shards that are still as they were indexed. Which items are repeats depends on those before."""
    pins = []
    for pin, current in zip(report.shards, dataset.shards.items(), strict=False):
        if (pin.shard, pin.pairs_sha256) != current:
            break
        pins.append(pin)
    return pins


def publish(dataset: Dataset, modality: Modality, report: IndexReport) -> None:
    build = build_of(dataset, report.build)
    draft = build.folder / "report.json"
    draft.write_text(report.model_dump_json(indent=2), "utf-8")
    for path in build.folder.iterdir():
        flush(path)
    draft.replace(build.folder.with_name(f"{modality}.json"))
    for other in build.folder.parent.glob(f"{modality}-{'[0-9a-f]' * 32}"):
        if other != build.folder:
            shutil.rmtree(other)
