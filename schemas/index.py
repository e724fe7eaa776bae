"""The record beside an index: what it was built from, and what was measured."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, Field

Modality = Literal["images", "captions"]
MODALITIES: tuple[Modality, Modality] = ("images", "captions")
OTHER: dict[Modality, Modality] = {"images": "captions", "captions": "images"}
ID_COLUMN: dict[Modality, Literal["image_id", "caption_id"]] = {"images": "image_id", "captions": "caption_id"}
HAS_VECTOR: dict[Modality, str] = {"images": "true", "captions": "similarity IS NOT NULL"}
Hubness = Literal["nnn", "qb-norm"]
HUBNESS_METHODS: tuple[Hubness, Hubness] = ("nnn", "qb-norm")
RECALL_AT = 10


class ShardPin(BaseModel):
    shard: int
    pairs_sha256: str
    # The shard's items end at this position in the index.
    end: int


class Tuning(BaseModel):
    """How queries of one kind are searched. No probes means an exact scan."""

    probes: int = 0
    rescored: int = 0
    recall: float = 1.0
    recall_error: float = 0.0
    held_out_queries: int = 0
    # 0 if no machine had the whole index to measure it on.
    queries_per_second: float = 0.0


class IndexReport(BaseModel):
    build: str = Field(pattern=r"^[\w-]+$")
    kind: Literal["exact", "ivf", "ivf-pq"]
    items: int
    dimensions: int
    code_bytes: int
    trained_on_items: int
    recall_target: float
    memory_budget: int
    # What a search keeps in memory, and what it only maps from disk.
    index_bytes: int
    rescoring_bytes: int
    tuned_on: str
    # By the modality of the query.
    tunings: dict[Modality, Tuning]
    build_seconds: float
    weights_sha256: str
    shards: list[ShardPin]
    # Where in `shards` each part of the items begins, and the number of files that the clusters are dealt out to.
    part_starts: list[int] = [0]
    code_files: int = 1
    # For a corrected index whose bank is another dataset, that dataset's digest.
    bank: str | None = None
    # The SHA-256 and the size of each file in the build's folder.
    files: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str] = {}
    sizes: dict[str, int] = {}

    @property
    def parts(self) -> list[list[ShardPin]]:
        return [self.shards[start:stop] for start, stop in pairwise([*self.part_starts, len(self.shards)])]
