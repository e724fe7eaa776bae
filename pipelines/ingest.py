"""The stages that `curate` and `download` share: plan, process shards, reject placeholders, apply takedowns."""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.filters.placeholders import Sightings, find_placeholders
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.read_cache import drop_read_cache
from pairsift.curation.planning.plan_files import planned_rows, stale_shards
from pairsift.curation.planning.resuming import resume_or_start
from pairsift.curation.shards.activity import find_bottleneck
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.revision import needs_revision
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.source import Source
from pairsift.curation.store.damage import read_shard_states
from pairsift.curation.store.folder import OutputFolder, position_of
from pairsift.curation.store.layout import Layout
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.pipelines.planning import plan
from pairsift.pipelines.progress import Progress, activities, tracking_workers
from pairsift.pipelines.removal import block, sweep
from pairsift.pipelines.shards import run_shards
from pairsift.pipelines.shuffle import shuffling
from pairsift.runners.placement import choose_placement
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.inputs import merged
from pairsift.schemas.manifest import KEPT, Manifest
from pairsift.schemas.options import CurateOptions, DownloadOptions
from pairsift.schemas.summary import Bottleneck, Summary

_NONE = frozenset[str]()
_MOST_NOTES = 5


@dataclass
class IngestRun:
    """One run on one folder."""

    folder: OutputFolder
    layout: Layout
    options: CurateOptions | DownloadOptions
    checkpoint: Checkpoint | None
    cores_per_worker: int
    progress: Progress
    blocklist: Sequence[str] = ()
    # Known once the run has worked on any rows.
    bottleneck: Bottleneck | None = field(default=None, init=False)

    def run(self, sources: Sequence[Source], wanted: Manifest, started: float) -> Summary:
        with self.folder.exclusive():
            self._manifest = manifest = resume_or_start(self.folder, wanted)
            takedowns = block(self.folder, self.blocklist)
            self._states, self._counts = read_shard_states(self.folder)
            self.inputs = plan(
                self.folder, manifest, sources, self.options, self.progress, self._stored_hashes, self.options.prune
            )
            self._stale = stale_shards(self.folder)
            drop_read_cache()
            rows = self._process("Working", self._tasks(self._is_unfinished, {}))
            for shard in self._stale:
                self.folder.stale_path(shard).unlink()
            if not self.options.keep_placeholders:
                self._reject_placeholders()
            if takedowns.entries:
                sweep(self.folder, takedowns, self.options, self.progress)
                self._counts = read_shard_states(self.folder)[1]
            if (self.folder.root / "index").exists() and any(isinstance(each, PhotoFolder) for each in sources):
                from pairsift.pipelines.index import update

                self.progress.stage("Updating the index")
                update(Snapshot(self.folder.root), self.options)
            self.folder.clear_staging()
        seconds = time.monotonic() - started
        summary = Summary.of(self.folder.root, self._counts, rows, manifest.threshold, seconds, self.bottleneck)
        summary.uncaptioned = sum(manifest.inputs[position].uncaptioned for position in self.inputs.locations)
        summary.unused, summary.changes = merged(self.inputs.unused), self.inputs.changes
        summary.notes = [note for source in sources for note in source.notes][:_MOST_NOTES]
        return summary

    def _is_unfinished(self, shard: int) -> bool:
        if shard not in self._states or shard in self._stale:
            return True
        return needs_revision(self._states[shard], self.options, self._manifest.threshold)

    def _stored_hashes(self, shard: int) -> dict[int, str | None]:
        if shard not in self._states or self._states[shard].damaged:
            return {}
        tables = (read_table(path, ["key", "sha256"]) for path in self.layout.tables(self.folder.root, shard))
        return {position_of(row["key"], shard): row["sha256"] for table in tables for row in table.to_pylist()}

    def _tasks(self, is_wanted: Callable[[int], bool], placeholders: dict[int, frozenset[str]]) -> list[ShardTask]:
        tasks = []
        for position, record in enumerate(self._manifest.inputs):
            location = self.inputs.locations.get(position)
            for shard in filter(is_wanted, record.shards()):
                if location is None and record.kind != "urls" and not placeholders:
                    raise PairsiftError(f"{record.name} has unfinished shards. Give it as an input again.")
                state = self._states.get(shard)
                generation, damaged = (state.generation + 1, state.damaged) if state else (0, _NONE)
                tasks.append(ShardTask(shard, generation, record, location, damaged, placeholders.get(shard, _NONE)))
        return tasks

    def _reject_placeholders(self) -> None:
        manifest = self._manifest
        sightings = Sightings(partial(self.layout.tables, self.folder.root), manifest.threshold)

        def pin() -> Callable[[int], str]:
            return partial(sightings.pin, [self._states[shard].generation for shard in range(manifest.shards)])

        history = KeyHistory(self.folder.sightings_folder, pin())
        with shuffling(self.options, self.folder.shuffle_folder) as shuffler:
            found = find_placeholders(shuffler, sightings, history, manifest.shards, manifest.settings["shard_size"])
        self._process("Rejecting placeholders", self._tasks(found.__contains__, found))
        history.commit(pin())

    def _process(self, stage: str, tasks: list[ShardTask]) -> int:
        if not tasks:
            return 0
        placement = choose_placement(self.options, len(tasks), self.cores_per_worker)
        rows = planned_rows(self.folder, self._manifest, (task.shard for task in tasks))
        fetched = (task.shard for task in tasks if task.input.kind == "urls" and not task.placeholders)
        job = Job(
            run_id=uuid.uuid4().hex,
            folder=self.folder,
            layout=self.layout,
            options=self.options,
            checkpoint=self.checkpoint,
            threshold=self._manifest.threshold,
            source_schema=stored_schema(self._manifest),
            workers=min(placement.workers, len(tasks)),
            rows=rows,
            urls=planned_rows(self.folder, self._manifest, fetched),
            known_good=self._known_good_urls(),
        )
        self.progress.stage(stage, rows)
        with tracking_workers(self.folder.progress_folder(job.run_id), self.progress):
            run_shards(job, _spread(tasks), placement)
        self.bottleneck = self.bottleneck or find_bottleneck(activities(self.folder.progress_folder(job.run_id)))
        self._states, self._counts = read_shard_states(self.folder)
        for task in tasks:
            if task.shard not in self._states or self._states[task.shard].generation < task.generation:
                raise PairsiftError(f"Shard {task.shard} was not committed. Run the same command again.")
        return rows

    def _known_good_urls(self) -> tuple[str, ...]:
        fetched = (shard for record in self._manifest.inputs if record.kind == "urls" for shard in record.shards())
        shards = [
            shard
            for shard in fetched
            if (state := self._states.get(shard)) and KEPT in state.outcomes and not state.damaged
        ]
        urls: list[str] = []
        for shard in shards[:: max(1, len(shards) // 8)]:
            rows = read_table(self.layout.tables(self.folder.root, shard)[0], ["url", "sha256"])
            urls += rows.drop_null()["url"][:100].to_pylist()
        return tuple(urls)


def _spread(tasks: list[ShardTask]) -> list[ShardTask]:
    """In a list sorted by host, neighbouring shards share a host. Shards open at once should not."""
    stride = max(1, len(tasks) // 8)
    return [task for start in range(stride) for task in tasks[start::stride]]
