"""Getting each distinct image of a shard once, and feeding the stages with chunks of them."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from pairsift.curation.fetch.fetcher import Fetcher
from pairsift.curation.io.errors import reading
from pairsift.curation.io.tables import as_text
from pairsift.curation.shards.job import Job, ShardTask
from pairsift.curation.shards.records import InputImage, InputRow, Outcome, rejection
from pairsift.curation.shards.resources import WorkerResources
from pairsift.curation.shards.stopwatch import Stopwatch
from pairsift.curation.sources.columns import source_name
from pairsift.curation.sources.packed import parquet_images
from pairsift.curation.sources.payloads import InMemory, LocalFile, Payload, TarMember, ZipMember, downloaded
from pairsift.schemas.reasons import Rejected

# None means that the downloader has room for another shard.
Arrival = tuple[int, Payload | Rejected] | None
# A chunk of large files is cut short, so that the chunks under way cannot fill memory.
_CHUNK_BYTES = 8_000_000


class ImageLocation(NamedTuple):
    path: str
    offset: int | None
    length: int | None


def image_outcomes(
    plan: pa.Table,
    positions: list[int],
    job: Job,
    task: ShardTask,
    resources: WorkerResources,
    work: Callable[[Sequence[InputImage]], list[Outcome]],
    stopwatch: Stopwatch,
    on_room: Callable[[], None],
) -> Generator[list[Outcome]]:
    """The outcomes of the rows at `positions`. Calls `on_room` once the cores have room for another shard."""
    groups, provenances = _rows_by_image(plan, positions, job)
    rows_of, stages = list(groups.values()), resources.stages
    chunk_size = min(stages.chunk_size, -(-len(groups) // stages.cores))  # every core has a share of a small shard
    # Stands in for the size of a file that has not been opened yet.
    stored_bytes = _CHUNK_BYTES // 8

    def chunks(arrivals: Iterator[Arrival]) -> Iterator[tuple[list[InputImage], list[Outcome]] | None]:
        """Images, each time with the rows whose download has failed meanwhile."""
        chunk, failed, size = list[InputImage](), list[Outcome](), 0
        for arrival in arrivals:
            if arrival is not None:
                number, payload = arrival
                if isinstance(payload, Rejected):
                    failed.extend(rejection(row.position, payload) for row in rows_of[number])
                else:
                    chunk.append(InputImage(rows_of[number], payload, provenances[number]))
                    size += payload.size or stored_bytes
            is_full = len(chunk) >= chunk_size or size > _CHUNK_BYTES
            if (chunk or failed) and (arrival is None or is_full or len(failed) >= stages.chunk_size):
                yield chunk, failed
                chunk, failed, size = [], [], 0
            if arrival is None:
                on_room()
                yield None
        on_room()
        yield chunk, failed

    with closing(_arrivals(list(groups), task, resources.fetcher, stopwatch)) as arrivals:
        for outcomes in stages.map(lambda chunk: work(chunk[0]) + chunk[1], chunks(arrivals)):
            stored_bytes = sum(len(outcome.image or b"") for outcome in outcomes) // max(1, len(outcomes))
            yield outcomes


def _rows_by_image(
    plan: pa.Table, positions: list[int], job: Job
) -> tuple[dict[ImageLocation, list[InputRow]], list[str | None]]:
    table = plan.take(pa.array(positions, pa.int64()))
    boxes, hashes = map(source_name, job.options.optional_columns().values())
    nothing = [None] * len(table)
    listed_hashes = as_text(table[hashes]).to_pylist() if hashes in table.column_names else nothing
    listed_boxes = table[boxes].to_pylist() if boxes in table.column_names else nothing
    rows = map(InputRow, positions, table["caption"].to_pylist(), listed_hashes, listed_boxes, strict=True)
    columns = (table[name].to_pylist() for name in ("url", "member", "offset", "length", "provenance"))
    groups: dict[ImageLocation, list[InputRow]] = {}
    provenances = []
    for row, url, member, offset, length, provenance in zip(rows, *columns, strict=True):
        image = ImageLocation(member or url or "", offset, length)
        if image not in groups:
            provenances.append(provenance)
        groups.setdefault(image, []).append(row)
    return groups, provenances


def _arrivals(
    images: list[ImageLocation], task: ShardTask, fetcher: Fetcher, stopwatch: Stopwatch
) -> Generator[Arrival]:
    kind, location = task.input.kind, task.location
    if not images:
        return
    if kind == "urls":
        yield from _downloads([image.path for image in images], fetcher, stopwatch)
        return
    assert location
    if kind == "files":
        yield from enumerate(LocalFile(location, image.path) for image in images)
    elif kind == "parquet":
        numbers = {image.offset or 0: number for number, image in enumerate(images)}
        with reading(location):
            yield from ((numbers[row], InMemory(cell)) for row, cell in parquet_images(location, numbers))
    else:
        member = ZipMember if kind == "zip" else TarMember
        yield from enumerate(member(location, image.offset or 0, image.length or 0) for image in images)


def _downloads(urls: list[str], fetcher: Fetcher, stopwatch: Stopwatch) -> Generator[Arrival]:
    with closing(fetcher.stream(urls)) as stream:
        started = time.monotonic()
        for arrival in stream:
            stopwatch.add("wait for downloads", time.monotonic() - started)
            if arrival is None:
                yield None
            else:
                number, body = arrival
                yield number, body if isinstance(body, Rejected) else downloaded(body)
            started = time.monotonic()
