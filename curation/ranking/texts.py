"""Embedding texts that a dataset does not hold. PyTorch is imported only when there are some."""

from collections.abc import Sequence

from pairsift.curation.index.exact import Floats
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.manifest import ModelRecord


def embed_texts(model: ModelRecord, options: QueryModelOptions, texts: Sequence[str]) -> Floats:
    from pairsift.curation.encoders.encoder import encoder_of
    from pairsift.curation.shards.embedding import embed_captions

    return embed_captions(encoder_of(model, options), texts)
