"""One attempt at one shard: every planned row gets exactly one outcome, and the files are committed."""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import closing

import pyarrow as pa

from pairsift.curation.filters.rows import apply_filters, row_filters
from pairsift.curation.shards.gathering import image_outcomes
from pairsift.curation.shards.inspection import Outcome, rejection
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.revision import revise
from pairsift.curation.shards.workshop import Workshop
from pairsift.curation.store.folder import seal, shard_name
from pairsift.curation.store.ids import with_ids
from pairsift.curation.store.planning import read_plan
from pairsift.curation.store.source_columns import conform
from pairsift.schemas.manifest import KEPT, Commit
from pairsift.schemas.reasons import Reason, Rejected
from pairsift.schemas.tables import PLAN, ROW


def process_shard(job: Job, task: ShardTask, workshop: Workshop) -> None:
    folder = job.folder
    if done := folder.commit_of(task.shard, task.generation):  # a runner may run a shard twice
        folder.publish(done)
        return
    with workshop.turn() as pass_on_turn:
        started = time.monotonic()
        earlier = folder.commit_of(task.shard, task.generation - 1)
        plan, repeats = read_plan(folder, task.shard)
        plan = with_ids(conform(plan, pa.schema([*PLAN, *job.source_schema]), safe=False))
        attempt = folder.new_attempt(task.shard)
        counts: Counter[str] = Counter()
        with (
            closing(job.layout.writer(attempt, task.shard, _stored_rows(plan, job, task))) as writer,
            closing(_outcomes(plan, repeats, earlier, job, task, workshop, pass_on_turn)) as outcomes,
        ):
            for outcome in outcomes:
                if workshop.closed:
                    raise CancelledError
                writer.add(*outcome)
                counts[outcome.result.get("reason") or KEPT] += 1
                workshop.count(1)
                workshop.heap.trim_if_due()
            if counts.total() != len(plan):
                raise AssertionError(f"shard {task.shard}: {len(plan)} rows in, {counts.total()} out")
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


def _stored_rows(plan: pa.Table, job: Job, task: ShardTask) -> pa.Table:
    digits = max(1, math.ceil(math.log10(job.options.shard_size)))  # img2dataset's keys
    keys = [f"{shard_name(task.shard)}{position:0{digits}d}" for position in range(len(plan))]
    rows = plan.append_column("key", pa.array(keys)).append_column("input_file", pa.repeat(task.input.name, len(plan)))
    return rows.select([*ROW.names, *job.source_schema.names])


def _outcomes(
    plan: pa.Table,
    repeats: list[int],
    earlier: Commit | None,
    job: Job,
    task: ShardTask,
    workshop: Workshop,
    on_idle: Callable[[], None],
) -> Generator[Outcome]:
    pending = set(range(len(plan)))
    for outcome in _carried_over(earlier, job, task) if earlier else _settled_by_plan(plan, repeats):
        pending.remove(outcome.position)
        yield outcome
    filters = row_filters(job.options, job.threshold is not None, task.input.numeric_text_columns, task.input.columns)
    for position, problem in apply_filters(filters, plan, sorted(pending)):
        pending.remove(position)
        yield rejection(position, problem)
    yield from image_outcomes(plan, sorted(pending), job, task, workshop, on_idle)


def _settled_by_plan(plan: pa.Table, repeats: list[int]) -> Generator[Outcome]:
    for position, verdict in enumerate(plan.select(["reason", "detail"]).to_pylist()):
        if verdict["reason"]:
            yield rejection(position, Rejected(Reason(verdict["reason"]), verdict["detail"]))
    yield from (rejection(position, Rejected(Reason.REPEAT, "of an earlier row")) for position in repeats)


def _carried_over(earlier: Commit, job: Job, task: ShardTask) -> Generator[Outcome]:
    prefix = shard_name(task.shard)
    for key, result, image in job.layout.results(job.folder.root, task.shard):
        if outcome := revise(Outcome(int(key.removeprefix(prefix)), result, image), earlier, job, task):
            yield outcome
