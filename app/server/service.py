"""The work behind both sets of routes, kept off the event loop."""

import asyncio
import binascii
from base64 import b64decode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.browsing.copies import GroupFinder
from pairsift.curation.fetch.client import Client
from pairsift.gallery import Gallery
from pairsift.schemas.browsing import Filter
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import Modality
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected


class Scope(NamedTuple):
    """What a search may return. The conditions are the server's own SQL, and never a request's."""

    k: int
    among: Modality
    where: tuple[str, ...] = ()


_Waiting = tuple[str, Scope, asyncio.Future[list[Hit]]]


class SearchService:
    def __init__(self, gallery: Gallery, fetching: FetchOptions) -> None:
        self.gallery, self._fetching = gallery, fetching
        self.duplicates, self._browser = GroupFinder(), lru_cache(maxsize=1)(Browser)
        self._client: Client | None = None
        # One thread, which has every core: the model is bound by memory, so batching beats running side by side.
        self._worker = ThreadPoolExecutor(1, "pairsift-search")
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None
        self._worker.submit(gallery.search, "a photo").result()  # loads the models and the index, so a fault shows now
        gallery.read(lambda ranker: self._browser(ranker).prepare())

    async def browse[Output](self, read: Callable[[Browser], Output]) -> Output:
        return await asyncio.to_thread(self.gallery.read, lambda ranker: read(self._browser(ranker)))

    async def scope(self, k: int, among: Modality, filters: Sequence[Filter]) -> Scope:
        return Scope(k, among, tuple(await self.browse(lambda browser: browser.conditions(filters)) if filters else ()))

    async def find(self, text: str, like: str, image: bytes | None, scope: Scope) -> list[Hit]:
        """By an image that was sent, by a text, or by the image of the pair whose key is `like`."""
        if image is not None:
            return await self.by_image(image, scope)
        if bool(text) == bool(like):
            raise PairsiftError("Give either text or like.")
        if text:
            return await self.by_text(text, scope)
        return await self.by_vector(await self.browse(lambda own: own.pairs.image_vector(like)), "images", scope)

    async def by_text(self, text: str, scope: Scope) -> list[Hit]:
        if not text.strip():
            raise PairsiftError("The query is empty.")
        answer: asyncio.Future[list[Hit]] = asyncio.get_running_loop().create_future()
        self._waiting.append((text, scope, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await answer

    async def by_image(self, image: bytes, scope: Scope) -> list[Hit]:
        return await asyncio.wrap_future(self._worker.submit(self.gallery.search, image, *scope))

    async def by_vector(self, vector: Any, kind: Modality, scope: Scope) -> list[Hit]:
        return (await asyncio.wrap_future(self._worker.submit(self.gallery.search_vectors, vector, kind, *scope)))[0]

    async def download(self, url: str) -> bytes:
        self._client = self._client or Client(self._fetching)
        try:
            return await self._client.download(url)
        except Rejected as problem:
            raise PairsiftError(f"image_url was not fetched ({problem.reason}: {problem.detail}).") from None

    async def close(self) -> None:
        self.duplicates.stop()
        self._worker.shutdown(cancel_futures=True)
        if self._client:
            await self._client.close()

    async def _drain(self) -> None:
        """Texts of one scope that arrive while the model is busy are embedded together."""
        while self._waiting:
            batch = [entry for entry in self._waiting if entry[1] == self._waiting[0][1]][:32]
            self._waiting = [entry for entry in self._waiting if entry not in batch]
            outcome = self._worker.submit(self._answer, batch)
            await asyncio.gather(asyncio.wrap_future(outcome), return_exceptions=True)
            for position, (*_, answer) in enumerate(batch):
                if answer.done():  # its client has gone
                    continue
                if error := outcome.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(outcome.result()[position])

    def _answer(self, batch: list[_Waiting]) -> list[list[Hit]]:
        return self.gallery.search_batch([text for text, _, _ in batch], *batch[0][1])


def from_base64(text: str) -> bytes:
    try:
        return b64decode(text)
    except binascii.Error, ValueError:
        raise PairsiftError("The image is not base64.") from None
