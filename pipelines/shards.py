"""The Beam pipeline of `curate` and `download`: shard descriptions in, commits out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.processing import process_shard
from pairsift.curation.shards.workshop import close_workshop, workshop_for
from pairsift.runners.execution import run_pipeline
from pairsift.runners.overlap import Overlapped
from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import beam

# Shards open at once in a worker. A further one starts only while the others wait for slow hosts.
OVERLAP = 8


class ProcessShards(beam.PTransform):  # type: ignore[misc]
    def __init__(self, job: Job, tasks: Sequence[ShardTask]) -> None:
        super().__init__()
        self._job, self._tasks = job, tasks

    def expand(self, pipeline: Any) -> Any:
        work = Overlapped(partial(_process, self._job), OVERLAP)
        return pipeline | beam.Create(self._tasks, reshuffle=False) | beam.ParDo(work)


def _process(job: Job, task: ShardTask) -> None:
    process_shard(job, task, workshop_for(job))


def run_shards(job: Job, tasks: Sequence[ShardTask], placement: Placement) -> None:
    try:
        run_pipeline(ProcessShards(job, tasks), placement, OVERLAP)
    finally:
        close_workshop(job)
