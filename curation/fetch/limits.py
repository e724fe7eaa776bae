"""How many requests may be under way, to one host and in all. Each limit finds its level from the answers."""

import math
from collections.abc import Callable
from statistics import fmean, median
from typing import NamedTuple

# Many small servers refuse a fifth request at once.
FIRST_HOST_LIMIT = 4
# Above this, a host needs so many rows waiting in a worker for each request at once. Eight shards of 10,000 rows are
# open at most, so a host with under 0.2% of them stays at eight.
SMALL_HOST_LIMIT, _ROWS_PER_REQUEST = 8, 20
# A queue that takes less time than this to work off is no reason to ask more of a host.
_LONG_QUEUE_SECONDS = 3
# Near the level at which a host has refused or slowed, this many answers earn one more request at once.
_ANSWERS_PER_PROBE = 1500
FEWEST_CONNECTIONS = 16


class Sharers(NamedTuple):
    """The event loops among which each host's limit is divided."""

    workers: int
    loops_each: int

    @property
    def total(self) -> int:
        return self.workers * self.loops_each


class OverloadDetector:
    """Tells when a sign of overload, such as the delay of answers, rises because we ask for too much."""

    def __init__(self, summarise: Callable[[list[float]], float], harmless: float, lowest_limit: float) -> None:
        """The samples of each round of requests are summarised into a level. One under `harmless` is never a rise."""
        self.level, self.is_low = 0.0, True
        self._summarise, self._harmless, self._lowest_limit = summarise, harmless, lowest_limit
        self._recent: list[float] = []
        self._usual, self._peak_limit, self._peak_level = math.inf, 0.0, 0.0

    def add(self, sample: float, limit: float) -> bool:
        """Returns True once for each round whose level is twice the usual one."""
        self._recent.append(sample)
        if self._usual == math.inf:
            self.level = sample
        if len(self._recent) < min(128, max(8, limit)):
            return False
        self.level, self._recent = self._summarise(self._recent), []
        if self.is_low or self.level > 1.1 * self._peak_level:
            self._peak_limit, self._peak_level = limit, self.level
        asking_less_is_no_help = limit <= self._peak_limit / 3 and self.level > 0.7 * self._peak_level
        is_new_normal = asking_less_is_no_help or limit <= self._lowest_limit
        self._usual = self.level if is_new_normal else min(self._usual, self.level)
        self.is_low = not self._exceeds(1.5)
        return self._exceeds(2)

    def _exceeds(self, times_usual: float) -> bool:
        return self.level > max(self._harmless, times_usual * self._usual + 0.05)


class HostLimit:
    """Requests at once to one host, by all of the `sharers` together. Each works it out from its own answers."""

    def __init__(self, cap: int, sharers: Sharers) -> None:
        self.value = float(min(FIRST_HOST_LIMIT, cap))
        self._cap, self._sharers, self._delays = cap, sharers, OverloadDetector(median, harmless=0, lowest_limit=1)
        self._fell_at, self._tolerated, self._pressure = -math.inf, math.inf, 0.0
        self._refused_at_value = self.value

    @property
    def share(self) -> float:
        """Below one, it is the part of the time for which this sharer may use the host."""
        return int(self.value) / self._sharers.total

    def seconds_for(self, rows: int) -> float:
        return rows * self._delays.level / self.share

    def answered(self, started: float, now: float, waiting: int, was_full: bool) -> None:
        self._pressure *= 0.97
        if started < self._fell_at:  # it says nothing of the present limit
            return
        if self._delays.add(now - started, self.value):
            self._fall(0.75, now)
        elif was_full and self.seconds_for(waiting) > _LONG_QUEUE_SECONDS:
            grown = self.value + self._sharers.total / _ANSWERS_PER_PROBE
            if self._delays.is_low:  # by half in each round of answers
                grown = max(grown, min(self._tolerated, self.value + min(self._sharers.total, self.value) / 2))
            ceiling = min(self._cap, max(SMALL_HOST_LIMIT, waiting * self._sharers.loops_each / _ROWS_PER_REQUEST))
            self.value = max(self.value, min(ceiling, grown))
            self._tolerated = max(self._tolerated, self.value)

    def overloaded(self, started: float, now: float, said_so: bool) -> bool:
        """Halve the limit, unless it has fallen since the request began. Returns whether it fell."""
        if falls := started >= self._fell_at:
            self._refused_at_value = self.value
            self._fall(0.5, now)
        # A stray 503 or time-out may have nothing to do with us, so only several set a lasting level.
        self._pressure += 3 if said_so else 1
        if self._pressure > 2.5:
            self._tolerated = 0.7 * self._refused_at_value
        return falls

    def _fall(self, factor: float, now: float) -> None:
        self.value, self._fell_at = max(1.0, self.value * factor), now


class TotalLimit:
    """Requests at once to all hosts. `value` is what the network carries, and `most` what the machine allows."""

    def __init__(self, most: int, timeout: float) -> None:
        self.value: float = FEWEST_CONNECTIONS
        self.most: float = most
        self.link_full_at = self._fell_at = -math.inf
        self._allowed, self._slow_body, self._stuck_body = most, timeout / 8, timeout / 2
        self._delays = OverloadDetector(median, harmless=1.25, lowest_limit=FEWEST_CONNECTIONS)
        # A router or a resolver that is overloaded drops some requests, and does not delay the others.
        self._silences = OverloadDetector(fmean, harmless=0.2, lowest_limit=FEWEST_CONNECTIONS)

    @property
    def patience(self) -> float:
        """Seconds of silence after which a request is taken to hang."""
        return max(1, 4 * self._delays.level)

    def answered(self, started: float, now: float, body_seconds: float, wants_more: bool) -> None:
        self.most = min(self._allowed, self.most + 0.02)
        if started < self._fell_at:
            return
        if self._delays.add(now - started, self.value):
            self._fall(0.75 * self.value, now)
        elif body_seconds > self._slow_body:  # on a full link, more requests would end in time-outs
            self.value = max(FEWEST_CONNECTIONS, self.value - 2)
        elif wants_more:
            self._grow()

    def came_of_age(self, started: float, now: float, hangs: bool, wants_more: bool) -> None:
        """Called for each request, finished or not, when `patience` has passed since it began."""
        if started < self._fell_at:
            return
        if self._silences.add(hangs, self.value):
            self._fall(0.5 * self.value, now)
        elif hangs and wants_more:
            self._grow()

    def check_link(self, body_seconds: list[float], now: float) -> None:
        """Given how long each request has been receiving its body, this sees a full link before any time-out."""
        stuck = sum(seconds > self._stuck_body for seconds in body_seconds)
        if stuck > max(FEWEST_CONNECTIONS, len(body_seconds) / 2):
            self._fall(min(self.value, stuck / 4), now)
            self.link_full_at = now

    def ran_short(self, under_way: int) -> None:
        """The machine had no descriptor or buffer left, with so many requests under way."""
        self.most = max(1, min(self.most, 0.75 * under_way))

    def _grow(self) -> None:
        """It doubles in each round of answers until it first falls, and then grows by a tenth."""
        if self._delays.is_low and self._silences.is_low and self.value < self.most:
            self.value += 1 if self._fell_at == -math.inf else 0.1

    def _fall(self, value: float, now: float) -> None:
        self.value, self._fell_at = max(FEWEST_CONNECTIONS, value), now
