"""A verification batch's records, and the options of `verify`. docs/verification.md describes the files."""

from typing import Literal

import pyarrow as pa
from pydantic import BaseModel, Field

from pairsift.schemas.base import Locations, Options
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.options import RunOptions

BATCH_VERSION = 1
TASK_SIZE = 20
SCALE = {1: "fully yes", 2: "partly yes", 3: "mostly no", 4: "fully no"}
QUESTION = "Does the caption describe the image?"
LENIENT, STRICT = 2, 1  # the last answer that counts as a yes

_PROPOSAL = pa.struct([("proposer", pa.string()), ("query", pa.string()), ("rank", pa.int32())])
ITEMS = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "item", "image", "caption", "image_id", "caption_id", "role")),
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
    image_url: str | None
    # For an audit: each band's lowest score, and the dataset's pairs in it.
    strata: list[Stratum] = []


class BatchOptions(RunOptions, RankingOptions):
    queries: int = Field(
        100, ge=1, le=1_000_000, description="The number of captions, and of images, to sample as queries."
    )
    top: int = Field(5, ge=1, le=100, description="The number of hits that each model proposes for a query.")
    judgements: int = Field(3, ge=1, le=25, description="The number of people who judge each pair.")
    known: Locations = Field([], description="Labels that you already have. Their pairs are not asked about again.")
    seed: int = Field(0, ge=0, description="The random seed of the sample and of the tasks' order.")
    image_url: str | None = Field(
        None,
        pattern=r"^https://\S+$",
        description="For Mechanical Turk, the URL at which you will host the images folder.",
    )
    audit: bool = Field(
        False, description="Sample the dataset's own pairs at all scores instead, in order to choose a threshold."
    )
    pairs: int = Field(1000, ge=18, le=1_000_000, description="The number of pairs to sample for --audit.")


class AnswerOptions(Options):
    aggregate: Literal["majority", "dawid-skene"] = Field(
        "majority", description="How several answers about a pair are combined into one label."
    )
    strict: bool = Field(False, description="Count only 'fully yes' as positive, and not 'partly yes'.")
    precision: float = Field(0.9, gt=0, lt=1, description="For an audit, the share of kept pairs that must be correct.")
