"""Open connections, kept for a host's next request within a limit that counts the idle ones too.

aiohttp cannot limit its idle connections, so each connection here is a session of its own.
"""

from collections import OrderedDict
from collections.abc import Callable

from aiohttp import ClientSession
from yarl import URL

_MOST_IDLE = 1024


class Connections:
    def __init__(self, most: Callable[[], float]) -> None:
        self._most = most
        self._busy: set[ClientSession] = set()
        # The longest unused comes first.
        self._idle: OrderedDict[ClientSession, URL] = OrderedDict()
        self._idle_by_origin: dict[URL, list[ClientSession]] = {}

    async def take(self, origin: URL, new_session: Callable[[], ClientSession]) -> ClientSession:
        if origin in self._idle_by_origin:
            session = self._wake(self._idle_by_origin[origin][-1])
        else:
            while self._idle and len(self._idle) >= min(_MOST_IDLE, self._most() - len(self._busy)):
                await self._wake(next(iter(self._idle))).close()
            session = new_session()
        self._busy.add(session)
        return session

    def keep(self, session: ClientSession, origin: URL) -> None:
        self._busy.remove(session)
        self._idle[session] = origin
        self._idle_by_origin.setdefault(origin, []).append(session)

    async def drop(self, session: ClientSession) -> None:
        self._busy.discard(session)
        await session.close()

    async def close(self) -> None:
        for session in [*self._busy, *self._idle]:
            await session.close()

    def _wake(self, session: ClientSession) -> ClientSession:
        origin = self._idle.pop(session)
        self._idle_by_origin[origin].remove(session)
        if not self._idle_by_origin[origin]:
            del self._idle_by_origin[origin]
        return session
