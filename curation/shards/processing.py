"""One attempt at one shard: every planned row gets exactly one outcome, and the files are committed."""

from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from pairsift.curation.filters.rows import apply_filters, row_filters
from pairsift.curation.io.tables import with_columns
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.loading import image_outcomes
from pairsift.curation.shards.planned import PlannedShard
from pairsift.curation.shards.records import Outcome, rejection
from pairsift.curation.shards.resources import WorkerResources
from pairsift.curation.shards.revision import Revision
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.schemas.manifest import KEPT, Commit
from pairsift.schemas.reasons import Reason, Rejected


def process_shard(job: Job, task: ShardTask, resources: WorkerResources) -> None:
    folder = job.folder
    if folder.is_committed(task.shard, task.generation):
        return
    with resources.turn() as pass_on_turn, folder.attempt(task.shard) as attempt:
        earlier = folder.commit_of(task.shard, task.generation - 1)
        planned = PlannedShard(folder, task.shard, job.source_schema)
        rows = planned.stored(task.input.name, job.options.shard_size)
        stopwatch, counts = Stopwatch(), Counter[str]()
        with (
            closing(job.layout.writer(attempt, task.shard, rows)) as writer,
            closing(_outcomes(planned, earlier, job, task, resources, stopwatch, pass_on_turn)) as chunks,
        ):
            for outcomes in chunks:
                if resources.closed:
                    raise CancelledError
                with stopwatch("write"):
                    for outcome in outcomes:
                        writer.add(*outcome)
                counts.update(outcome.result.get("reason") or KEPT for outcome in outcomes)
                resources.count(len(outcomes))
                resources.heap.trim_if_due()
            if counts.total() != len(rows):
                raise AssertionError(f"shard {task.shard}: {len(rows)} rows in, {counts.total()} out")
            with stopwatch("write"):
                names = writer.finish()
        folder.commit(
            attempt,
            names,
            shard=task.shard,
            generation=task.generation,
            counts=counts,
            threshold=job.threshold,
            exact=resources.exact and (earlier is None or earlier.exact),
            seconds=stopwatch.seconds,
        )
    resources.count_shard(stopwatch)


def _outcomes(
    planned: PlannedShard,
    earlier: Commit | None,
    job: Job,
    task: ShardTask,
    resources: WorkerResources,
    stopwatch: Stopwatch,
    on_room: Callable[[], None],
) -> Generator[list[Outcome]]:
    plan, revision = planned.rows, Revision(earlier, job, task) if earlier else None
    pending = set(range(len(plan)))
    listed = np.flatnonzero(
        resources.takedowns.covers(with_columns(plan, input_file=pa.repeat(task.input.name, len(plan))))
    ).tolist()
    taken_down = (rejection(position, Rejected(Reason.TAKEN_DOWN, "")) for position in listed)
    for outcome in chain(revision.carried_over() if revision else (), taken_down, planned.settled()):
        if outcome.position in pending:
            pending.remove(outcome.position)
            yield [outcome]
    filters = row_filters(job.options, job.threshold is not None, task.input.numeric_text_columns, task.input.columns)
    for position, problem in apply_filters(filters, plan, sorted(pending)):
        pending.remove(position)
        yield [rejection(position, problem)]
    work = resources.work_for_shard(stopwatch, revision.known_images if revision else {})
    with closing(image_outcomes(plan, sorted(pending), job, task, resources, work, stopwatch, on_room)) as chunks:
        for outcomes in chunks:
            yield list(map(revision.settled, outcomes)) if revision else outcomes
