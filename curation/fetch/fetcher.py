"""Downloads for ordinary threads, on an event loop of their own (a notebook's loop is left alone)."""

import asyncio
import queue
import resource
import threading
from collections.abc import Coroutine, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import IO, Any, TypeVar

import uvloop

from pairsift.curation.fetch.client import Client
from pairsift.curation.fetch.outage import OutageWatch
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected

Result = TypeVar("Result")
Arrival = tuple[int, IO[bytes] | Rejected]
IDLE_SECONDS = 0.5


class Fetcher:
    """One per process, so that shards share connections, caches and per-host limits."""

    def __init__(self, options: FetchOptions, known_good: Iterable[str] = (), workers: int = 1) -> None:
        # Idle connections to thousands of hosts outnumber the usual limit of 1,024 open files.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="pairsift-fetch", daemon=True)
        self._thread.start()
        self._closed = False

        async def make_client() -> Client:
            return Client(options, workers)

        self._client = self._run(make_client())
        self._watch = None if options.keep_going else OutageWatch(self._client.works, known_good)

    def stream(self, urls: Sequence[str]) -> Generator[Arrival | None]:
        """Each URL's position with its body or its failure, as they come. None means none came for a while."""
        if self._closed:
            raise CancelledError
        arrivals: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        job = asyncio.run_coroutine_threadsafe(self._download_all(urls, arrivals), self._loop)
        job.add_done_callback(lambda _: arrivals.put(None))
        try:
            while not self._closed:
                try:
                    arrival = arrivals.get(timeout=IDLE_SECONDS)
                except queue.Empty:
                    yield None
                    continue
                if arrival is None:
                    return job.result()
                if not isinstance(arrival[1], Rejected):
                    self._loop.call_soon_threadsafe(self._client.release)
                yield arrival
            raise CancelledError
        finally:
            if not self._closed:
                job.cancel()

    def close(self) -> None:
        self._closed = True
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _download_all(self, urls: Sequence[str], arrivals: queue.SimpleQueue[Arrival | None]) -> None:
        async def download(position: int, url: str) -> None:
            outcome: IO[bytes] | Rejected
            try:
                outcome = await self._client.download(url)
            except Rejected as failure:
                outcome = Rejected(failure.reason, failure.detail)
            arrivals.put((position, outcome))
            if self._watch:
                self._watch.record(url, outcome if isinstance(outcome, Rejected) else None)
                await self._watch.check_during_shard()

        try:
            async with asyncio.TaskGroup() as downloads:
                for position, url in enumerate(urls):
                    downloads.create_task(download(position, url))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if self._watch:
            await self._watch.check_before_commit()

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._client.close()
