"""The Beam pipeline of `curate` and `download`: shard descriptions in, commits out."""

from collections.abc import Sequence
from functools import partial

from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.processing import process_shard
from pairsift.curation.shards.workshop import Workshop
from pairsift.pipelines.each import run_each
from pairsift.runners.placement import Placement

# Shards open at once in a worker. A further one starts only while the others wait for slow hosts.
OVERLAP = 8


def run_shards(job: Job, tasks: Sequence[ShardTask], placement: Placement) -> None:
    run_each(partial(process_shard, job), tasks, placement, OVERLAP, setup=partial(Workshop, job))
