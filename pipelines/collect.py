"""The stages that `curate` and `download` share: plan, process shards, mark placeholders."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.filters.placeholders import find_placeholders
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.revision import needs_revision
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.layout import Layout
from pairsift.curation.store.planning import plan_inputs
from pairsift.curation.store.resuming import begin
from pairsift.curation.store.source_columns import stored_schema
from pairsift.pipelines.progress import Progress, following
from pairsift.runners.placement import place
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import KEPT, Commit, Manifest
from pairsift.schemas.options import CurateOptions, DownloadOptions


@dataclass
class Collection:
    """One run on one folder."""

    folder: OutputFolder
    layout: Layout
    options: CurateOptions | DownloadOptions
    checkpoint: Checkpoint | None
    cores_per_worker: int
    progress: Progress

    def run(self, sources: Sequence[Source], wanted: Manifest) -> tuple[Counter[str], int]:
        """The folder's rows by outcome, and how many of them this run worked on."""
        with self.folder.exclusive():
            self._manifest = manifest = begin(self.folder, wanted)
            self._read_commits()
            self.progress.stage("Reading the input")
            self._locations = plan_inputs(self.folder, manifest, sources, self.progress.advance)
            rows = self._process("Working", self._unfinished_shards())
            self._process("Marking placeholders", self._placeholder_shards())
            self.folder.clear_staging()
        return sum((Counter(commit.counts) for commit in self._commits.values()), Counter()), rows

    def _read_commits(self) -> None:
        self._commits: dict[int, Commit] = {}
        for commit in self.folder.latest_commits():
            self.folder.publish(commit)  # in case a run died between committing and publishing
            self._commits[commit.shard] = commit.model_copy(update={"files": {}})

    def _tasks(self, shards: dict[int, frozenset[str]]) -> list[ShardTask]:
        tasks = []
        for position, record in enumerate(self._manifest.inputs):
            location = self._locations.get(position)
            for shard in filter(shards.__contains__, record.shards()):
                if location is None and record.kind != "urls" and not shards[shard]:
                    raise PairsiftError(f"There is work left in {record.name}. Name it as an input again.")
                generation = self._commits[shard].generation + 1 if shard in self._commits else 0
                tasks.append(ShardTask(shard, generation, record, location, shards[shard]))
        return tasks

    def _unfinished_shards(self) -> list[ShardTask]:
        commits, threshold = self._commits, self._manifest.threshold
        return self._tasks(
            {
                shard: frozenset()
                for shard in range(self._manifest.shards)
                if shard not in commits or needs_revision(commits[shard], self.options, threshold)
            }
        )

    def _placeholder_shards(self) -> list[ShardTask]:
        if self.options.keep_placeholders or not self._commits:
            return []
        shard_of = {path: shard for shard in self._commits for path in self.layout.tables(self.folder.root, shard)}
        if missing := next((path for path in shard_of if not path.exists()), None):
            raise PairsiftError(f"{missing} was committed but is gone. Restore it, or use a new folder.")
        shards: dict[int, frozenset[str]] = {}
        for path, hashes in find_placeholders(list(shard_of), self._manifest.threshold, self.folder.staging).items():
            shard = shard_of[Path(path)]
            shards[shard] = shards.get(shard, frozenset()).union(hashes)
        return self._tasks(shards)

    def _process(self, stage: str, tasks: list[ShardTask]) -> int:
        if not tasks:
            return 0
        from pairsift.pipelines.shards import run_shards  # Beam takes seconds to import

        placement = place(self.options, len(tasks), self.cores_per_worker)
        job = Job(
            run_id=uuid.uuid4().hex,
            folder=self.folder,
            layout=self.layout,
            options=self.options.model_copy(update={"per_host": max(1, self.options.per_host // placement.workers)}),
            checkpoint=self.checkpoint,
            threshold=self._manifest.threshold,
            source_schema=stored_schema(self._manifest),
            threads=placement.threads,
            known_good=self._known_good_urls(),
        )
        rows = sum(pq.read_metadata(self.folder.plan_path(task.shard)).num_rows for task in tasks)
        self.progress.stage(stage, rows)
        with following(self.folder.progress_folder(job.run_id), self.progress):
            run_shards(job, _spread(tasks), placement)
        self._read_commits()
        for task in tasks:
            if task.shard not in self._commits or self._commits[task.shard].generation < task.generation:
                raise PairsiftError(f"Shard {task.shard} was not committed. Run the same command again.")
        return rows

    def _known_good_urls(self) -> tuple[str, ...]:
        fetched = {shard for record in self._manifest.inputs if record.kind == "urls" for shard in record.shards()}
        shards = [shard for shard, commit in self._commits.items() if shard in fetched and KEPT in commit.counts]
        urls: list[str] = []
        for shard in shards[:: max(1, len(shards) // 8)]:
            rows = pq.ParquetFile(self.layout.tables(self.folder.root, shard)[0]).read(["url", "sha256"])
            urls += rows.drop_null()["url"][:100].to_pylist()
        return tuple(urls)


def _spread(tasks: list[ShardTask]) -> list[ShardTask]:
    """In a list sorted by host, neighbouring shards share a host. Shards open at once should not."""
    stride = max(1, len(tasks) // 8)
    return [task for start in range(stride) for task in tasks[start::stride]]
