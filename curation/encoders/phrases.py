"""Embeddings of the phrases in SQL's `score()`. PyTorch is imported only once a phrase is met."""

from collections.abc import Callable
from functools import lru_cache

from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.manifest import ModelRecord


def phrase_embedder(model: ModelRecord, options: QueryModelOptions) -> Callable[[str], list[float]]:
    @lru_cache(maxsize=10_000)
    def embed(phrase: str) -> list[float]:
        from pairsift.curation.encoders.encoder import encoder_of

        vector: list[float] = encoder_of(model, options).embed_texts([phrase], exact=True)[0].tolist()
        return vector

    return embed
