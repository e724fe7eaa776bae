"""A whole shard as two Arrow tables, for the jobs that move rows about and fetch nothing."""

import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, read_spans
from pairsift.curation.io.tables import conform, with_columns
from pairsift.curation.store.dataset_layout import sample_metadata, shard_files, write_tables
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.samples import SampleTar, sample_span
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.schemas.manifest import KEPT
from pairsift.schemas.tables import EMBEDDINGS, VERDICT


@dataclass
class ShardTables:
    shard: int
    pairs: pa.Table
    rejects: pa.Table
    # The tar that the pairs' offsets point into.
    images: Path | None
    started: float = field(default_factory=time.monotonic)
    # The images' extension, if keys or scores have changed, and so the samples' names or JSON must.
    relabelled_as: str | None = None
    # By a sample's image offset in that tar, the next sample's.
    next_offsets: dict[int, int] = field(default_factory=dict)

    @classmethod
    def read(cls, stored: StoredShard) -> Self:
        started, tables = time.monotonic(), []
        for path in (stored.pairs, stored.rejects):
            with reading(path):
                tables.append(pq.ParquetFile(arrow_input(path)).read(use_threads=False))
        offsets = np.sort(tables[0]["image_offset"].drop_null().to_numpy()).tolist()
        return cls(stored.shard, tables[0], tables[1], stored.images, started, next_offsets=dict(pairwise(offsets)))

    def reject(self, verdicts: pa.Table) -> None:
        """`verdicts` has a row for each pair, with a null `reason` for those that stay."""
        stays = verdicts["reason"].is_null()
        shared = self.pairs.select([name for name in self.rejects.column_names if name in self.pairs.column_names])
        moved = with_columns(shared, **{name: verdicts[name] for name in VERDICT.names}).filter(pc.invert(stays))
        self.rejects = pa.concat_tables([self.rejects, conform(moved, self.rejects.schema)]).sort_by("key")
        self.pairs = self.pairs.filter(stays)

    def commit(self, folder: OutputFolder, generation: int, threshold: float | None, exact: bool, stage: str) -> None:
        counts = Counter(self.rejects["reason"].to_pylist()) + Counter({KEPT: len(self.pairs)})
        with folder.attempt(self.shard) as attempt:
            pairs = self._copy_images(attempt / shard_files(self.shard).images)
            names = write_tables(attempt, self.shard, pairs, self.rejects)
            facts = {"counts": counts, "threshold": threshold, "exact": exact}
            seconds = {stage: time.monotonic() - self.started}
            folder.commit(attempt, names, shard=self.shard, generation=generation, seconds=seconds, **facts)

    def _copy_images(self, target: Path) -> pa.Table:
        with SampleTar(target) as tar:
            if self.images is None or self.pairs["image_offset"].null_count == len(self.pairs):
                return self.pairs
            keys, offsets = self.pairs["key"].to_pylist(), self.pairs["image_offset"].to_numpy().copy()
            pairs = self.pairs.drop_columns(list(EMBEDDINGS)).to_pylist() if self.relabelled_as else []
            order = np.argsort(offsets)
            spans = [sample_span(offset, self.next_offsets.get(offset)) for offset in offsets[order].tolist()]
            for row, (start, _), sample in zip(order, spans, read_spans(self.images, spans), strict=True):
                if self.relabelled_as:
                    image = sample[offsets[row] - start :][: pairs[row]["image_length"]]
                    offsets[row] = tar.add(sample_metadata(pairs[row]), image, self.relabelled_as)
                else:
                    offsets[row] = tar.copy(sample, keys[row])
        return with_columns(self.pairs, image_offset=offsets)
