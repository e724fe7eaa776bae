"""The options and results of the commands that work on a finished dataset."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.options import Conditions, Location, Locations, ModelOptions, Options, RunOptions


class EmbedOptions(RunOptions, ModelOptions):
    model: str = Field(description="The other model: hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder.")


class SelectOptions(RunOptions, QueryModelOptions):
    where: Conditions = Field(None, description="SQL condition on the columns of pairs. Several all apply.")
    threshold: float | None = Field(None, ge=-1, le=1, description="Lowest score kept.")
    top_fraction: float | None = Field(None, gt=0, le=1, description="Keep this share of all pairs, best scores first.")
    exclude: Locations = Field([], description="A dataset whose images, and their near-copies, must go.")
    dedup: bool = Field(False, description="Of images that are copies or near-copies, keep the best-scored.")
    cosine: float | None = Field(None, gt=0, le=1, description="Images this alike are near-copies. 1: same bytes only.")
    sample: float | None = Field(None, gt=0, description="Keep this many of the pairs left, or below 1 this share.")
    seed: int = Field(0, ge=0, description="Seed of the sample.")

    def rules(self) -> dict[str, Any]:
        own = set(SelectOptions.model_fields) - set(RunOptions.model_fields) - set(ModelOptions.model_fields)
        return self.model_dump(mode="json", include=own, exclude_defaults=True)

    @field_validator("sample", mode="wrap")
    @classmethod
    def _is_a_count_or_a_share(cls, given: object, parse: Callable[[object], float | None]) -> float | None:
        sample = parse(given)
        if sample == 1 and str(given).strip() != "1":
            raise ValueError("it could mean one pair or all of them. Write 1 for one pair, or leave it out for all")
        if sample and sample > 1 and not sample.is_integer():
            raise ValueError("give a whole number of pairs, or a share below 1")
        return sample

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not self.rules().keys() - {"seed", "cosine"}:
            raise ValueError("Give --where, --threshold, --top-fraction, --exclude, --dedup or --sample.")
        return self


class RemoveOptions(RunOptions):
    yes: bool = Field(False, description="Remove without asking.")
    only_listed: bool = Field(False, description="Leave other rows that show the same image as a listed one.")


class ExportOptions(RunOptions):
    format: Literal["webdataset", "datacomp", "clip-retrieval", "negatives"] = Field(
        "webdataset", description="What to write."
    )
    shard_size: int = Field(10_000, ge=1, description="Most samples in a WebDataset shard.")
    seed: int = Field(0, ge=0, description="Seed of the shuffle.")
    negatives: int = Field(5, ge=1, le=200, description="Hard negatives of each kind for each pair.")
    positives: Location | None = Field(None, description="Folder of further positives, which are never negatives.")


class ReportOptions(Options):
    thumbnails: bool = Field(False, description="Show stored images from each score band. Nothing has screened them.")


class RemovalSummary(BaseModel):
    """What a takedown list matches, and whether it has been applied."""

    pairs: int
    rejects: int
    # Of those, the rows that are not listed but show the same image as one that is.
    same_image: int
    unfinished_rows: int
    examples: list[dict[str, str | None]]
    # The lines of the list that cover no row and are new to the dataset, and the first few of them.
    unmatched: int
    unmatched_examples: list[str]
    applied: bool = False

    @property
    def rows(self) -> int:
        return self.pairs + self.rejects + self.unfinished_rows


class CheckReport(BaseModel):
    ok: bool
    shards: int
    rows: int
    pairs: int
    # Each has a `file` and a `problem`.
    problems: list[dict[str, str]]
    remedies: list[str]


class ExportSummary(BaseModel):
    output: str
    format: str
    pairs: int
    files: int
    # What to give a trainer or a tool.
    pattern: str
