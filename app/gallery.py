"""Searching a dataset from Python."""

import hashlib
import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pairsift.curation.encoders.encoder import Encoder, Vectors, encoder_of
from pairsift.curation.images.decoders import prepared
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import location
from pairsift.curation.ranking.ranker import Ranker
from pairsift.curation.ranking.reranker import Item
from pairsift.curation.shards.embedding import embed_captions
from pairsift.curation.store.following import Following
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import MODALITIES, Modality
from pairsift.schemas.manifest import ModelRecord
from pairsift.signatures import takes_options

# A str is a text. A path, bytes or a Pillow image is an image.
Query = str | os.PathLike[str] | bytes | Image.Image
MAX_HITS = 10_000
_QUERIES_AT_A_TIME = 1024


class Gallery:
    """A dataset that is open for search, with its model and index loaded once.

    It follows the folder: rows and indices that are added or removed later show in the next search.

    Example:
        >>> gallery = pairsift.Gallery("gallery")
        >>> hits = gallery.search("a dog on a beach", k=5)
    """

    @takes_options(RankingOptions)
    def __init__(self, dataset: PathLike, options: RankingOptions) -> None:
        """Open a dataset for search.

        Args:
            dataset: The dataset's folder.

        Example:
            >>> gallery = pairsift.Gallery("gallery", hubness="nnn")
        """
        self._options, self._rankers = options, Following(location(dataset), partial(Ranker, options=options))
        self._loaded: tuple[ModelRecord, Encoder] | None = None

    def search(
        self,
        query: Query,
        k: int = 10,
        among: Modality = "images",
        where: str | Sequence[str] | None = None,
        exact: bool = False,
    ) -> list[Hit]:
        """Find the images or captions that best match one query.

        Args:
            query: A text as a str, or an image as a `pathlib.Path`, bytes or a Pillow image.
            k: The number of hits.
            among: Whether to find images or captions.
            where: Search only the pairs that meet an SQL condition, or all of several.
            exact: Compare the query with every embedding instead of using the index.

        Returns:
            The hits, best first. Each is a dict with `url`, `caption`, `score`, `key`, the ids and the image's size.

        Example:
            >>> gallery.search(Path("dog.jpg"), k=3, among="captions")
        """
        return self.search_batch([query], k, among, where, exact)[0]

    def search_batch(
        self,
        queries: Sequence[Query],
        k: int = 10,
        among: Modality = "images",
        where: str | Sequence[str] | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Search for many queries at once, which is faster than one at a time. Returns each query's hits.

        Args:
            queries: Texts and images, in any mixture.
            k, among, where, exact: As for `search`.

        Example:
            >>> dogs, cats = gallery.search_batch(["a dog", "a cat"])
        """
        _check(k, among)
        hits: dict[int, list[Hit]] = {}
        for kind in MODALITIES:
            positions = [n for n, query in enumerate(queries) if isinstance(query, str) == (kind == "captions")]
            for start in range(0, len(positions), _QUERIES_AT_A_TIME):
                batch = [queries[position] for position in positions[start : start + _QUERIES_AT_A_TIME]]
                vectors = self.embed(batch)
                items = list(map(_item, batch, vectors, strict=True)) if self._options.rerank else None
                found = self._search(vectors, items, kind, among, k, where=where, exact=exact)
                hits.update(zip(positions[start:], found, strict=False))
        return [hits[position] for position in range(len(queries))]

    def search_vectors(
        self,
        vectors: ArrayLike,
        kind: Modality = "captions",
        k: int = 10,
        among: Modality = "images",
        where: str | Sequence[str] | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Search with embeddings that you already have. Returns each one's hits.

        Args:
            vectors: One embedding, or one in each row, made by the dataset's model. They need not have unit length.
            kind: Whether they are embeddings of images or of captions. An index is tuned for each kind.
            k, among, where, exact: As for `search`.

        Example:
            >>> gallery.search_vectors(gallery.embed(["a dog", "a puppy"]).mean(axis=0))
        """
        _check(k, among, kind)
        dimensions, queries = self.dataset.dimensions, np.array(vectors, np.float32, ndmin=2)
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        if queries.shape[1:] != (dimensions,) or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise PairsiftError(f"A query must be {dimensions} finite numbers, not all zero.")
        return self._search(queries / lengths, None, kind, among, k, where=where, exact=exact)

    def embed(self, queries: Sequence[Query]) -> Vectors:
        """Embed queries with the dataset's model. Returns an array with a unit vector in each row.

        Args:
            queries: Only texts, or only images.

        Example:
            >>> dog, cat = gallery.embed(["a dog", "a cat"])
        """
        texts = [query for query in queries if isinstance(query, str)]
        if not all(text.strip() for text in texts):
            raise PairsiftError("The query is empty. Give a text or an image.")
        if 0 < len(texts) < len(queries):
            raise PairsiftError("Embed texts and images in separate calls.")
        encoder = self._encoder_of(self.dataset.model)
        if texts:
            return embed_captions(encoder, texts)
        labels = (os.fspath(query) if isinstance(query, os.PathLike) else "The image" for query in queries)
        return encoder.embed_images(
            [
                prepared(_image_bytes(query), encoder.preprocessor.resize, label)
                for query, label in zip(queries, labels, strict=True)
            ]
        )

    # What follows is for the server, and is not part of the API.

    @property
    def ranker(self) -> Ranker:
        return self._rankers.latest()

    @property
    def dataset(self) -> Snapshot:
        return self.ranker.dataset

    def read[Output](self, read: Callable[[Ranker], Output]) -> Output:
        """Apply `read` to `ranker`, again if need be, so that it sees one state of a dataset that is being revised."""
        return self._rankers.read(read)

    def _search(self, *query: Any, where: str | Sequence[str] | None, exact: bool) -> list[list[Hit]]:
        conditions = list(filter(None, [where] if isinstance(where, str) else where or ()))
        return self._rankers.read(
            lambda ranker: ranker.search(
                *query, mask=ranker.columns.matching(conditions) if conditions else None, exact=exact
            )
        )

    def _encoder_of(self, model: ModelRecord) -> Encoder:
        """The folder may have been made anew with another model."""
        if self._loaded is None or self._loaded[0] != model:
            self._loaded = model, encoder_of(model, self._options)
        return self._loaded[1]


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
