"""Choosing, training and measuring one index."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import faiss
import numpy as np

from pairsift.curation.index.codec import Codec, CodeIndex, IndexSpec, index_specs
from pairsift.curation.index.exact import widened
from pairsift.curation.index.queries import FEWEST, Queries, own_queries
from pairsift.curation.index.reports import valid_pins
from pairsift.curation.index.storage import Build
from pairsift.curation.index.tuning import RecallTuner, queries_per_second, search
from pairsift.curation.io.files import atomic_write, read_range
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import ID_COLUMN, OTHER, IndexReport, Modality, ShardPin, Tuning

# Up to here a scan takes a few milliseconds, and is always right.
EXACT_UP_TO = 20_000
# Longer codes are used only if these miss the target: they scan more slowly than they save in rescoring.
_USUAL_CODE_BYTES = 80
_TUNING_QUERIES, _SAME_KIND_QUERIES = 3000, 600
_GROWTH_BEFORE_RETRAINING = 4
_ROWS_IN_TASK = 50_000


@dataclass(frozen=True)
class EncodeTask:
    folder: Path
    dimensions: int
    start: int
    stop: int

    @property
    def part(self) -> Path:
        return self.folder / f"part-{self.start}.u8"


def encode_range(task: EncodeTask) -> None:
    size = 2 * task.dimensions
    data = read_range(task.folder / "vectors.f16", size * task.start, size * (task.stop - task.start))
    with atomic_write(task.part) as temporary:
        Codec.load(task.folder).encode(widened(np.frombuffer(data, np.float16).reshape(-1, task.dimensions))).tofile(
            temporary
        )


@dataclass
class IndexBuilder:
    dataset: Snapshot
    modality: Modality
    build: Build
    pins: list[ShardPin]
    target: float
    budget: int
    # Queries of the other modality, and what to call them in the report.
    load_queries: Callable[[], tuple[Queries, str]]
    run_encoding: Callable[[list[EncodeTask]], None]

    def run(self, earlier: IndexReport | None) -> IndexReport:
        self._items = self.pins[-1].end
        scan_bytes = self.build.vectors.nbytes
        if (self._items <= EXACT_UP_TO or self.target == 1) and scan_bytes <= self.budget:
            return self._report(None, None, {})
        needed = scan_bytes
        if self.target < 1 and self._items >= FEWEST and len(self._queries[0].vectors) >= FEWEST:
            for spec, base in self._attempts(earlier):
                codes = self._codes(spec, base)
                if tuning := self._tuner.tune(codes, self.target):
                    needed = spec.memory(self._items, self.build.dimensions)
                    if needed <= self.budget:
                        return self._approximate_report(spec, base, codes, tuning)
                    break
        if scan_bytes <= self.budget:
            return self._report(None, None, {})
        raise PairsiftError(
            f"An index of the {self.modality} cannot reach recall {self.target} in {self.budget:,} bytes. "
            f"--memory {-(-min(needed, scan_bytes) // 100_000) / 10}MB is enough, or you can lower --recall."
        )

    def _attempts(self, earlier: IndexReport | None) -> list[tuple[IndexSpec, IndexReport | None]]:
        """The earlier training if it still serves; then the best usual size that fits; then larger ones."""
        dimensions = self.build.dimensions
        ladder = index_specs(self._items, dimensions)
        fitting = [
            position
            for position, spec in enumerate(ladder)
            if spec.memory(self._items, dimensions) <= self.budget and spec.code_bytes <= _USUAL_CODE_BYTES
        ]
        attempts: list[tuple[IndexSpec, IndexReport | None]] = [
            (spec, None) for spec in ladder[max(fitting, default=0) :]
        ]
        if earlier and earlier.kind != "exact" and self._items <= _GROWTH_BEFORE_RETRAINING * earlier.trained_on_items:
            spec = IndexSpec(
                earlier.kind, earlier.code_bytes, index_specs(earlier.trained_on_items, dimensions)[0].clusters
            )
            if spec.memory(self._items, dimensions) <= self.budget and earlier.memory_budget == self.budget:
                attempts.insert(0, (spec, earlier))
        return attempts

    @cached_property
    def _queries(self) -> tuple[Queries, str]:
        return self.load_queries()

    @cached_property
    def _tuning_size(self) -> int:
        return min(_TUNING_QUERIES, 2 * len(self._queries[0].vectors) // 3)

    @cached_property
    def _tuner(self) -> RecallTuner:
        return RecallTuner(self.build, self._queries[0].part(slice(self._tuning_size)), ID_COLUMN[self.modality])

    def _codes(self, spec: IndexSpec, base: IndexReport | None) -> CodeIndex:
        reused = 0
        with self.build.codes_path.open("wb") as file:
            if base:
                old = Build.of(self.dataset, base)
                codec, reused = (
                    Codec.load(old.folder),
                    max((pin.end for pin in valid_pins(self.dataset, base)), default=0),
                )
                with old.codes_path.open("rb") as old_codes:
                    shutil.copyfileobj(old_codes, file)
                file.truncate(file.seek(reused * codec.code_size))
            else:
                size = min(self._items, max(50_000, 40 * spec.clusters))
                rows = np.sort(np.random.default_rng(0).choice(self._items, size, replace=False))
                codec = Codec.train(
                    spec, widened(self.build.vectors[rows]), self._queries[0].vectors[self._tuning_size :]
                )
            codec.save(self.build.folder)
            self.build.share("vectors.f16", "codec.npz")
            starts = range(reused, self._items, _ROWS_IN_TASK)
            tasks = [
                EncodeTask(self.build.home, self.build.dimensions, start, min(self._items, start + _ROWS_IN_TASK))
                for start in starts
            ]
            if tasks:
                self.run_encoding(tasks)
            for task in tasks:
                file.write(task.part.read_bytes())
                task.part.unlink()
        return codec.merge(np.memmap(self.build.codes_path, np.uint8, "r", shape=(self._items, codec.code_size)))

    def _approximate_report(
        self, spec: IndexSpec, base: IndexReport | None, codes: CodeIndex, tuning: Tuning
    ) -> IndexReport:
        faiss.write_index(codes.index, str(self.build.index_path))
        tunings, samples = {OTHER[self.modality]: tuning}, {OTHER[self.modality]: self._queries[0]}
        if self.build.dimensions == self.dataset.dimensions:  # a corrected index serves the other modality alone
            # "More like this" comes from elsewhere than captions do. If the codes do not serve it, it gets a scan.
            samples[self.modality] = alike = own_queries(self.dataset, self.modality, self.modality, _SAME_KIND_QUERIES)
            tunings[self.modality] = (
                RecallTuner(self.build, alike, ID_COLUMN[self.modality]).tune(codes, self.target) or Tuning()
            )
        report = self._report(spec, codes, tunings)
        report.tuned_on = self._queries[1]
        report.trained_on_items = base.trained_on_items if base else self._items
        for modality, queries in samples.items():
            answer = partial(search, codes, self.build.vectors, report.tunings[modality], k=10)
            report.tunings[modality].queries_per_second = queries_per_second(answer, queries.vectors)
        return report

    def _report(self, spec: IndexSpec | None, codes: CodeIndex | None, tunings: dict[Modality, Tuning]) -> IndexReport:
        vectors = self.build.vectors
        if codes is None:
            speed = queries_per_second(partial(search, None, vectors, Tuning(), k=10), widened(vectors[:100]))
            tunings = {modality: Tuning(queries_per_second=speed) for modality in OTHER}
            for name in ("codes.u8", "codec.npz"):  # left by attempts that missed the target
                (self.build.folder / name).unlink(missing_ok=True)
        return IndexReport(
            build=self.build.folder.name,
            kind=spec.kind if spec else "exact",
            items=self._items,
            dimensions=self.build.dimensions,
            code_bytes=spec.code_bytes if spec else 0,
            trained_on_items=0,
            recall_target=self.target,
            memory_budget=self.budget,
            index_bytes=self.build.index_path.stat().st_size + codes.for_queries.nbytes if codes else vectors.nbytes,
            rescoring_bytes=vectors.nbytes if codes else 0,
            tuned_on="nothing: the search is exact",
            tunings=tunings,
            build_seconds=0,
            weights_sha256=self.dataset.model.weights_sha256,
            shards=self.pins,
        )
