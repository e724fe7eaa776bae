"""Which download starts next: each waits in its host's queue, until that host and the whole have room."""

import asyncio
import heapq
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from itertools import count

from cachetools import LRUCache
from yarl import URL

from pairsift.curation.fetch.downloads import Download, Turn
from pairsift.curation.fetch.hosts import Host
from pairsift.curation.fetch.limits import TotalLimit
from pairsift.schemas.summary import Bottleneck, Cause

# Results that may wait for their reader before fewer requests are made.
_BACKLOG = 256
_BODIES_IN_MEMORY, _BODY_IN_MEMORY = 256_000_000, 1_000_000
_TICK_SECONDS, _LATE_SECONDS = 0.1, 0.03


class Scheduler:
    """Make and use it on one event loop. `take_turn` makes the requests of one turn."""

    def __init__(
        self, limit: TotalLimit, new_host: Callable[[URL], Host], take_turn: Callable[[Turn, Host], Awaitable[None]]
    ) -> None:
        self.limit, self._new_host, self._take_turn = limit, new_host, take_turn
        # Seconds for which the reader was kept waiting, by cause.
        self.waits = defaultdict[Bottleneck, float](float)
        self._loop = asyncio.get_running_loop()
        self._busy_hosts: dict[URL, Host] = {}
        self._idle_hosts: LRUCache[URL, Host] = LRUCache(10_000_000, lambda host: host.size)
        # Hosts that could start a request, by the order of their first download.
        self._ready: list[tuple[int, int, Host]] = []
        self._tie_breaks = count()
        self._turns: dict[Turn, asyncio.Task[None]] = {}
        self._hanging: set[Turn] = set()
        # The turns of the last few seconds, and when each began.
        self._young: deque[tuple[float, Turn]] = deque()
        self._unread, self._idle_seconds = 0, 0.0
        self._is_ticking = self._is_closed = self._loop_is_behind = False

    @property
    def under_way(self) -> int:
        return len(self._turns)

    @property
    def needs_rows(self) -> bool:
        """Whether every download that has not started is waiting for its own host."""
        return not self._ready

    @property
    def body_in_memory(self) -> int:
        """Larger bodies wait on disk, so that neither many connections nor hostile servers fill memory."""
        return int(min(_BODY_IN_MEMORY, _BODIES_IN_MEMORY / (self.limit.value + _BACKLOG)))

    def host(self, origin: URL) -> Host | None:
        return self._busy_hosts.get(origin) or self._idle_hosts.get(origin)

    def submit(self, download: Download, first: bool = False) -> None:
        origin = download.url.origin()
        if (host := self._busy_hosts.get(origin)) is None:
            host = self._idle_hosts.pop(origin) if origin in self._idle_hosts else self._new_host(origin)
            self._busy_hosts[origin] = host
        download.queued_at = self._idle_seconds
        (host.waiting.appendleft if first else host.waiting.append)(download)
        self.reconsider(host)
        if not self._is_ticking:
            self._next_tick()

    def reconsider(self, host: Host) -> None:
        """Call it when a busy host may have more room."""
        self._schedule(host)
        self._fill()

    def count_unread(self, change: int) -> None:
        """A result counts against the limit until it is read, so downloads cannot outrun their reader."""
        self._unread += change
        self._fill()

    def answered(self, turn: Turn, started: float) -> None:
        now = time.monotonic()
        self.limit.answered(started, now, now - turn.answered_at, self._wants_more)

    async def close(self) -> None:
        self._is_closed = True
        for task in self._turns.values():
            task.cancel()
        await asyncio.gather(*self._turns.values(), return_exceptions=True)

    @property
    def _reader_is_behind(self) -> bool:
        return self._unread > min(_BACKLOG, self.limit.most) / 2

    @property
    def _wants_more(self) -> bool:
        return bool(self._ready) and not self._reader_is_behind and not self._loop_is_behind

    def _has_room(self) -> bool:
        working = len(self._turns) - len(self._hanging) + max(0, self._unread - _BACKLOG)
        return working < self.limit.value and len(self._turns) + self._unread < self.limit.most and not self._is_closed

    def _can_start(self, host: Host) -> bool:
        return bool(host.waiting) and not host.is_full and not host.wait(self._idle_seconds)

    def _schedule(self, host: Host) -> None:
        if host.is_scheduled or host.is_full:
            return
        if host.waiting:
            host.is_scheduled = True
            if seconds := host.wait(self._idle_seconds):
                self._loop.call_later(min(seconds, 5), self._wake, host)  # by then it may have waited too long
            else:
                heapq.heappush(self._ready, (host.waiting[0].order, next(self._tie_breaks), host))
        elif not host.active:
            self._idle_hosts[host.origin] = self._busy_hosts.pop(host.origin)

    def _wake(self, host: Host) -> None:
        host.is_scheduled = False
        self.reconsider(host)

    def _fill(self) -> None:
        while self._ready and self._has_room():
            host = heapq.heappop(self._ready)[-1]
            host.is_scheduled = False
            if self._can_start(host):
                self._start(host)
            self._schedule(host)

    def _start(self, host: Host) -> None:
        download = host.waiting.popleft()
        if not download.outcome.done():
            turn = Turn(download, time.monotonic(), host.refusal(download, self._idle_seconds))
            host.active += 1
            self._young.append((turn.heard_at, turn))
            self._turns[turn] = self._loop.create_task(self._run(turn, host))

    async def _run(self, turn: Turn, host: Host) -> None:
        try:
            await self._take_turn(turn, host)
        except Exception as error:
            if not turn.download.outcome.done():
                turn.download.outcome.set_exception(error)
        finally:
            del self._turns[turn]
            self._hanging.discard(turn)
            host.active -= 1
        if self._has_room() and self._can_start(host):  # ahead of other hosts, as it has a connection open
            self._start(host)
        self.reconsider(host)

    def _next_tick(self) -> None:
        self._is_ticking = bool(self._busy_hosts) and not self._is_closed
        if self._is_ticking:
            self._loop.call_later(_TICK_SECONDS, self._tick, time.monotonic(), time.thread_time())

    def _tick(self, since: float, cpu_before: float) -> None:
        now = time.monotonic()
        self._loop_is_behind = now - since > _TICK_SECONDS + _LATE_SECONDS
        silent_since = now - self.limit.patience
        self._hanging = {turn for turn in self._turns if turn.heard_at < silent_since}
        while self._young and self._young[0][0] < silent_since:
            started, turn = self._young.popleft()
            self.limit.came_of_age(started, now, turn in self._hanging, self._wants_more)
        self.limit.check_link([now - turn.answered_at for turn in self._turns if turn not in self._hanging], now)
        if not self._reader_is_behind:
            self.waits[self._bottleneck((time.thread_time() - cpu_before) / (now - since))] += _TICK_SECONDS
            self._idle_seconds += _TICK_SECONDS * self.needs_rows
        self._fill()
        self._next_tick()

    def _bottleneck(self, cpu_share: float) -> Bottleneck:
        if cpu_share > 0.85:
            return Bottleneck(Cause.FETCHING)
        slowest = max(self._busy_hosts.values(), key=Host.seconds_queued, default=None) if self.needs_rows else None
        if slowest and slowest.seconds_queued() > 1:
            return Bottleneck(Cause.HOST, slowest.origin.host_port_subcomponent)
        return Bottleneck(Cause.NETWORK)
