"""Per-host manners: a limit on requests at once, back-off, and giving up on a host that is down."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz

from cachetools import LRUCache
from yarl import URL

from pairsift.schemas.reasons import Reason, Rejected

LONGEST_PAUSE = 60.0
FAILURES_BEFORE_REST = 12
REST_SECONDS = 30.0


def retry_after(header: str | None) -> float | None:
    """The wait that a Retry-After header asks for, given in seconds or as a date."""
    if header and header.strip().isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return mktime_tz(date) - time.time()
    return None


class Host:
    def __init__(self, limit: int) -> None:
        self.slots = asyncio.Semaphore(limit)
        self.users = 0
        self._paused_until = self._resting_until = 0.0
        self._failures = 0
        self._last_failure = ""

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def answered(self) -> None:
        self._failures, self._resting_until = 0, 0.0

    def failed(self, failure: Rejected) -> None:
        """Count a failure of the kind that costs time: a time-out, or a request to slow down."""
        self._failures += 1
        if self._failures >= FAILURES_BEFORE_REST:
            self._resting_until = time.monotonic() + REST_SECONDS
            self._last_failure = f"{failure.reason}: {failure.detail}"

    def wait(self) -> float:
        """Seconds until a request may start. A wait that would hold up the shard is a rejection."""
        now = time.monotonic()
        if self._paused_until - now > LONGEST_PAUSE:
            raise Rejected(Reason.RATE_LIMITED, f"the host asked for a pause of over {LONGEST_PAUSE:.0f} s")
        if now < self._resting_until:
            raise Rejected(Reason.HOST_DOWN, f"not tried, as the host keeps failing ({self._last_failure})")
        return self._paused_until - now


class Hosts:
    def __init__(self, share: float, connections: asyncio.Semaphore) -> None:
        """`share` is this worker's part of the per-host limit. Below one, it is the part of the time to use a host."""
        self._limit, self._connections = max(1, int(share)), connections
        self._rest_per_second = max(0, 1 / share - 1)
        self._in_use: dict[URL, Host] = {}
        self._idle: LRUCache[URL, Host] = LRUCache(50_000)

    @asynccontextmanager
    async def turn(self, origin: URL) -> AsyncIterator[Host]:
        """Waits for the host, then takes one of the connections, which the caller must release."""
        host = self._in_use.get(origin) or self._idle.pop(origin, None) or Host(self._limit)
        self._in_use[origin] = host
        host.users += 1
        try:
            async with host.slots:
                await self._connection_for(host)
                started = time.monotonic()
                try:
                    yield host
                finally:
                    host.pause(min(REST_SECONDS, self._rest_per_second * (time.monotonic() - started)))
        finally:
            host.users -= 1
            if not host.users:
                self._idle[origin] = self._in_use.pop(origin)

    def give_another_chance(self, origin: URL) -> None:
        if host := self._in_use.get(origin) or self._idle.get(origin):
            host.answered()

    async def _connection_for(self, host: Host) -> None:
        # No connection is held during a pause, and a pause may begin while we queue for one.
        while True:
            if (seconds := host.wait()) > 0:
                await asyncio.sleep(seconds)
            await self._connections.acquire()
            with suppress(Rejected):
                if host.wait() <= 0:
                    return
            self._connections.release()
