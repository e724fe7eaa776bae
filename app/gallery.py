"""Searching a dataset from Python."""

import io
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pairsift.curation.encoders.encoder import Encoder, Vectors, load_encoder
from pairsift.curation.images.decoding import Picture
from pairsift.curation.index.lookup import PairLookup
from pairsift.curation.index.searching import Hit, Searcher
from pairsift.curation.sources.discovery import reading
from pairsift.curation.store.dataset import Dataset
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.index import MODALITIES, Modality
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected

# A str is a text. A path, bytes or a Pillow image is an image.
Query = str | os.PathLike[str] | bytes | Image.Image
MAX_HITS = 10_000
_QUERIES_AT_A_TIME = 1024
_LIMITS = FetchOptions()


class Gallery:
    """A dataset, opened for search. It follows the dataset as shards and indices are added or revised."""

    def __init__(self, dataset: str | os.PathLike[str], **options: Any) -> None:
        """`options` are `model`, `device` and `precision`."""
        self._options = QueryModelOptions.parse(options)
        self._opening = threading.Lock()
        self._open(Path(dataset).expanduser().absolute())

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
        hits: dict[int, list[Hit]] = {}
        for kind in MODALITIES:
            places = [place for place, query in enumerate(queries) if isinstance(query, str) == (kind == "captions")]
            for start in range(0, len(places), _QUERIES_AT_A_TIME):
                batch = places[start : start + _QUERIES_AT_A_TIME]
                vectors = self.embed([queries[place] for place in batch])
                hits.update(zip(batch, self.search_vectors(vectors, kind, k, among, where, exact), strict=True))
        return [hits[place] for place in range(len(queries))]

    def search_vectors(
        self,
        vectors: Any,
        kind: Modality = "captions",
        k: int = 10,
        among: Modality = "images",
        where: str | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Search with embeddings. `kind` says whether they are of images or captions, as an index is tuned for each."""
        if not 1 <= k <= MAX_HITS or among not in MODALITIES or kind not in MODALITIES:
            raise PairsiftError(f"-k must be from 1 to {MAX_HITS:,}, and --among images or captions.")
        queries = np.array(vectors, np.float32, ndmin=2)
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        if queries.shape[1:] != (self.dataset.dimensions,) or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise PairsiftError(f"A query must be {self.dataset.dimensions} finite numbers, not all zero.")
        return self.searcher(among).search(queries / lengths, kind, k, where, exact)

    def embed(self, queries: Sequence[Query]) -> Vectors:
        """Queries that are all texts, or all images."""
        with self._opening:
            self._follow()
        texts = [query for query in queries if isinstance(query, str)]
        if not all(text.strip() for text in texts):
            raise PairsiftError("The query is empty. Give a text or an image.")
        if texts:
            return self.encoder.embed_texts(texts)
        return self.encoder.embed_images([self._prepared(query) for query in queries])

    @cached_property
    def encoder(self) -> Encoder:
        return load_encoder(self.dataset.checkpoint(self._options.model), self._options.device, self._options.precision)

    def searcher(self, among: Modality) -> Searcher:
        with self._opening:
            self._follow()
            if among not in self._searchers:
                self._searchers[among] = Searcher(self.dataset, among)
            return self._searchers[among]

    @property
    def pairs(self) -> PairLookup:
        with self._opening:
            self._follow()
            return self._pairs

    def _follow(self) -> None:
        if self.dataset.has_changed():
            model = self.dataset.model
            self._open(self.dataset.root)
            if not model.same_as(self.dataset.model):  # the folder was made anew
                vars(self).pop("encoder", None)

    def _open(self, root: Path) -> None:
        self.dataset = Dataset(root)
        self._pairs = PairLookup(self.dataset)
        self._searchers: dict[Modality, Searcher] = {}

    def _prepared(self, query: Query) -> Any:
        if isinstance(query, Image.Image):  # through the decoder, so that it is turned and matted like a file
            buffer = io.BytesIO()
            (query.convert("RGB") if query.mode in ("CMYK", "YCbCr", "HSV", "F") else query).save(
                buffer, "PNG", exif=query.getexif(), compress_level=0
            )
            query = buffer.getvalue()
        label = "The image" if isinstance(query, bytes) else os.fspath(query)
        if not isinstance(query, bytes):
            with reading(Path(query)):
                query = Path(query).read_bytes()
        try:
            with Picture(query, _LIMITS.max_pixels).pixels() as pixels:
                return self.encoder.prepare(pixels)
        except Rejected as problem:
            raise PairsiftError(f"{label} cannot be used ({problem.reason}: {problem.detail}).") from None
