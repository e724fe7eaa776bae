"""Every option of `curate` and `download`, once: the CLI and the Python API are built from these."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pairsift.schemas.errors import PairsiftError

DEFAULT_MODEL = "hf-hub:timm/vit_base_patch32_clip_224.openai"
DEFAULT_THRESHOLD = 0.28

RECIPES: dict[str, dict[str, Any]] = {
    "laion400m": {"min_caption_chars": 5, "min_bytes": 5000, "threshold": 0.30},
    "laion5b-en": {"min_caption_chars": 5, "min_bytes": 5000, "repeats": "url", "language": "en", "threshold": 0.28},
    "datacomp-basic": {
        "min_caption_chars": 6,
        "min_words": 3,
        "language": "en",
        "min_side": 200,
        "max_aspect": 3.0,
        "threshold": None,
    },
}


# A path, or an s3:// or gs:// address, which Path would mangle.
Location = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, str) else str(value))]


Locations = Annotated[
    list[Location], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


def _all_of(conditions: object) -> object:
    if not isinstance(conditions, list | tuple):
        return conditions
    if len(conditions) > 1:  # a line break ends any SQL comment
        return " AND ".join(f"({each}\n)" if "--" in str(each) else f"({each})" for each in conditions)
    return conditions[0] if conditions else None


# On the command line, such an option may be given several times.
REPEATABLE = "repeatable"
# One SQL condition, or several that must all hold.
Conditions = Annotated[str | None, BeforeValidator(_all_of), REPEATABLE]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise PairsiftError(message) from None
            name = flag(str(problem["loc"][0]))
            if problem["type"] == "extra_forbidden":
                raise PairsiftError(f"There is no option {name}.") from None
            if problem["type"] == "missing":
                raise PairsiftError(f"Give {name}: {cls.model_fields[str(problem['loc'][0])].description}") from None
            raise PairsiftError(f"{name} {problem['input']}: {message}.") from None


class InputOptions(Options):
    url_col: str | None = Field(None, description="Column of URLs or paths. Usual names are found.")
    caption_col: str | None = Field(None, description="Column of captions, or 'none'. Usual names are found.")
    bbox_col: str = Field("face_bboxes", description="Column of boxes to blur in stored images.")
    hash_col: str = Field("sha256", description="Column of SHA-256 sums to check, or 'none'.")
    root: Location | None = Field(None, description="Folder that local paths start from and may not leave.")
    shard_size: int = Field(10_000, ge=1, le=100_000, description="Input rows in a shard.")


class FilterOptions(Options):
    recipe: Literal["laion400m", "laion5b-en", "datacomp-basic"] | None = Field(
        None, description="Set the filters as that dataset did. Other flags override it."
    )
    min_caption_chars: int = Field(0, ge=0, description="Shortest caption.")
    max_caption_chars: int = Field(100_000, ge=1, description="Longest caption.")
    min_words: int = Field(0, ge=0, description="Fewest words in a caption.")
    language: str | None = Field(
        None, pattern=r"^[A-Za-z]{2,3}(, ?[A-Za-z]{2,3})*$", description="Caption languages, such as en,de."
    )
    where: Conditions = Field(None, description="SQL condition on the list's own columns. Several all apply.")
    repeats: Literal["pair", "url", "keep"] = Field(
        "pair", description="Drop later rows with the same URL and caption, or the same URL, or keep all."
    )
    min_bytes: int = Field(0, ge=0, description="Smallest image file.")
    min_side: int = Field(0, ge=0, description="Smallest shorter side, in pixels.")
    max_aspect: float | None = Field(None, ge=1, description="Largest ratio of longer to shorter side.")
    keep_placeholders: bool = Field(False, description="Keep 'image unavailable' pictures.")

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        recipe = RECIPES.get(given.get("recipe") or "", {})
        return {name: value for name, value in recipe.items() if name != "threshold"} | given


class FetchOptions(Options):
    timeout: float = Field(20, gt=0, description="Seconds for one download: DNS, redirects and body.")
    retries: int = Field(2, ge=0, le=10, description="Further tries after a quick transient failure.")
    retry_failed: bool = Field(False, description="Fetch again the rows that failed for a transient reason.")
    keep_going: bool = Field(False, description="Do not stop when nearly every download fails.")
    connections: int | None = Field(
        None, ge=1, description="Most downloads at once, per worker. The number needed is found as the job runs."
    )
    per_host: int = Field(256, ge=1, description="Most requests at once to one host. Each host starts at four.")
    allow_private_hosts: bool = Field(False, description="Fetch from loopback and private addresses too.")
    block_domains: Path | None = Field(None, description="File of domains never to contact, one a line.")
    user_agent_token: str | None = Field(
        None, pattern=r"^[A-Za-z][\w.-]*$", description="Your crawler's name, added to the user agent."
    )
    max_bytes: int = Field(64_000_000, ge=1, description="Largest image file.")
    max_pixels: int = Field(120_000_000, ge=1, description="Largest image, in pixels.")


ResizeMode = Literal["keep_ratio", "keep_ratio_largest", "center_crop", "border", "no"]
Interpolation = Literal["area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"]


class ImageOptions(Options):
    image_size: int = Field(384, ge=1, le=8192, description="Size of stored images.")
    resize_mode: ResizeMode = Field("keep_ratio", description="How stored images are resized.")
    resize_only_if_bigger: bool = Field(True, description="Never enlarge an image.")
    upscale_interpolation: Interpolation = Field("lanczos", description="Filter for enlarging.")
    downscale_interpolation: Interpolation = Field("area", description="Filter for shrinking.")
    encode_format: Literal["jpg", "png", "webp"] = Field("jpg", description="Format of stored images.")
    encode_quality: int = Field(95, ge=0, le=100, description="Quality of stored images (PNG: level 0-9).")

    @model_validator(mode="after")
    def _check_png_level(self) -> Self:
        if self.encode_format == "png" and self.encode_quality > 9:
            raise ValueError("For PNG, give --encode-quality a compression level from 0 to 9.")
        return self


class RunOptions(Options):
    workers: int | None = Field(None, ge=1, description="Worker processes. Chosen from the cores if omitted.")
    runner: str | None = Field(
        None, description="local (in this process), dask (the default for several workers), or a Beam runner's name."
    )
    scheduler: str | None = Field(None, description="Address of your Dask scheduler. Without it, Dask runs locally.")
    beam_option: list[str] = Field([], description="A flag for another Beam runner, such as --project=NAME.")


class ModelOptions(Options):
    model: str | None = Field(
        None, description="hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder. OpenAI ViT-B/32 if omitted."
    )
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="Arithmetic of the model. fp32 is the reference."
    )


def _none_by_name(value: object) -> object:
    return None if isinstance(value, str) and value.lower() == "none" else value


class IngestOptions(RunOptions, ImageOptions, FetchOptions, FilterOptions, InputOptions):
    """What `curate` and `download` share."""

    def identity(self) -> dict[str, Any]:
        """The settings that may not change between runs on one folder."""
        names = {*FilterOptions.model_fields, *ImageOptions.model_fields} - {"recipe"}
        return self.model_dump(mode="json", include=names | {"shard_size", "bbox_col", "hash_col"})


class CurateOptions(IngestOptions, ModelOptions):
    blocklist: Location | None = Field(None, description="Takedown list: uids, URLs, domains or hashes never to keep.")
    threshold: Annotated[Annotated[float, Field(ge=-1, le=1)] | None, BeforeValidator(_none_by_name)] = Field(
        None, description="Lowest score kept, or 'none'. 0.28 for lists under the default model."
    )


class DownloadOptions(IngestOptions):
    output_format: Literal["webdataset", "files", "parquet"] = Field(
        "webdataset", description="Which of img2dataset's layouts to write."
    )
    keep_original: bool = Field(False, description="Store the bytes as served, EXIF included.")
    skip_reencode: bool = Field(False, description="Store a JPEG as served if nothing in it must change.")
    save_additional_columns: list[str] = Field([], description="Columns to store under their own names too.")
    # img2dataset's defaults, so that its users' commands give the images that they expect.
    image_size: int = Field(256, ge=1, le=8192, description="Size of stored images.")
    resize_mode: ResizeMode = Field("border", description="How stored images are resized.")
    resize_only_if_bigger: bool = Field(False, description="Never enlarge an image.")

    def identity(self) -> dict[str, Any]:
        own = set(DownloadOptions.model_fields) - set(IngestOptions.model_fields)
        return super().identity() | self.model_dump(mode="json", include=own)
