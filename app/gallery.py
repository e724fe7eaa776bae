"""Searching a dataset from Python."""

import hashlib
import io
import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from pairsift.curation.encoders.encoder import Encoder, Vectors, encoder_of
from pairsift.curation.images.decoders import prepared
from pairsift.curation.index.lookup import PairLookup
from pairsift.curation.index.searching import Hit
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import PathLike, location
from pairsift.curation.ranking.ranker import Ranker
from pairsift.curation.ranking.reranker import Item
from pairsift.curation.shards.embedding import embed_captions
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.index import MODALITIES, Modality

# A str is a text. A path, bytes or a Pillow image is an image.
Query = str | os.PathLike[str] | bytes | Image.Image
Output = TypeVar("Output")
MAX_HITS = 10_000
_QUERIES_AT_A_TIME = 1024


class Gallery:
    """A dataset, opened for search. It follows the dataset as shards and indices are added or revised."""

    def __init__(self, dataset: PathLike, **options: Any) -> None:
        """`options` are `hubness`, `bank`, `rerank`, `depth`, `blend`, `model`, `device` and `precision`."""
        self._options = RankingOptions.parse(options)
        self._opening = threading.Lock()
        self._ranker = Ranker(Snapshot(location(dataset)), self._options)

    def search(self, query: Query, k: int = 10, **how: Any) -> list[Hit]:
        """The `k` best hits, each a dict with `uid`, `url`, `caption` and `score`. See `search_batch`."""
        return self.search_batch([query], k, **how)[0]

    def search_batch(
        self,
        queries: Sequence[Query],
        k: int = 10,
        among: Modality = "images",
        where: str | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """A str is a text; a pathlib.Path, bytes or a Pillow image is an image. `where` is SQL."""
        _check(k, among)
        hits: dict[int, list[Hit]] = {}
        for kind in MODALITIES:
            positions = [
                position for position, query in enumerate(queries) if isinstance(query, str) == (kind == "captions")
            ]
            for start in range(0, len(positions), _QUERIES_AT_A_TIME):
                batch = [queries[position] for position in positions[start : start + _QUERIES_AT_A_TIME]]
                vectors = self.embed(batch)
                items = list(map(_item, batch, vectors)) if self._options.rerank else None
                found = self._search(vectors, items, kind, among, k, where=where, exact=exact)
                hits.update(zip(positions[start:], found, strict=False))
        return [hits[position] for position in range(len(queries))]

    def search_vectors(
        self,
        vectors: Any,
        kind: Modality = "captions",
        k: int = 10,
        among: Modality = "images",
        where: str | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Search with embeddings. `kind` says whether they are of images or captions: an index is tuned for each."""
        _check(k, among, kind)
        ranker, queries = self.ranker, np.array(vectors, np.float32, ndmin=2)
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        if queries.shape[1:] != (ranker.dataset.dimensions,) or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise PairsiftError(f"A query must be {ranker.dataset.dimensions} finite numbers, not all zero.")
        return self._search(queries / lengths, None, kind, among, k, where=where, exact=exact)

    def embed(self, queries: Sequence[Query]) -> Vectors:
        """Queries that are all texts, or all images."""
        self._follow()
        texts = [query for query in queries if isinstance(query, str)]
        if not all(text.strip() for text in texts):
            raise PairsiftError("The query is empty. Give a text or an image.")
        if texts:
            return embed_captions(self.encoder, texts)
        labels = (os.fspath(query) if isinstance(query, os.PathLike) else "The image" for query in queries)
        return self.encoder.embed_images(
            [
                prepared(_image_bytes(query), self.encoder.preprocessor.resize, label)
                for query, label in zip(queries, labels, strict=True)
            ]
        )

    @cached_property
    def encoder(self) -> Encoder:
        return encoder_of(self.dataset.model, self._options)

    @property
    def ranker(self) -> Ranker:
        self._follow()
        return self._ranker

    @property
    def dataset(self) -> Snapshot:
        return self.ranker.dataset

    @property
    def pairs(self) -> PairLookup:
        return self.ranker.pairs

    def look_up(self, read: Callable[[PairLookup], Output]) -> Output:
        """Apply `read` to `pairs`, again if need be, so that it sees one state of a dataset that is being revised."""
        return self._in_one_state(lambda ranker: read(ranker.pairs))

    def _search(self, *query: Any, **how: Any) -> list[list[Hit]]:
        return self._in_one_state(lambda ranker: ranker.search(*query, **how))

    def _in_one_state(self, read: Callable[[Ranker], Output]) -> Output:
        while True:
            ranker = self.ranker
            try:
                return read(ranker)
            except (PairsiftError, OSError):
                if not ranker.dataset.has_changed(look_now=True):
                    raise
                self._follow(look_now=True)

    def _follow(self, look_now: bool = False) -> None:
        with self._opening:
            if (before := self._ranker.dataset).has_changed(look_now):
                self._ranker = Ranker(Snapshot(before.root), self._options)
                if not before.model.same_as(self._ranker.dataset.model):  # the folder was made anew
                    vars(self).pop("encoder", None)


def _check(k: int, *modalities: str) -> None:
    if not 1 <= k <= MAX_HITS or not set(modalities) <= set(MODALITIES):
        raise PairsiftError(f"-k must be from 1 to {MAX_HITS:,}, and --among images or captions.")


def _item(query: Query, vector: Vectors) -> Item:
    if isinstance(query, str):
        return Item(f"\0{query}", vector, query)  # apart from every caption's id
    data = _image_bytes(query)
    return Item(f"\0{hashlib.sha256(data).hexdigest()}", vector, lambda: data)


def _image_bytes(query: Query) -> bytes:
    if isinstance(query, bytes):
        return query
    if isinstance(query, Image.Image):  # through the decoder, so that it is turned and matted like a file
        plain = query.convert("RGB") if query.mode in ("CMYK", "YCbCr", "HSV", "F") else query
        plain.save(buffer := io.BytesIO(), "PNG", exif=query.getexif(), compress_level=0)
        return buffer.getvalue()
    with reading(Path(query)):
        return Path(query).read_bytes()
