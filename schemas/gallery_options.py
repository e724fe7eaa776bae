"""The options of `index`, `import`, `search` and `serve`."""

from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, model_validator

from pairsift.schemas.base import Accepts, Conditions, FilePath, Location, Locations, Options
from pairsift.schemas.index import Hubness
from pairsift.schemas.options import ModelOptions, RunOptions


class QueryModelOptions(ModelOptions):
    model: str | None = Field(
        None, description="The path of the dataset's model. Needed only if that was a local file or folder."
    )


class HubnessOptions(QueryModelOptions):
    subject = "Ranking"
    hubness: Hubness | None = Field(
        None, description="Lower the scores of hubs, the items that match almost any query."
    )
    bank: Locations = Field(
        [], description="A dataset whose captions and images are typical queries, from which --hubness learns."
    )

    @model_validator(mode="after")
    def _bank_needs_a_method(self) -> Self:
        if self.bank and not self.hubness:
            raise ValueError("--bank is used only with --hubness, which may be nnn or qb-norm.")
        return self


class RankingOptions(HubnessOptions):
    subject = "Ranking"
    rerank: Location | None = Field(
        None,
        description="Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from "
        "`adapt`.",
    )
    depth: int = Field(32, ge=1, le=1000, description="The number of best hits to rerank.")
    blend: float = Field(
        1, gt=0, le=1, description="The reranker's weight in the final score. The first ranking's score gets the rest."
    )

    def for_gallery(self) -> dict[str, Any]:
        return self.model_dump(include=set(RankingOptions.model_fields))


class IndexOptions(RunOptions, HubnessOptions):
    recall: float = Field(
        0.95, gt=0, le=1, description="The share of a query's true ten nearest neighbours that a search must find."
    )
    memory: Annotated[ByteSize, Accepts(int | str, "SIZE")] = Field(
        "4GB", validate_default=True, description="The memory that each index may use."
    )
    only: Literal["images", "captions"] | None = Field(
        None, description="Build only the index of the images, or of the captions."
    )
    queries: FilePath | None = Field(
        None, description="A file of typical text queries, one on each line, to tune the image index on."
    )
    rebuild: bool = Field(False, description="Train the index again, even if it could be extended.")


class ImportOptions(RunOptions, ModelOptions):
    model: str = Field(description="The model that made the embeddings, such as ViT-B-32/openai.")
    shard_size: int = Field(10_000, ge=1, le=100_000, description="The number of input rows in each shard.")


class SearchOptions(RankingOptions):
    image: FilePath | None = Field(None, description="Search with this image file instead of a text.")
    queries: FilePath | None = Field(
        None, description="Run many searches: a file with a text or an image's path on each line."
    )
    among: Literal["images", "captions"] = Field("images", description="Whether to find images or captions.")
    where: Conditions = Field(
        None, description="Search only pairs that meet an SQL condition, such as 'width > 200'. Several all apply."
    )
    exact: bool = Field(False, description="Compare the query with every embedding instead of using the index.")


class ListenOptions(Options):
    host: str = Field(
        "127.0.0.1",
        description="The address to listen on. Except on loopback, visitors need the token that is printed.",
    )
    port: int = Field(8765, ge=0, le=65535, description="The port to listen on. 0 picks a free one.")


class ServeOptions(ListenOptions, RankingOptions):
    allow_private_hosts: bool = Field(
        False, description="Let a request's image_url point to a loopback or private address."
    )
