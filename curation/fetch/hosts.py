"""One host's queue and manners: its limit, pauses, Crawl-delay, and giving up on it when it is down."""

import time
from collections import deque
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from yarl import URL

from pairsift.curation.fetch.downloads import Download
from pairsift.curation.fetch.limits import HostLimit, Sharers
from pairsift.curation.fetch.opt_outs import RobotsRules
from pairsift.schemas.reasons import Reason, Rejected

LONGEST_PAUSE = 60.0
REST_SECONDS = 30.0
BACK_OFF_SECONDS = 0.5
# A host is left alone after this many failures with no answer between, unless they all came in one round.
FAILURES_BEFORE_REST = 5


def retry_after(header: str | None) -> float | None:
    """The wait that a Retry-After header asks for, given in seconds or as a date."""
    if header and header.strip().isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return mktime_tz(date) - time.time()
    return None


class Host:
    def __init__(self, origin: URL, cap: int, sharers: Sharers) -> None:
        self.origin, self.limit, self._sharers = origin, HostLimit(cap, sharers), sharers
        self.waiting: deque[Download] = deque()
        self.active = 0
        # Whether the scheduler already means to come back to it.
        self.is_scheduled = False
        self._robots: RobotsRules | Rejected | None = None
        self._robots_until = self._paused_until = self._resting_until = self._next_request = 0.0
        self._crawl_delay, self._failures, self._failed_rounds = 0.0, 0, 0
        self._last_failure = ""

    @property
    def robots(self) -> RobotsRules | Rejected | None:
        """What came of asking for robots.txt, or None if it must be asked for."""
        return self._robots if time.monotonic() < self._robots_until else None

    def learn(self, robots: RobotsRules | Rejected) -> None:
        if isinstance(robots, Rejected):
            lifetime = REST_SECONDS if robots.reason is Reason.TIMEOUT else BACK_OFF_SECONDS * 0.9
        else:
            lifetime, self._crawl_delay = 24 * 3600, robots.crawl_delay * self._sharers.total
        self._robots, self._robots_until = robots, time.monotonic() + lifetime

    @property
    def size(self) -> int:
        """Its weight in a cache."""
        return 250 + (self._robots.size if isinstance(self._robots, RobotsRules) else 0)

    @property
    def is_full(self) -> bool:
        if not self.active:
            return False
        return self.active + 1 > self.limit.share or self._crawl_delay > 0 or self.robots is None

    def seconds_queued(self) -> float:
        return self.limit.seconds_for(len(self.waiting)) + self._crawl_delay * len(self.waiting)

    def wait(self, idle_seconds: float) -> float:
        """Seconds until the first of the queue can start, or be turned away."""
        seconds = max(self._paused_until, self._next_request) - time.monotonic()
        return 0 if seconds <= 0 or self.refusal(self.waiting[0], idle_seconds) else seconds

    def refusal(self, download: Download, idle_seconds: float) -> Rejected | None:
        """A wait that would hold up the run is a rejection."""
        now = time.monotonic()
        if self._paused_until - now > LONGEST_PAUSE:
            return Rejected(Reason.RATE_LIMITED, f"the host asked for a pause of over {LONGEST_PAUSE:.0f} s")
        if now < self._resting_until:
            return Rejected(Reason.HOST_DOWN, f"not tried, as the host keeps failing ({self._last_failure})")
        has_held_up_the_run = not download.is_patient and idle_seconds - download.queued_at > LONGEST_PAUSE
        if self._crawl_delay and now < self._next_request and has_held_up_the_run:
            return Rejected(Reason.RATE_LIMITED, "not tried, as the host's Crawl-delay was holding up the run")
        return None

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def request_ended(self, started: float) -> None:
        now = time.monotonic()
        rest = min(REST_SECONDS, (1 / self.limit.share - 1) * (now - started))
        self._next_request = now + max(self._crawl_delay, rest)

    def answered(self, started: float) -> None:
        self.give_another_chance()
        self.limit.answered(started, time.monotonic(), len(self.waiting), self.is_full and not self._crawl_delay)

    def give_another_chance(self) -> None:
        self._failures, self._failed_rounds, self._resting_until = 0, 0, 0.0

    def overloaded(self, failure: Rejected, started: float, is_first_attempt: bool) -> None:
        """Note a time-out, or a request to slow down."""
        now = time.monotonic()
        is_new_round = self.limit.overloaded(started, now, said_so=failure.reason is Reason.RATE_LIMITED)
        if is_first_attempt:  # one URL that always fails is not a host that is down
            self._failures, self._failed_rounds = self._failures + 1, self._failed_rounds + is_new_round
        if self._failures >= FAILURES_BEFORE_REST and self._failed_rounds > 1:
            self._resting_until, self._last_failure = now + REST_SECONDS, f"{failure.reason}: {failure.detail}"
