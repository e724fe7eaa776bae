"""The Beam pipeline of `curate` and `download`: shard descriptions in, commits out."""

from collections.abc import Sequence
from functools import partial

from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.processing import process_shard
from pairsift.curation.shards.resources import WorkerResources
from pairsift.pipelines.each import run_each
from pairsift.runners.placement import Placement

# Shards open at once in a worker. A further one starts only while the others wait for slow hosts.
OVERLAP = 8
# A host that hangs keeps a shard open for a whole time-out, so small shards need more company.
_OPEN_ROWS, _MOST_OVERLAP = 80_000, 32


def run_shards(job: Job, tasks: Sequence[ShardTask], placement: Placement) -> None:
    overlap = OVERLAP
    if job.urls and placement.workers == 1:  # with several workers, the shards that one has claimed could idle another
        overlap = min(_MOST_OVERLAP, max(OVERLAP, _OPEN_ROWS // job.options.shard_size))
    run_each(partial(process_shard, job), tasks, placement, overlap, setup=partial(WorkerResources, job))
