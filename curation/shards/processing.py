"""One attempt at one shard: every planned row gets exactly one outcome, and the files are committed."""

import time
from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import closing

from pairsift.curation.filters.rows import apply_filters, row_filters
from pairsift.curation.shards.gathering import image_outcomes
from pairsift.curation.shards.inspection import Outcome, rejection
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.planned import PlannedShard
from pairsift.curation.shards.revision import revise
from pairsift.curation.shards.workshop import Workshop
from pairsift.curation.store.folder import seal, shard_name
from pairsift.schemas.manifest import KEPT, Commit


def process_shard(job: Job, task: ShardTask, workshop: Workshop) -> None:
    folder = job.folder
    if done := folder.commit_of(task.shard, task.generation):  # a runner may run a shard twice
        folder.publish(done)
        return
    with workshop.turn() as pass_on_turn:
        started = time.monotonic()
        earlier = folder.commit_of(task.shard, task.generation - 1)
        planned = PlannedShard(folder, task.shard, job.source_schema)
        rows = planned.stored(task.input.name, job.options.shard_size)
        attempt = folder.new_attempt(task.shard)
        counts: Counter[str] = Counter()
        with (
            closing(job.layout.writer(attempt, task.shard, rows)) as writer,
            closing(_outcomes(planned, earlier, job, task, workshop, pass_on_turn)) as outcomes,
        ):
            for outcome in outcomes:
                if workshop.closed:
                    raise CancelledError
                writer.add(*outcome)
                counts[outcome.result.get("reason") or KEPT] += 1
                workshop.count(1)
                workshop.heap.trim_if_due()
            if counts.total() != len(rows):
                raise AssertionError(f"shard {task.shard}: {len(rows)} rows in, {counts.total()} out")
            processed = time.monotonic()
            files = seal(attempt, writer.finish())
    record = Commit(
        shard=task.shard,
        generation=task.generation,
        attempt=attempt.name,
        files=files,
        counts=dict(counts),
        threshold=job.threshold,
        exact=workshop.exact and (earlier is None or earlier.exact),
        seconds={"process": processed - started, "write": time.monotonic() - processed},
    )
    folder.commit(record)
    workshop.count(0, report_now=True)


def _outcomes(
    planned: PlannedShard,
    earlier: Commit | None,
    job: Job,
    task: ShardTask,
    workshop: Workshop,
    on_idle: Callable[[], None],
) -> Generator[Outcome]:
    plan = planned.rows
    pending = set(range(len(plan)))
    for outcome in _carried_over(earlier, job, task) if earlier else planned.settled():
        pending.remove(outcome.position)
        yield outcome
    filters = row_filters(job.options, job.threshold is not None, task.input.numeric_text_columns, task.input.columns)
    for position, problem in apply_filters(filters, plan, sorted(pending)):
        pending.remove(position)
        yield rejection(position, problem)
    yield from image_outcomes(plan, sorted(pending), job, task, workshop, on_idle)


def _carried_over(earlier: Commit, job: Job, task: ShardTask) -> Generator[Outcome]:
    prefix = shard_name(task.shard)
    for key, result, image in job.layout.results(job.folder.root, task.shard):
        if outcome := revise(Outcome(int(key.removeprefix(prefix)), result, image), earlier, job, task):
            yield outcome
