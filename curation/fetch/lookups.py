import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from cachetools import TLRUCache

from pairsift.schemas.reasons import Rejected

Key = TypeVar("Key")
Value = TypeVar("Value")


class Lookups(Generic[Key, Value]):
    """A bounded cache of look-ups, failed ones too. Callers that ask at the same time share one."""

    def __init__(
        self,
        lifetime: Callable[[Value | Rejected], float],
        capacity: int,
        size: Callable[[Value | Rejected], int] = lambda _: 1,
    ) -> None:
        self._pending: dict[Key, asyncio.Task[Value | Rejected]] = {}
        self._known: TLRUCache[Key, Value | Rejected] = TLRUCache(
            capacity, lambda _, answer, now: now + lifetime(answer), time.monotonic, size
        )

    async def get(self, key: Key, look_up: Callable[[Key], Awaitable[Value]]) -> Value:
        answer = self._known.get(key)
        if answer is None:
            if key not in self._pending:
                self._pending[key] = asyncio.create_task(self._learn(key, look_up))
            # One caller's deadline must not cancel the look-up for the others.
            answer = await asyncio.shield(self._pending[key])
        if isinstance(answer, Rejected):
            raise Rejected(answer.reason, answer.detail)
        return answer

    async def _learn(self, key: Key, look_up: Callable[[Key], Awaitable[Value]]) -> Value | Rejected:
        answer: Value | Rejected
        try:
            answer = await look_up(key)
        except Rejected as failure:
            answer = Rejected(failure.reason, failure.detail)  # without the traceback and what it holds
        finally:
            del self._pending[key]
        self._known[key] = answer
        return answer
