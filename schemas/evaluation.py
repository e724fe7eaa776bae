"""The options of `eval` and `adapt`, and the record beside an adapter."""

from typing import Literal, NotRequired, Self, TypedDict

from pydantic import BaseModel, Field, model_validator

from pairsift.schemas.base import Location
from pairsift.schemas.gallery_options import QueryModelOptions, RankingOptions

Loss = Literal["softmax", "hinge", "hardest"]
Pooling = Literal["sum-max", "mean-max", "attention"]


class EvalOptions(RankingOptions):
    positives: Location | None = Field(
        None, description="More labels: ECCV Caption's folder, the output of `verify import`, or a table of pairs."
    )
    prompt: str | None = Field(
        None, description="Text to put before each caption, or around it, as in 'a photo of {}'."
    )
    sugarcrepe: Location | None = Field(
        None, description="Measure accuracy on SugarCrepe instead of retrieval: its data folder, or one of its files."
    )

    @model_validator(mode="after")
    def _sugarcrepe_stands_alone(self) -> Self:
        if self.sugarcrepe and (self.positives or self.hubness):
            raise ValueError("--sugarcrepe ranks no gallery, so it takes neither --positives nor --hubness.")
        return self

    def prompted(self, caption: str) -> str:
        if not self.prompt:
            return caption
        return self.prompt.replace("{}", caption) if "{}" in self.prompt else f"{self.prompt.rstrip()} {caption}"


class AdaptOptions(QueryModelOptions):
    loss: Loss = Field(
        "softmax",
        description="The training loss: softmax, the hinge summed over negatives, or the hardest one's hinge.",
    )
    pooling: Pooling | None = Field(
        None,
        description="Train a scorer that matches words to image patches, and pools the matches this way. By "
        "default, linear heads on the embeddings are trained.",
    )
    epochs: int = Field(
        10, ge=1, le=1000, description="The largest number of passes over the captions. Training may stop early."
    )
    seed: int = Field(0, ge=0, description="The random seed of the held-out split and the batches.")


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


# Rates are percentages, and `intervals` has each metric's 95% interval.
Metrics = TypedDict(
    "Metrics",
    {
        "r@1": float,
        "r@5": float,
        "r@10": float,
        "map@r": float,
        "r_precision": float,
        "median_rank": float,
        "queries": int,
        "intervals": dict[str, list[float]],
    },
)


class BenchmarkResult(TypedDict):
    """The metrics against one set of labels. A direction that has no labelled query is None."""

    t2i: Metrics | None
    i2t: Metrics | None
    rsum: float | None
    rsum_interval: NotRequired[list[float]]


class EvalResult(BenchmarkResult):
    """The top-level metrics are those of the set that `labels` names."""

    labels: str
    benchmarks: dict[str, BenchmarkResult]
    model: str
    notes: list[str]


class Comparison(TypedDict):
    datasets: dict[str, EvalResult]
    kendall_tau: dict[str, dict[str, float | None]]


class Accuracy(TypedDict):
    """As a percentage, with its 95% interval."""

    accuracy: float
    entries: int
    interval: list[float]


class SugarCrepeResult(TypedDict):
    # By kind, and the mean over the kinds.
    sugarcrepe: dict[str, Accuracy]
    mean: float
    model: str
    notes: list[str]


class SugarCrepeComparison(TypedDict):
    datasets: dict[str, SugarCrepeResult]
