"""A verification batch's records, and the options of `verify`. docs/verification.md describes the files."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from pairsift.schemas.base import Accepts, Column, Conditions, Locations, Names, Options, PathLike
from pairsift.schemas.gallery_options import ListenOptions, RankingOptions
from pairsift.schemas.options import RunOptions

BATCH_VERSION = 2
MOST_QUERIES = 1_000_000
SCALE = {1: "fully yes", 2: "partly yes", 3: "mostly no", 4: "fully no"}
MEANINGS = {
    1: "all that the caption says is in the image",
    2: "the main subject is right, but a detail is wrong or missing from the image",
    3: "something matches, but the main subject or action does not",
    4: "the caption is about something else",
}
ABOUT_CHECKS = (
    "A few pairs have a known answer, and look like any other. They show that each pair is being looked at. "
    "Differing on some of them does no harm, so answer as you see it."
)
QUESTION = "Does the caption describe the image?"
LENIENT, STRICT = 2, 1  # the last answer that counts as a yes

UID_COLUMNS = ("uid", "image_uid", "caption_uid")
_PROPOSAL = pa.struct([("proposer", pa.string()), ("query", pa.string()), ("rank", pa.int32())])
ITEMS = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "item", "image", "caption", "image_id", "caption_id", "role")),
        *((name, pa.string()) for name in UID_COLUMNS),
        ("proposals", pa.list_(_PROPOSAL)),
        ("stratum", pa.int32()),
    ]
)
QUERIES = pa.schema(
    [
        ("kind", pa.string()),
        ("query", pa.string()),
        ("positives", pa.list_(pa.string())),
        ("rankings", pa.list_(pa.list_(pa.string()))),
    ]
)
ANSWERS = pa.schema([("annotator", pa.string()), ("item", pa.string()), ("answer", pa.int8()), ("source", pa.string())])


class Stratum(BaseModel):
    threshold: float
    pairs: int


class BatchRecord(BaseModel):
    version: int = BATCH_VERSION
    batch: str
    proposers: list[str]
    queries: int
    candidates: int
    tasks: int
    judgements: int
    hours: float
    where: str | None = None
    # For an audit: the score, and each band's lowest value of it, with the dataset's pairs in the band.
    by: str = "similarity"
    strata: list[Stratum] = []


def _count_or_file(given: Any) -> int | Path:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not re.fullmatch(r"[-+\d.,_ ]*", given)):
        return Path(given)
    if not (str(given).isdecimal() and 1 <= int(given) <= MOST_QUERIES):
        raise ValueError(f"give a number from 1 to {MOST_QUERIES:,}, or a file")
    return int(given)


class BatchOptions(RunOptions, RankingOptions):
    queries: Annotated[int | Path, BeforeValidator(_count_or_file), Accepts(int | PathLike, "N|FILE")] = Field(
        100,
        description="The number of captions, and of images, to sample as queries. Or a file of your own text "
        "queries, one on each line.",
    )
    where: Conditions = Field(None, description="Use only the pairs that meet an SQL condition. Several all apply.")
    top: int = Field(5, ge=1, le=100, description="The number of hits that each model proposes for a query.")
    judgements: int = Field(
        3, ge=1, le=25, description="A pair is settled once one answer leads by a majority of this many people."
    )
    known: Locations = Field([], description="Labels that you already have. Their pairs are not asked about again.")
    seed: int = Field(0, ge=0, description="The random seed of the sample and of the tasks' order.")
    audit: bool = Field(
        False, description="Sample the dataset's own pairs at all scores instead, in order to choose a threshold."
    )
    pairs: int = Field(1000, ge=18, le=1_000_000, description="The number of pairs to sample for --audit.")
    by: Column = Field("similarity", description="For --audit, the score: a column, or SQL such as -nsfw.")

    @model_validator(mode="after")
    def _audit_or_queries(self) -> Self:
        if self.audit and isinstance(self.queries, Path):
            raise ValueError("--audit samples the dataset's own pairs, so it takes no file of --queries.")
        if not self.audit and self.by != "similarity":
            raise ValueError("--by is used only with --audit.")
        return self


class LevelOptions(Options):
    strict: bool = Field(False, description="Count only 'fully yes' as positive, and not 'partly yes'.")

    @property
    def last_yes(self) -> int:
        return STRICT if self.strict else LENIENT


class AnnotationOptions(ListenOptions, LevelOptions):
    annotator: Names = Field([], description="Make a link for this annotator. The progress page can make more.")
    public_url: Annotated[str | None, Accepts(str | None, "URL")] = Field(
        None, pattern=r"^https?://[^\s?#]+$", description="The address at which annotators reach the server's proxy."
    )
    completion_code: str | None = Field(
        None,
        min_length=1,
        description="Make an open link, which takes a participant's id and ends by showing this code.",
    )
    quota: int = Field(100, ge=10, description="The number of pairs that each participant of the open link judges.")


class AnswerOptions(LevelOptions):
    aggregate: Literal["majority", "dawid-skene"] = Field(
        "majority", description="How several answers about a pair are combined into one label."
    )
    trust: Names = Field([], description="Count this annotator's answers, whatever the screening found.")
    distrust: Names = Field([], description="Set this annotator's answers aside, whatever the screening found.")
    precision: float = Field(0.9, gt=0, lt=1, description="For an audit, the share of kept pairs that must be correct.")
