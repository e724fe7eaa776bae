"""Telling a failing network from a list with many dead links.

Both look like a run of failures. The difference is that in an outage the URLs that worked earlier fail
too, so a few of those are fetched again before the run is stopped.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from cachetools import LRUCache

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import TRANSIENT, Reason, Rejected

WINDOW = 50
SECONDS_BETWEEN_CHECKS = 5.0
_HEAD_START = 0.2
# With nothing known to work, only this many failures to get any answer, on many hosts, prove an outage.
BLIND_FAILURES, BLIND_HOSTS = 1000, 20
_UNANSWERED = TRANSIENT | {Reason.NO_SUCH_HOST}
# A ban shows as HTTP 403, but one host's 404s say nothing about the network.
_SUSPECT = _UNANSWERED | {Reason.HTTP_REFUSED}


class Outage(PairsiftError):
    pass


class OutageWatch:
    def __init__(self, download: Callable[[str], Awaitable[object]], known_good: Iterable[str]) -> None:
        self._download = download
        self._good: LRUCache[str, str] = LRUCache(8)
        self._good.update({urlsplit(url).netloc: url for url in known_good})
        self._recent: deque[Rejected | None] = deque(maxlen=WINDOW)
        self._unanswered, self._unanswered_hosts = 0, set[str]()
        self._checking, self._next_check = asyncio.Lock(), 0.0

    def record(self, url: str, failure: Rejected | None) -> None:
        if failure is None:
            self._good[urlsplit(url).netloc] = url
            self._recent.append(None)
        elif failure.reason in _SUSPECT:
            self._recent.append(failure)
        if failure is None or failure.reason in (Reason.NOT_FOUND, Reason.HTTP_REFUSED):
            self._unanswered, self._unanswered_hosts = 0, set()
        elif failure.reason in _UNANSWERED and not self._good:
            self._unanswered += 1
            if len(self._unanswered_hosts) < BLIND_HOSTS:
                self._unanswered_hosts.add(urlsplit(url).netloc)

    def check_is_due(self) -> bool:
        if is_due := time.monotonic() >= self._next_check and self._failed(last=WINDOW):
            self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
        return is_due

    async def check_before_commit(self) -> None:
        if self._failed(last=10) or self._failed(last=WINDOW):
            await self.check()

    def _failed(self, last: int) -> bool:
        return sum(outcome is not None for outcome in list(self._recent)[-last:]) >= 0.9 * last

    async def check(self) -> None:
        async with self._checking:
            if not (failures := [outcome for outcome in self._recent if outcome]):
                return
            if self._good:
                if await self._any_works(list(self._good.values())):
                    self._recent.clear()  # which answers the checks that wait behind this one too
                    return
                evidence = "URLs that worked earlier fail too"
            elif self._unanswered >= BLIND_FAILURES and len(self._unanswered_hosts) >= BLIND_HOSTS:
                evidence = "no host has answered"
            else:
                return
        reason = Counter(failure.reason for failure in failures).most_common(1)[0][0]
        detail = next(failure.detail for failure in failures if failure.reason is reason)
        raise Outage(
            f"Stopped: nearly every download is failing with {reason} ({detail}), and {evidence}. Run the "
            "same command again when the network is back, or add --keep-going if these links really are dead."
        )

    async def _any_works(self, urls: list[str]) -> bool:
        """Each gets a head start on the next, so that one request is usually enough and a slow host is no matter."""

        async def works(url: str, after: float) -> bool:
            await asyncio.sleep(after)
            with suppress(Rejected):
                await self._download(url)
                return True
            return False

        probes = [asyncio.create_task(works(url, _HEAD_START * number)) for number, url in enumerate(urls)]
        try:
            for probe in asyncio.as_completed(probes):
                if await probe:
                    return True
            return False
        finally:
            for task in probes:
                task.cancel()
