"""What workers are sent: one description of the job, and a small one of each shard. Never rows."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.layout import Layout
from pairsift.schemas.manifest import InputRecord
from pairsift.schemas.options import CurateOptions, DownloadOptions


@dataclass(frozen=True)
class Job:
    run_id: str
    folder: OutputFolder
    layout: Layout
    options: CurateOptions | DownloadOptions
    checkpoint: Checkpoint | None
    threshold: float | None
    source_schema: pa.Schema
    workers: int
    # In all of the run's shards, and those of them that may have to be downloaded.
    rows: int
    urls: int
    # URLs that earlier runs fetched, for telling an outage from dead links.
    known_good: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ShardTask:
    shard: int
    # The generation to commit. Past zero, the task revises the one before.
    generation: int
    input: InputRecord
    location: Path | None
    # Files of the generation before that cannot be trusted.
    damaged: frozenset[str] = frozenset()
    # Set when the task is only to reject the placeholders that have these SHA-256 sums.
    placeholders: frozenset[str] = frozenset()
