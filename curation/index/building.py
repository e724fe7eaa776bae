"""Choosing, training and measuring one index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from pairsift.curation.index.approximate import search
from pairsift.curation.index.clustering import SAMPLE_PER_CLUSTER, Sample
from pairsift.curation.index.codec import Codec, IndexSpec, index_specs
from pairsift.curation.index.encoding import code_files, write_codes
from pairsift.curation.index.exact import Floats
from pairsift.curation.index.parts import Part, WrittenItems
from pairsift.curation.index.queries import FEWEST, Queries, own_queries
from pairsift.curation.index.storage import CODEC, CODES, LISTS, Build, Checksums, numbered
from pairsift.curation.index.tuning import RecallTuner, StoredCodes, queries_per_second
from pairsift.curation.io.files import file_sizes
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import ID_COLUMN, OTHER, IndexReport, Modality, Tuning

# Up to here a scan takes a few milliseconds, and is always right.
EXACT_UP_TO = 20_000
# Longer codes are used only if these miss the target: they scan more slowly than they save in rescoring.
_USUAL_CODE_BYTES = 80
_TUNING_QUERIES, _SAME_KIND_QUERIES = 3000, 600
_GROWTH_BEFORE_RETRAINING = 4
_LEAST_SAMPLE, _TIMED_QUERIES = 50_000, 1000


@dataclass
class IndexBuilder:
    shuffler: Shuffler
    dataset: Snapshot
    modality: Modality
    build: Build
    written: WrittenItems
    target: float
    budget: int
    # Queries of the other modality, and what to call them in the report.
    load_queries: Callable[[], tuple[Queries, str]]

    def run(self, earlier: IndexReport | None) -> IndexReport:
        self._items = self.written.count
        scan_bytes = self._scan_bytes = 2 * self._items * self.build.dimensions
        if (self._items <= EXACT_UP_TO or self.target == 1) and scan_bytes <= self.budget:
            return self._exact_report()
        needed = scan_bytes
        if self.target < 1 and self._items >= FEWEST and len(self._queries[0].vectors) >= FEWEST:
            for spec, base in self._attempts(earlier):
                codes, checksums = self._codes(spec, base)
                if tuning := self._tuner.tune(codes, self.target):
                    needed = spec.memory(self._items, self.build.dimensions)
                    if needed <= self.budget:
                        return self._approximate_report(base, codes, checksums, tuning)
                    break
        if scan_bytes <= self.budget:
            return self._exact_report()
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
        return self._tuner_for(self._queries[0].part(slice(self._tuning_size)))

    def _tuner_for(self, queries: Queries) -> RecallTuner:
        return RecallTuner(self.shuffler, self.written.parts, queries, ID_COLUMN[self.modality])

    @cached_property
    def _sample(self) -> Sample:
        clusters = index_specs(self._items, self.build.dimensions)[0].clusters
        size = max(_LEAST_SAMPLE, SAMPLE_PER_CLUSTER * clusters)
        return Sample(self.shuffler, Part.vectors, self.written.parts, self._items, size, clusters)

    def _codes(self, spec: IndexSpec, base: IndexReport | None) -> tuple[StoredCodes, Checksums]:
        checksums, encoded = Checksums(), self.written.reused if base else 0
        if base:
            for name in (CODEC, *(numbered(CODES, number) for number in range(encoded))):
                self.build.take_over(Build.of(self.dataset, base), name)
                checksums[name] = base.files[name]
        else:
            with self.build.writing(CODEC, checksums) as path:
                Codec.train(spec, self._sample, self._queries[0].vectors[self._tuning_size :]).save(path)
        codes = StoredCodes(self.build, spec, self._items, code_files(self._items))
        return codes, checksums | write_codes(self.shuffler, self.written.parts, encoded, codes.files)

    def _approximate_report(
        self, base: IndexReport | None, codes: StoredCodes, checksums: Checksums, tuning: Tuning
    ) -> IndexReport:
        tunings, samples = {OTHER[self.modality]: tuning}, {OTHER[self.modality]: self._queries[0].vectors}
        if self.build.dimensions == self.dataset.dimensions:  # a corrected index serves the other modality alone
            # "More like this" comes from elsewhere than captions do. If the codes do not serve it, it gets a scan.
            alike = own_queries(self.dataset, self.modality, self.modality, _SAME_KIND_QUERIES)
            samples[self.modality] = alike.vectors
            tunings[self.modality] = self._tuner_for(alike).tune(codes, self.target) or Tuning()
        report, sizes = self._report(tunings), file_sizes(self.build.home)
        report.kind, report.code_bytes, report.code_files = codes.spec.kind, codes.spec.code_bytes, codes.files
        report.tuned_on, report.files = self._queries[1], report.files | checksums
        report.trained_on_items = base.trained_on_items if base else self._items
        # Each file has a copy of the centres, of which a search keeps one.
        report.index_bytes = sum(sizes[numbered(LISTS, number)] for number in range(codes.files))
        report.index_bytes += 4 * codes.spec.width * (self.build.dimensions - (codes.files - 1) * codes.spec.clusters)
        report.rescoring_bytes = self._scan_bytes
        return self._timed(report, samples)

    def _exact_report(self) -> IndexReport:
        queries = np.random.default_rng(0).standard_normal((100, self.build.dimensions), np.float32)
        report = self._timed(self._report({modality: Tuning() for modality in OTHER}), {"images": queries})
        report.tunings["captions"] = report.tunings["images"]
        return report

    def _timed(self, report: IndexReport, samples: dict[Modality, Floats]) -> IndexReport:
        tasks = [(kind, queries[:_TIMED_QUERIES]) for kind, queries in samples.items()]
        is_large = len(report.part_starts) > 1  # and so not for the driver to load
        shuffler = self.shuffler if is_large else Shuffler(self.shuffler.folder)
        for kind, bucket in zip(samples, shuffler.map(partial(_speed, self.build, report), tasks), strict=True):
            report.tunings[kind].queries_per_second = bucket.read()[0][0].as_py()
        return report

    def _report(self, tunings: dict[Modality, Tuning]) -> IndexReport:
        return IndexReport(
            build=self.build.name,
            kind="exact",
            items=self._items,
            dimensions=self.build.dimensions,
            code_bytes=0,
            trained_on_items=0,
            recall_target=self.target,
            memory_budget=self.budget,
            index_bytes=self._scan_bytes,
            rescoring_bytes=0,
            tuned_on="nothing: the search is exact",
            tunings=tunings,
            build_seconds=0,
            weights_sha256=self.dataset.model.weights_sha256,
            shards=self.written.pins,
            part_starts=self.written.part_starts,
            files=self.written.checksums,
        )


def _speed(build: Build, report: IndexReport, task: tuple[Modality, Floats]) -> pa.Table:
    """0 on a machine that would have to download the index for it."""
    speed = 0.0
    if build.is_here(report):
        _, vectors, codes = build.open(report)
        speed = queries_per_second(partial(search, codes, vectors, report.tunings[task[0]], k=10), task[1])
    return pa.table({"queries_per_second": [speed]})
