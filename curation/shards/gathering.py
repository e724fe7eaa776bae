"""Getting each distinct image of a shard once, and keeping the cores fed with batches of them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import IO

import pyarrow as pa

from pairsift.curation.shards.inspection import Inspector, Item, Outcome, Row, rejection
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.workshop import Workshop
from pairsift.curation.sources.columns import as_text, source_name
from pairsift.curation.sources.payloads import Payload, Place, local_payloads
from pairsift.schemas.reasons import Rejected

Arrival = tuple[int, Payload | Rejected] | None


def image_outcomes(
    plan: pa.Table,
    positions: list[int],
    job: Job,
    task: ShardTask,
    workshop: Workshop,
    inspector: Inspector,
    on_idle: Callable[[], None],
) -> Generator[Outcome]:
    """The outcome of each row at `positions`. Calls `on_idle` once the cores have room for another shard."""
    groups, provenances = _rows_by_image(plan, positions, job)
    rows_of, work = list(groups.values()), workshop.work.for_shard(inspector)
    running: deque[Future[list[Outcome]]] = deque()
    batch: list[Item] = []
    left = len(groups)
    with closing(_arrivals(list(groups), job, task, workshop)) as arrivals:
        for arrival in _timed(arrivals, inspector):
            if arrival is not None:
                number, payload = arrival
                left -= 1
                if isinstance(payload, Rejected):
                    yield from (rejection(row.position, payload) for row in rows_of[number])
                else:
                    batch.append(Item(rows_of[number], payload, provenances[number]))
            elif len(running) < workshop.threads:
                on_idle()
            # Batches shrink towards the end, so that every core has a share even of a small shard.
            size = min(workshop.work.batch_size, (left + len(batch)) // workshop.threads)
            if batch and (len(batch) >= size or arrival is None):
                running.append(workshop.pool.submit(work, batch))
                batch = []
            while running and (running[0].done() or len(running) > 2 * workshop.threads):
                yield from running.popleft().result()
    if batch:
        running.append(workshop.pool.submit(work, batch))
    on_idle()
    while running:
        yield from running.popleft().result()


def _timed(arrivals: Iterator[Arrival], inspector: Inspector) -> Iterator[Arrival]:
    with suppress(StopIteration):
        while True:
            with inspector.stopwatch("wait for downloads"):
                arrival = next(arrivals)
            yield arrival


def _rows_by_image(plan: pa.Table, positions: list[int], job: Job) -> tuple[dict[Place, list[Row]], list[str | None]]:
    table = plan.take(pa.array(positions, pa.int64()))
    hashes, boxes = (source_name(name) for name in (job.options.hash_col, job.options.bbox_col))
    nothing = [None] * len(table)
    listed_hashes = as_text(table[hashes]).to_pylist() if hashes in table.column_names else nothing
    listed_boxes = table[boxes].to_pylist() if boxes in table.column_names else nothing
    records = table.select(["url", "member", "offset", "length", "provenance", "caption"]).to_pylist()
    groups: dict[Place, list[Row]] = {}
    provenances = []
    for position, record, *listed in zip(positions, records, listed_hashes, listed_boxes, strict=True):
        place = Place(record["member"] or record["url"] or "", record["offset"], record["length"])
        if place not in groups:
            provenances.append(record["provenance"])
        groups.setdefault(place, []).append(Row(position, record["caption"], *listed))
    return groups, provenances


def _arrivals(places: list[Place], job: Job, task: ShardTask, workshop: Workshop) -> Generator[Arrival]:
    if not places:
        return
    if task.input.kind != "urls":
        assert task.location
        yield from local_payloads(task.input.kind, task.location, places, job.options.max_bytes)
        return
    with closing(workshop.fetcher.stream([place.path for place in places])) as stream:
        for arrival in stream:
            if arrival is None:
                yield None
            else:
                number, body = arrival
                yield number, body if isinstance(body, Rejected) else partial(_read_and_close, body)


def _read_and_close(body: IO[bytes]) -> bytes:
    with body:
        return body.read()
