"""Name look-ups through the system's resolver: cached, and few at a time so that it is not swamped."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp.abc import AbstractResolver, ResolveResult
from cachetools import TLRUCache

from pairsift.curation.fetch.guards import public_among
from pairsift.curation.fetch.trouble import Shortage
from pairsift.schemas.errors import first_line, is_shortage
from pairsift.schemas.reasons import Reason, Rejected

CONCURRENT_LOOKUPS = 64
# A look-up that hangs for this long keeps its thread, but no longer counts among those.
_HANGING_SECONDS, _THREADS = 1, 1024
_NO_SUCH_NAME = {socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)}

Resolution = list[tuple[socket.AddressFamily, str]] | Rejected


class Resolver(AbstractResolver):
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "pairsift-dns")
        self._room = asyncio.Semaphore(CONCURRENT_LOOKUPS)
        self._pending: dict[str, asyncio.Task[Resolution]] = {}
        self._known: TLRUCache[str, Resolution] = TLRUCache(100_000, _expiry, time.monotonic)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if (answer := self._known.get(host)) is None:
            if host not in self._pending:
                self._pending[host] = asyncio.create_task(self._learn(host))
            # One caller's deadline must not cancel the look-up for the others.
            answer = await asyncio.shield(self._pending[host])
        if isinstance(answer, Rejected):
            raise Rejected(answer.reason, answer.detail)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=flags)
            for kind, address in answer
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _learn(self, host: str) -> Resolution:
        try:
            async with self._room:
                lookup = asyncio.get_running_loop().run_in_executor(self._threads, _look_up, host)
                await asyncio.wait([lookup], timeout=_HANGING_SECONDS)
            self._known[host] = answer = await lookup
        except RuntimeError as error:  # no thread could be started
            raise Shortage(f"This machine cannot look up names ({first_line(error)}). Check `ulimit -u`") from None
        finally:
            del self._pending[host]
        return answer


class PublicResolver(AbstractResolver):
    """Leaves out private addresses. aiohttp tries a name's addresses side by side, and cannot take a refusal there."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        public = public_among([each["host"] for each in found])
        return [each for each in found if each["host"] in public]

    async def close(self) -> None:
        """The resolver is shared."""


def _look_up(host: str) -> Resolution:
    try:
        found = socket.getaddrinfo(host, None, socket.AF_UNSPEC, socket.SOCK_STREAM)
    except OSError as error:
        if is_shortage(error):
            raise
        socket.socket().close()  # raises if descriptors have run out, which glibc can report as an unknown name
        reason = Reason.NO_SUCH_HOST if error.errno in _NO_SUCH_NAME else Reason.DNS_FAILURE
        return Rejected(reason, f"{host}: {error.strerror}")
    return [(family, str(address[0])) for family, _, _, _, address in found]


def _expiry(_: str, answer: Resolution, now: float) -> float:
    return now + (0.2 if isinstance(answer, Rejected) and answer.reason is Reason.DNS_FAILURE else 300)
