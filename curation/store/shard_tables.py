"""A whole shard as two Arrow tables, for the jobs that move rows about and fetch nothing."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.files import readable
from pairsift.curation.sources.discovery import reading
from pairsift.curation.store.dataset_layout import sample_metadata, shard_files, write_table
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.samples import SampleTar
from pairsift.curation.store.source_columns import conform
from pairsift.schemas.manifest import KEPT
from pairsift.schemas.tables import EMBEDDINGS, VERDICT


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Replace columns, or add them."""
    return pa.table({name: table[name] for name in table.column_names} | columns)


@dataclass
class ShardTables:
    shard: int
    pairs: pa.Table
    rejects: pa.Table
    # The tar that the pairs' offsets point into.
    images: Path | None
    started: float = field(default_factory=time.monotonic)
    # The images' extension, if the scores have changed and so the samples' JSON must.
    rescored_as: str | None = None

    @classmethod
    def read(cls, root: Path, shard: int) -> Self:
        started, names, tables = time.monotonic(), shard_files(shard), []
        for name in (names.pairs, names.rejects):
            with reading(root / name):
                tables.append(pq.ParquetFile(readable(root / name)).read(use_threads=False))
        return cls(shard, tables[0], tables[1], root / names.images, started)

    def reject(self, verdicts: pa.Table) -> None:
        """`verdicts` has a row for each pair, with a null `reason` for those that stay."""
        stays = verdicts["reason"].is_null()
        shared = self.pairs.select([name for name in self.rejects.column_names if name in self.pairs.column_names])
        moved = with_columns(shared, **{name: verdicts[name] for name in VERDICT.names}).filter(pc.invert(stays))
        self.rejects = pa.concat_tables([self.rejects, conform(moved, self.rejects.schema)]).sort_by("key")
        self.pairs = self.pairs.filter(stays)

    def commit(self, folder: OutputFolder, generation: int, threshold: float | None, exact: bool, stage: str) -> None:
        names = shard_files(self.shard)
        counts = Counter(self.rejects["reason"].to_pylist()) + Counter({KEPT: len(self.pairs)})
        with folder.attempt(self.shard) as attempt:
            write_table(self._copy_images(attempt / names.images), attempt / names.pairs)
            write_table(self.rejects, attempt / names.rejects)
            facts = {"counts": counts, "threshold": threshold, "exact": exact}
            seconds = {stage: time.monotonic() - self.started}
            folder.commit(attempt, list(names), shard=self.shard, generation=generation, seconds=seconds, **facts)

    def _copy_images(self, target: Path) -> pa.Table:
        with SampleTar(target) as tar, ExitStack() as stack:
            if self.images is None or self.pairs["image_offset"].null_count == len(self.pairs):
                return self.pairs
            source = stack.enter_context(self.images.open("rb"))
            keys, offsets = self.pairs["key"].to_pylist(), self.pairs["image_offset"].to_numpy().copy()
            pairs = self.pairs.drop_columns(list(EMBEDDINGS)).to_pylist() if self.rescored_as else []
            for row in np.argsort(offsets):
                if self.rescored_as:
                    source.seek(offsets[row])
                    image = source.read(pairs[row]["image_length"])
                    offsets[row] = tar.add(sample_metadata(pairs[row]), image, self.rescored_as)
                else:
                    offsets[row] = tar.copy(source, keys[row], int(offsets[row]))
        return with_columns(self.pairs, image_offset=offsets)
