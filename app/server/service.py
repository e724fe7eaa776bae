"""The work behind both sets of routes, kept off the event loop."""

import asyncio
import binascii
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pairsift.curation.fetch.client import Client
from pairsift.gallery import Gallery
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import Modality
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected

_Waiting = tuple[str, int, Modality, asyncio.Future[list[Hit]]]


class SearchService:
    def __init__(self, gallery: Gallery, fetching: FetchOptions) -> None:
        self.gallery, self._fetching = gallery, fetching
        self._client: Client | None = None
        # One thread, which has every core: the model is bound by memory, so batching beats running side by side.
        self._worker = ThreadPoolExecutor(1, "pairsift-search")
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None

    async def by_text(self, text: str, k: int, among: Modality) -> list[Hit]:
        if not text.strip():
            raise PairsiftError("The query is empty.")
        answer: asyncio.Future[list[Hit]] = asyncio.get_running_loop().create_future()
        self._waiting.append((text, k, among, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await answer

    async def by_image(self, image: bytes, k: int, among: Modality) -> list[Hit]:
        return await asyncio.wrap_future(self._worker.submit(self.gallery.search, image, k, among=among))

    async def by_vector(self, vector: Any, kind: Modality, k: int, among: Modality) -> list[Hit]:
        return (await asyncio.wrap_future(self._worker.submit(self.gallery.search_vectors, vector, kind, k, among)))[0]

    async def download(self, url: str) -> bytes:
        self._client = self._client or Client(self._fetching)
        try:
            return await self._client.download(url)
        except Rejected as problem:
            raise PairsiftError(f"image_url was not fetched ({problem.reason}: {problem.detail}).") from None

    async def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        if self._client:
            await self._client.close()

    async def _drain(self) -> None:
        """Texts that arrive while the model is busy are embedded together."""
        while self._waiting:
            batch, self._waiting = self._waiting[:32], self._waiting[32:]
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
        found = {}
        for how in {(k, among) for _, k, among, _ in batch}:
            texts = [text for text, k, among, _ in batch if (k, among) == how]
            found[how] = iter(self.gallery.search_batch(texts, *how))
        return [next(found[k, among]) for _, k, among, _ in batch]


def from_base64(text: str) -> bytes:
    try:
        return b64decode(text)
    except (binascii.Error, ValueError):
        raise PairsiftError("The image is not base64.") from None
