"""The options of `index`, `import`, `search` and `serve`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, model_validator

from pairsift.schemas.index import Hubness
from pairsift.schemas.options import Conditions, Location, Locations, ModelOptions, Options, RunOptions


class QueryModelOptions(ModelOptions):
    model: str | None = Field(None, description="Where the dataset's model is, if it was a local one.")


class HubnessOptions(QueryModelOptions):
    hubness: Hubness | None = Field(None, description="Penalise items that score well for any query.")
    bank: Locations = Field([], description="Dataset whose captions and images stand for the queries to come.")

    @model_validator(mode="after")
    def _bank_needs_a_method(self) -> Self:
        if self.bank and not self.hubness:
            raise ValueError("--bank goes with --hubness nnn or qb-norm.")
        return self


class RankingOptions(HubnessOptions):
    rerank: Location | None = Field(None, description="siglip, blip, blip:NAME, an open_clip model, or an adapter.")
    depth: int = Field(32, ge=1, le=1000, description="How many of the best hits to rerank.")
    blend: float = Field(1, gt=0, le=1, description="The reranker's share of a score. The rest is the first ranking's.")

    def for_gallery(self) -> dict[str, Any]:
        return self.model_dump(include=set(RankingOptions.model_fields))


class IndexOptions(RunOptions, HubnessOptions):
    recall: float = Field(0.95, gt=0, le=1, description="Share of the true ten nearest to find.")
    memory: ByteSize = Field("4GB", validate_default=True, description="Memory for each index.")
    only: Literal["images", "captions"] | None = Field(None, description="Build one index, not both.")
    queries: Path | None = Field(None, description="Text queries to tune the image index on, one a line.")
    rebuild: bool = Field(False, description="Train anew, even if the index could be extended.")


class ImportOptions(RunOptions, ModelOptions):
    model: str = Field(description="The model that made the embeddings, such as ViT-B-32/openai.")
    shard_size: int = Field(10_000, ge=1, le=100_000, description="Input rows in a shard.")


class SearchOptions(RankingOptions):
    image: Path | None = Field(None, description="Search with this image file.")
    queries: Path | None = Field(None, description="File of queries: a text, or an image's path, on each line.")
    among: Literal["images", "captions"] = Field("images", description="What to find.")
    where: Conditions = Field(None, description="SQL condition on the dataset's columns. Several all apply.")
    exact: bool = Field(False, description="Scan every vector and ignore the index.")


class ListenOptions(Options):
    host: str = Field("127.0.0.1", description="Address to listen on. Any other than loopback needs the token.")
    port: int = Field(8765, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")


class ServeOptions(ListenOptions, RankingOptions):
    allow_private_hosts: bool = Field(False, description="Let image_url name loopback and private addresses.")
