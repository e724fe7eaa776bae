"""The Beam pipeline of `curate` and `download`: shard descriptions in, commits out."""

from collections.abc import Sequence
from functools import partial

from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.processing import process_shard
from pairsift.curation.shards.workshop import close_workshop, workshop_for
from pairsift.pipelines.each import run_each
from pairsift.runners.overlap import this_worker
from pairsift.runners.placement import Placement

# Shards open at once in a worker. A further one starts only while the others wait for slow hosts.
OVERLAP = 8


def _process(job: Job, task: ShardTask) -> None:
    process_shard(job, task, workshop_for(job, *this_worker()))


def run_shards(job: Job, tasks: Sequence[ShardTask], placement: Placement) -> None:
    try:
        run_each(partial(_process, job), tasks, placement, OVERLAP)
    finally:
        close_workshop(job)
