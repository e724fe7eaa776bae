"""The options of `eval` and `adapt`, and the record beside an adapter."""

from typing import Literal

from pydantic import BaseModel, Field

from pairsift.schemas.gallery_options import QueryModelOptions, RankingOptions
from pairsift.schemas.options import Location

Loss = Literal["softmax", "hinge", "hardest"]
Pooling = Literal["sum-max", "mean-max", "attention"]


class EvalOptions(RankingOptions):
    positives: Location | None = Field(None, description="ECCV Caption's folder, verified labels, or a table of pairs.")
    prompt: str | None = Field(None, description="Put before each caption, or around it with {}: 'a photo of {}'.")


class AdaptOptions(QueryModelOptions):
    loss: Loss = Field("softmax", description="Softmax, hinge summed over negatives, or the hardest negative's hinge.")
    pooling: Pooling | None = Field(None, description="Fit a word-to-patch reranker that pools this way, not heads.")
    epochs: int = Field(10, ge=1, le=1000, description="Most passes over the captions.")
    seed: int = Field(0, ge=0, description="Seed of the split and the batches.")


class AdapterRecord(BaseModel):
    weights_sha256: str
    dataset_digest: str
    dimensions: int
    loss: Loss
    pooling: Pooling | None
    epochs: int
    training_images: int
    held_out_images: int
    # Mean reciprocal rank on the held-out images, over both directions, as a percentage.
    before: float
    after: float
    gain_error: float
