"""Name look-ups through the system's resolver: cached, and few at a time so that it is not swamped."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

from aiohttp.abc import AbstractResolver, ResolveResult

from pairsift.curation.fetch.lookups import Lookups
from pairsift.schemas.reasons import Reason, Rejected

CONCURRENT_LOOKUPS = 64
_NO_SUCH_NAME = {socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)}

Addresses = list[tuple[socket.AddressFamily, str]]


def _lifetime(answer: Addresses | Rejected) -> float:
    return 0.2 if isinstance(answer, Rejected) and answer.reason is Reason.DNS_FAILURE else 300


class Resolver(AbstractResolver):
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CONCURRENT_LOOKUPS, "pairsift-dns")
        self._names = Lookups[str, Addresses](_lifetime, capacity=100_000)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=flags)
            for kind, address in await self._names.get(host, self._look_up)
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _look_up(self, host: str) -> Addresses:
        try:
            found = await asyncio.get_running_loop().run_in_executor(
                self._threads, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
            )
        except OSError as error:
            reason = Reason.NO_SUCH_HOST if error.errno in _NO_SUCH_NAME else Reason.DNS_FAILURE
            raise Rejected(reason, f"{host}: {error.strerror}") from None
        return [(family, str(address[0])) for family, _, _, _, address in found]
