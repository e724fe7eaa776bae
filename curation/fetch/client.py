"""One download from start to end: robots.txt, redirects, opt-outs, the byte cap and retries."""

import asyncio
import random
import time
from tempfile import SpooledTemporaryFile
from typing import IO

import aiohttp
from yarl import URL

from pairsift.curation.fetch.guards import parse_url
from pairsift.curation.fetch.hosts import Host, Hosts, retry_after
from pairsift.curation.fetch.lookups import Lookups
from pairsift.curation.fetch.opt_outs import AGENT, MAX_ROBOTS_BYTES, RobotsRules, header_refusal
from pairsift.curation.fetch.transport import Transport
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import TRANSIENT, Reason, Rejected

MAX_REDIRECTS = 10
BACK_OFF_SECONDS = 0.5
# Larger bodies wait on disk, so hostile servers cannot fill memory.
BODY_IN_MEMORY = 1_000_000
# A time-out has had its whole deadline, and is left to --retry-failed.
_RETRIED = TRANSIENT - {Reason.TIMEOUT, Reason.HOST_DOWN}
_SLOW_DOWN = (429, 503)


class Client:
    """Make and use it on one event loop."""

    def __init__(self, options: FetchOptions, workers: int = 1) -> None:
        self._options = options
        self._agents = {AGENT, (options.user_agent_token or AGENT).lower()}
        self._transport = Transport(options)
        self._connections = asyncio.Semaphore(options.connections)
        self._hosts = Hosts(options.per_host / workers, self._connections)
        self._robots = Lookups[URL, RobotsRules](_robots_lifetime, capacity=10_000_000, size=_robots_size)

    async def download(self, text: str) -> IO[bytes]:
        """A body keeps its connection until `release`, so downloads cannot outrun their reader."""
        url = parse_url(text)
        for attempt in range(self._options.retries):
            try:
                return await self._follow(url, attempt)
            except Rejected as failure:
                if failure.reason not in _RETRIED:
                    raise
            await asyncio.sleep(BACK_OFF_SECONDS * 2**attempt * random.uniform(1, 1.5))
        return await self._follow(url, self._options.retries)

    async def works(self, text: str) -> bool:
        """Whether a URL downloads now, even if its host had been given up on."""
        try:
            self._hosts.give_another_chance(parse_url(text).origin())
            (await self.download(text)).close()
        except Rejected:
            return False
        self.release()
        return True

    def release(self) -> None:
        self._connections.release()

    async def close(self) -> None:
        await self._transport.close()

    async def _follow(self, url: URL, attempt: int) -> IO[bytes]:
        seconds_left = self._options.timeout  # time spent queueing for a host is not the server's fault
        for _ in range(MAX_REDIRECTS + 1):
            self._transport.check(url)
            async with self._hosts.turn(url.origin()) as host:
                try:
                    await self._require_allowed(url, host)
                    started = time.monotonic()
                    result = await self._request(url, host, seconds_left, attempt)
                except BaseException:
                    self.release()
                    raise
            if not isinstance(result, URL):
                return result
            self.release()
            url, seconds_left = result, seconds_left - (time.monotonic() - started)
        raise Rejected(Reason.TOO_MANY_REDIRECTS, f"more than {MAX_REDIRECTS}")

    async def _request(self, url: URL, host: Host, seconds: float, attempt: int) -> IO[bytes] | URL:
        try:
            async with self._transport.get(url, seconds) as response:
                _raise_if_transient(response, host, attempt)
                result = await self._read(url, response)
        except Rejected as failure:
            if failure.reason not in TRANSIENT:
                host.answered()
            elif failure.reason is Reason.TIMEOUT:
                host.failed(failure)
            raise
        host.answered()
        return result

    async def _read(self, url: URL, response: aiohttp.ClientResponse) -> IO[bytes] | URL:
        target = _redirect(url, response)
        if response.status != 200 and target is None:
            await _drain(response)
            reason = Reason.NOT_FOUND if response.status in (404, 410) else Reason.HTTP_REFUSED
            raise Rejected(reason, f"HTTP {response.status}")
        if rule := header_refusal(response.headers.getall("X-Robots-Tag", ()), self._agents):
            raise Rejected(Reason.OPTED_OUT, f"X-Robots-Tag: {rule}")
        if target is not None:
            await _drain(response)
            return target
        limit = self._options.max_bytes
        body = SpooledTemporaryFile(BODY_IN_MEMORY)  # noqa: SIM115
        try:
            if (response.content_length or 0) <= limit:
                async for chunk in response.content.iter_any():
                    body.write(chunk)
                    if body.tell() > limit:
                        break
                else:
                    body.seek(0)
                    return body
            raise Rejected(Reason.TOO_MANY_BYTES, f"over {limit} bytes")
        except BaseException:
            body.close()
            raise

    async def _require_allowed(self, url: URL, host: Host) -> None:
        rules = await self._robots.get(url.origin(), lambda origin: self._read_robots(origin, host))
        if not rules.allow(str(url), self._agents):
            raise Rejected(Reason.ROBOTS_TXT, f"disallowed by {url.origin()}/robots.txt")

    async def _read_robots(self, origin: URL, host: Host) -> RobotsRules:
        """As RFC 9309 has it: no file allows everything, and a failing server allows nothing for now."""
        url, deadline = origin / "robots.txt", time.monotonic() + self._options.timeout
        for _ in range(MAX_REDIRECTS + 1):
            try:
                async with self._transport.get(url, deadline - time.monotonic()) as response:
                    _raise_if_transient(response, host, attempt=0)
                    if response.status == 200:
                        return RobotsRules(await _read_at_most(response, MAX_ROBOTS_BYTES))
                    await _drain(response)
                    target = _redirect(url, response)
            except Rejected as failure:
                if failure.reason in TRANSIENT:
                    raise Rejected(failure.reason, f"robots.txt: {failure.detail}") from None
                break  # if the fault is the host's own, the image's request will meet it too
            if target is None:
                break
            url = target
        return RobotsRules()


def _redirect(url: URL, response: aiohttp.ClientResponse) -> URL | None:
    location = response.headers.get("Location")
    return parse_url(location, url) if location and response.status in (301, 302, 303, 307, 308) else None


def _raise_if_transient(response: aiohttp.ClientResponse, host: Host, attempt: int) -> None:
    status = response.status
    if status in _SLOW_DOWN:
        host.pause(retry_after(response.headers.get("Retry-After")) or BACK_OFF_SECONDS * 2**attempt)
        failure = Rejected(Reason.RATE_LIMITED if status == 429 else Reason.SERVER_ERROR, f"HTTP {status}")
        if attempt == 0:  # one URL that always fails is not a host that is down
            host.failed(failure)
        raise failure
    if status >= 500 or status in (407, 408):
        raise Rejected(Reason.SERVER_ERROR, f"HTTP {status}")


async def _read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Reading a short error page keeps the connection, which saves a handshake."""
    if response.content_length is not None and response.content_length < 16_384:
        await _read_at_most(response, 16_384)


def _robots_lifetime(answer: RobotsRules | Rejected) -> float:
    if isinstance(answer, Rejected):
        return 30 if answer.reason is Reason.TIMEOUT else BACK_OFF_SECONDS * 0.9
    return 24 * 3600


def _robots_size(answer: RobotsRules | Rejected) -> int:
    return 200 + (0 if isinstance(answer, Rejected) else answer.size)
