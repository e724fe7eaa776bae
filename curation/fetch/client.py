"""One download from start to end: robots.txt, redirects and retries."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import IO

from aiohttp import ClientResponse
from yarl import URL

from pairsift.curation.fetch.connections import Connections
from pairsift.curation.fetch.downloads import Download, Turn, discard, read_body
from pairsift.curation.fetch.guards import parse_url
from pairsift.curation.fetch.hosts import BACK_OFF_SECONDS, Host
from pairsift.curation.fetch.limits import Sharers, TotalLimit
from pairsift.curation.fetch.opt_outs import AGENT, RobotsRules
from pairsift.curation.fetch.responses import SlowDown, read_image, read_robots
from pairsift.curation.fetch.scheduler import Scheduler
from pairsift.curation.fetch.transport import Transport
from pairsift.curation.fetch.trouble import OwnTrouble, Shortage, connections_allowed
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import TRANSIENT, Reason, Rejected

MAX_REDIRECTS = 10
OWN_TROUBLE_RETRIES = 5
# These would cost a whole deadline again, or give the same answer, and are left to --retry-failed.
_RETRIED = TRANSIENT - {Reason.TIMEOUT, Reason.HOST_DOWN, Reason.BAD_CERTIFICATE}
# Parsing a robots.txt of this size takes about a millisecond.
_LARGE_ROBOTS_BYTES = 8192
_ALONE = Sharers(1, 1)


class Client:
    """Make and use it on one event loop."""

    def __init__(self, options: FetchOptions, sharers: Sharers = _ALONE) -> None:
        self._options = options
        self._agents = {AGENT, (options.user_agent_token or AGENT).lower()}
        allowed = connections_allowed()
        limit = TotalLimit(min(allowed, options.connections or allowed), options.timeout)
        self._transport = Transport(options, Connections(lambda: limit.most))
        self.scheduler = Scheduler(limit, partial(Host, cap=options.per_host, sharers=sharers), self._take_turn)
        self._robots_thread = ThreadPoolExecutor(1, "pairsift-robots")
        self._loop, self._order = asyncio.get_running_loop(), count()

    def start(self, url: URL, is_patient: bool = False, first: bool = False) -> asyncio.Future[IO[bytes] | Rejected]:
        """Cancelling the future drops the download."""
        order = -1 if first else next(self._order)
        download = Download(url, url, self._loop.create_future(), order, self._options.timeout, is_patient)
        self.scheduler.submit(download, first)
        return download.outcome

    async def download(self, text: str) -> bytes:
        """Ahead of any others that wait, and even if its host had been given up on."""
        url = parse_url(text)
        if host := self.scheduler.host(url.origin()):
            host.give_another_chance()
        if isinstance(outcome := await self.start(url, first=True), Rejected):
            raise outcome
        return read_body(outcome)

    async def close(self) -> None:
        await self.scheduler.close()
        await self._transport.close()
        self._robots_thread.shutdown(wait=False, cancel_futures=True)

    async def _take_turn(self, turn: Turn, host: Host) -> None:
        download = turn.download
        if turn.refusal:
            return _settle(download, turn.refusal)
        try:
            self._transport.check(download.url)
            await self._require_allowed(turn, host)
            result = await self._request_image(turn, host)
            if not isinstance(result, URL):
                return _settle(download, result)
            if download.redirects == MAX_REDIRECTS:
                raise Rejected(Reason.TOO_MANY_REDIRECTS, f"more than {MAX_REDIRECTS}")
            download.url, download.redirects = result, download.redirects + 1
            self.scheduler.submit(download, first=True)
        except Rejected as failure:
            if failure.reason not in _RETRIED or download.attempt == self._options.retries:
                return _settle(download, Rejected(failure.reason, failure.detail))  # without what a traceback holds
            self._start_again(download, BACK_OFF_SECONDS * 2**download.attempt)
            download.attempt += 1
        except OwnTrouble as trouble:
            if download.own_troubles == OWN_TROUBLE_RETRIES:
                raise PairsiftError(f"{trouble}, and run the same command again.") from None
            if isinstance(trouble, Shortage):
                self.scheduler.limit.ran_short(self.scheduler.under_way)
            self._start_again(download, 0.2 * 2**download.own_troubles)
            download.own_troubles += 1

    def _start_again(self, download: Download, seconds: float) -> None:
        download.url, download.redirects, download.seconds_left = download.first_url, 0, self._options.timeout
        self._loop.call_later(seconds * random.uniform(1, 1.5), self.scheduler.submit, download, True)

    async def _request_image(self, turn: Turn, host: Host) -> IO[bytes] | URL:
        download, started = turn.download, time.monotonic()

        async def read(response: ClientResponse) -> IO[bytes] | URL:
            turn.answered_at, in_memory = time.monotonic(), self.scheduler.body_in_memory
            try:
                return await read_image(response, turn, self._agents, self._options.max_bytes, in_memory)
            finally:
                self.scheduler.answered(turn, started)

        try:
            result = await self._get(download.url, download.seconds_left, read, turn, host)
        except Rejected as failure:
            if failure.reason not in TRANSIENT:
                host.answered(started)
            elif failure.reason is Reason.TIMEOUT:
                if turn.answered_at < self.scheduler.limit.link_full_at:
                    raise OwnTrouble("The network is too slow for these images. Raise --timeout") from None
                host.overloaded(failure, started, is_first_attempt=True)
            raise
        else:
            host.answered(started)
            return result
        finally:
            host.request_ended(started)
            download.seconds_left -= time.monotonic() - started

    async def _get[Output](
        self, url: URL, seconds: float, read: Callable[[ClientResponse], Awaitable[Output]], turn: Turn, host: Host
    ) -> Output:
        started = turn.heard_at = time.monotonic()
        try:
            return await self._transport.get(url, seconds, read)
        except SlowDown as request:
            host.pause(request.seconds or BACK_OFF_SECONDS * 2**turn.download.attempt)
            host.overloaded(request, started, is_first_attempt=not turn.download.attempt)
            raise

    async def _require_allowed(self, turn: Turn, host: Host) -> None:
        if (robots := host.robots) is None:
            host.learn(robots := await self._read_robots(turn, host))
            self.scheduler.reconsider(host)
        if isinstance(robots, Rejected):
            raise Rejected(robots.reason, robots.detail)
        if robots.size and not await self._on_robots(robots.size, partial(robots.allow, str(turn.download.url))):
            raise Rejected(Reason.ROBOTS_TXT, f"disallowed by {host.origin}/robots.txt")

    async def _read_robots(self, turn: Turn, host: Host) -> RobotsRules | Rejected:
        """As RFC 9309 has it: no file allows everything, and a failing server allows nothing for now."""
        url, deadline = host.origin / "robots.txt", time.monotonic() + self._options.timeout
        for _ in range(MAX_REDIRECTS + 1):
            try:
                found = await self._get(url, deadline - time.monotonic(), read_robots, turn, host)
            except Rejected as failure:
                if failure.reason in TRANSIENT and failure.reason is not Reason.BAD_CERTIFICATE:
                    return Rejected(failure.reason, f"robots.txt: {failure.detail}")
                break  # if the fault is the host's own, the image's request will meet it too
            if isinstance(found, bytes):
                return await self._on_robots(len(found), partial(RobotsRules, found, self._agents))
            url = found
        return RobotsRules()

    async def _on_robots[Output](self, size: int, work: Callable[[], Output]) -> Output:
        """Parsing a large file, or matching a URL against all its rules, would hold up every other download."""
        return work() if size < _LARGE_ROBOTS_BYTES else await self._loop.run_in_executor(self._robots_thread, work)


def _settle(download: Download, outcome: IO[bytes] | Rejected) -> None:
    if not download.outcome.done():
        download.outcome.set_result(outcome)
    else:
        discard(outcome)
