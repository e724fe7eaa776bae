"""Shards' downloads on an event loop in a thread of its own (a notebook's loop is left alone)."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Awaitable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, NamedTuple

import uvloop
from yarl import URL

from pairsift.curation.fetch.client import Client
from pairsift.curation.fetch.downloads import discard, read_body
from pairsift.curation.fetch.guards import parse_url
from pairsift.curation.fetch.limits import Sharers
from pairsift.curation.fetch.outage import OutageWatch
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected
from pairsift.schemas.summary import Bottleneck

PendingBody = asyncio.Future[IO[bytes] | Rejected]

# A body counts as one more result for each so many bytes, so that few large ones wait at once.
_BYTES_PER_WEIGHT = 250_000
_WEIGHT_AT_A_TIME = 32
_STARTS_AT_A_TIME = 500


class Delivery(NamedTuple):
    # Each URL's position, with its body or its failure.
    arrivals: list[tuple[int, bytes | Rejected]]
    has_more: bool
    is_last: bool
    # Whether another shard's URLs could start at once.
    needs_rows: bool


class _Arrival(NamedTuple):
    position: int
    outcome: IO[bytes] | Rejected
    # How many results it counts as while it is unread.
    weight: int


@dataclass
class _Stream:
    urls: Sequence[str]
    under_way: dict[int, PendingBody] = field(default_factory=dict)
    arrivals: deque[_Arrival] = field(default_factory=deque)
    arrived: int = 0
    is_complete: bool = False


class DownloadLoop:
    """Its methods are for other threads, and none waits for the network."""

    def __init__(self, options: FetchOptions, known_good: Iterable[str], sharers: Sharers) -> None:
        self._options, self._loop = options, uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="pairsift-fetch", daemon=True)
        self._thread.start()
        self._streams: dict[int, _Stream] = {}
        self._checks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None

        async def make_client() -> Client:
            return Client(options, sharers)

        self._client = self._run(make_client())
        self._scheduler = self._client.scheduler
        self._watch = None if options.keep_going else OutageWatch(self._client.download, known_good)

    def start(self, number: int, urls: Sequence[str]) -> None:
        """Begin a stream of at least one URL, which other calls name by `number`."""
        self._streams[number] = stream = _Stream(urls)
        self._run(self._start(stream, [_parsed(url) for url in urls]))

    def take(self, number: int) -> Delivery:
        if self._error:
            raise self._error
        stream, taken = self._streams[number], 0
        is_complete, arrivals = stream.is_complete, list[tuple[int, bytes | Rejected]]()
        while stream.arrivals and taken < _WEIGHT_AT_A_TIME:
            position, outcome, weight = stream.arrivals.popleft()
            arrivals.append((position, outcome if isinstance(outcome, Rejected) else read_body(outcome)))
            taken += weight
        if taken:
            self._loop.call_soon_threadsafe(self._scheduler.count_unread, -taken)
        has_more = bool(stream.arrivals)
        return Delivery(arrivals, has_more, is_complete and not has_more, self._scheduler.needs_rows)

    def end(self, number: int) -> None:
        if stream := self._streams.pop(number, None):
            self._loop.call_soon_threadsafe(self._drop, stream)

    def waits(self) -> dict[Bottleneck, float]:
        return self._scheduler.waits.copy()

    def close(self) -> None:
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run[Output](self, coroutine: Coroutine[Any, Any, Output]) -> Output:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, stream: _Stream, urls: list[URL | Rejected]) -> None:
        hosts = Counter(url.raw_authority for url in urls if isinstance(url, URL))
        for position, url in enumerate(urls):
            if isinstance(url, Rejected):
                self._arrive(stream, position, url)
                continue
            # Someone whose list is mostly one host, or who asks for the rows left over, means to wait for them.
            is_patient = self._options.retry_failed or hosts[url.raw_authority] >= len(urls) / 2
            stream.under_way[position] = outcome = self._client.start(url, is_patient)
            outcome.add_done_callback(partial(self._on_outcome, stream, position))
            if position % _STARTS_AT_A_TIME == _STARTS_AT_A_TIME - 1:
                await asyncio.sleep(0)

    def _on_outcome(self, stream: _Stream, position: int, outcome: PendingBody) -> None:
        if outcome.cancelled():
            return
        if error := outcome.exception():
            self._error = self._error or error
        elif stream.under_way.pop(position, None):
            self._arrive(stream, position, outcome.result())
        else:
            discard(outcome.result())

    def _arrive(self, stream: _Stream, position: int, outcome: IO[bytes] | Rejected) -> None:
        weight = 1 if isinstance(outcome, Rejected) else 1 + outcome.tell() // _BYTES_PER_WEIGHT
        stream.arrivals.append(_Arrival(position, outcome, weight))
        stream.arrived += 1
        self._scheduler.count_unread(weight)
        if self._watch:
            self._watch.record(stream.urls[position], outcome if isinstance(outcome, Rejected) else None)
            if isinstance(outcome, Rejected) and self._watch.check_is_due():
                self._in_background(self._watch.check())
        if stream.arrived == len(stream.urls):
            self._in_background(self._complete(stream))

    async def _complete(self, stream: _Stream) -> None:
        if self._watch:
            await self._watch.check_before_commit()
        stream.is_complete = True

    def _in_background(self, check: Awaitable[None]) -> None:
        async def run() -> None:
            try:
                await check
            except Exception as error:
                self._error = self._error or error

        self._checks.add(task := self._loop.create_task(run()))
        task.add_done_callback(self._checks.discard)

    def _drop(self, stream: _Stream) -> None:
        while stream.under_way:
            stream.under_way.popitem()[1].cancel()
        while stream.arrivals:
            discard((arrival := stream.arrivals.pop()).outcome)
            self._scheduler.count_unread(-arrival.weight)

    async def _shut_down(self) -> None:
        await self._client.close()
        for stream in self._streams.values():
            self._drop(stream)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


def _parsed(url: str) -> URL | Rejected:
    try:
        return parse_url(url)
    except Rejected as problem:
        return Rejected(problem.reason, problem.detail)
