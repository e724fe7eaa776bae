"""How many requests may be under way, to one host and in all. Each limit finds its level from the answers."""

import math
import statistics

# Many small servers refuse a fifth request at once.
FIRST_HOST_LIMIT = 4
# Above this, a host needs so many rows waiting for each request at once. Eight shards of 10,000 rows are
# open at most, so a host with under 0.2% of them stays at eight.
SMALL_HOST_LIMIT, _ROWS_PER_REQUEST = 8, 20
# A queue that takes less time than this to work off is no reason to ask more of a host.
_LONG_QUEUE_SECONDS = 3
# Near the level at which a host has refused or slowed, this many answers earn one more request at once.
_ANSWERS_PER_PROBE = 1500
FEWEST_CONNECTIONS = 16


class Delays:
    """Tells when answers take longer because we ask for too much."""

    def __init__(self, harmless: float, lowest_limit: float) -> None:
        """A median under `harmless` seconds is never a rise."""
        self.median, self.are_prompt = 0.0, True
        self._harmless, self._lowest_limit, self._usual = harmless, lowest_limit, math.inf
        self._recent: list[float] = []
        self._peak_limit = self._peak_median = 0.0

    def add(self, seconds: float, limit: float) -> bool:
        """Returns True once for each round of answers that took twice as long as usual."""
        self._recent.append(seconds)
        self.median = self.median or seconds
        if len(self._recent) < min(64, max(8, limit)):
            return False
        self.median, self._recent = statistics.median(self._recent), []
        if self.are_prompt or self.median > 1.1 * self._peak_median:
            self._peak_limit, self._peak_median = limit, self.median
        asking_less_is_no_help = limit <= self._peak_limit / 3 and self.median > 0.7 * self._peak_median
        is_new_normal = asking_less_is_no_help or limit <= self._lowest_limit
        self._usual = self.median if is_new_normal else min(self._usual, self.median)
        self.are_prompt = not self._exceeds(1.5)
        return self._exceeds(2)

    def _exceeds(self, times_usual: float) -> bool:
        return self.median > max(self._harmless, times_usual * self._usual + 0.05)


class HostLimit:
    """Requests at once to one host, by all of the `sharers` together. Each works it out from its own answers."""

    def __init__(self, cap: int, sharers: int) -> None:
        self.value = float(min(FIRST_HOST_LIMIT, cap))
        self._cap, self._sharers, self._delays = cap, sharers, Delays(harmless=0, lowest_limit=1)
        self._fell_at, self._tolerated, self._pressure = -math.inf, math.inf, 0.0
        self._refused_at_value = self.value

    @property
    def share(self) -> float:
        """Below one, it is the part of the time for which this sharer may use the host."""
        return int(self.value) / self._sharers

    def seconds_for(self, rows: int) -> float:
        return rows * self._delays.median / self.share

    def answered(self, started: float, now: float, waiting: int, was_full: bool) -> None:
        self._pressure *= 0.97
        if started < self._fell_at:  # it says nothing of the present limit
            return
        if self._delays.add(now - started, self.value):
            self._fall(0.75, now)
        elif was_full and self.seconds_for(waiting) > _LONG_QUEUE_SECONDS:
            grown = self.value + self._sharers / _ANSWERS_PER_PROBE
            if self._delays.are_prompt:  # by half in each round of answers
                grown = max(grown, min(self._tolerated, self.value + min(self._sharers, self.value) / 2))
            ceiling = min(self._cap, max(SMALL_HOST_LIMIT, waiting / _ROWS_PER_REQUEST))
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
    """Requests at once to all hosts. `value` is what the link carries, and `most` what the machine allows."""

    def __init__(self, most: int, timeout: float) -> None:
        self.value: float = FEWEST_CONNECTIONS
        self.most: float = most
        self.link_full_at = -math.inf
        self._allowed, self._slow_body, self._stuck_body = most, timeout / 8, timeout / 2
        self._delays, self._fell_at = Delays(harmless=1.25, lowest_limit=FEWEST_CONNECTIONS), -math.inf

    @property
    def patience(self) -> float:
        """Seconds of silence after which a request is taken to hang."""
        return max(1, 4 * self._delays.median)

    def answered(self, started: float, now: float, body_seconds: float, wants_more: bool) -> None:
        self.most = min(self._allowed, self.most + 0.02)
        if started < self._fell_at:
            return
        if self._delays.add(now - started, self.value):
            self.value, self._fell_at = 0.75 * self.value, now
        elif body_seconds > self._slow_body:  # on a full link, more requests would end in time-outs
            self.value -= 2
        elif wants_more and self._delays.are_prompt:
            self.value += 1
        self.value = max(FEWEST_CONNECTIONS, min(self.most, self.value))

    def check_link(self, body_seconds: list[float], now: float) -> None:
        """Given how long each request has been receiving its body, this sees a full link before any time-out."""
        stuck = sum(seconds > self._stuck_body for seconds in body_seconds)
        if stuck > max(FEWEST_CONNECTIONS, len(body_seconds) / 2):
            self.value, self._fell_at, self.link_full_at = max(FEWEST_CONNECTIONS, min(self.value, stuck / 4)), now, now

    def ran_short(self, under_way: int) -> None:
        """The machine had no descriptor or buffer left, with so many requests under way."""
        self.most = max(1, min(self.most, 0.75 * under_way))
