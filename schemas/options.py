"""Every option of `curate` and `download`, once: the CLI and the Python API are built from these."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pairsift.schemas.base import Accepts, Column, Conditions, FilePath, Location, Options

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


class InputOptions(Options):
    subject = "Reading the input"
    url_col: Column | None = Field(
        None, description="The column of image URLs or paths. Usual names, such as url and path, are recognised."
    )
    caption_col: Column | None = Field(
        None, description="The column of captions, or 'none'. Usual names, such as caption and text, are recognised."
    )
    bbox_col: Column | None = Field(
        None, description="The column of face boxes to blur, or 'none'. By default, face_bboxes if there is one."
    )
    hash_col: Column | None = Field(
        None, description="The column of SHA-256 sums to check, or 'none'. By default, sha256 if there is one."
    )
    root: Location | None = Field(
        None, description="The folder that a list's local paths are relative to. Paths outside it are rejected."
    )
    shard_size: int = Field(10_000, ge=1, le=100_000, description="The number of input rows in each shard.")
    prune: bool = Field(False, description="Drop the photos that have gone from an input folder since an earlier run.")
    exif: bool = Field(
        False, description="For a photo folder, add the columns date_taken and camera. The location is never read."
    )

    def optional_columns(self) -> dict[str, str]:
        return {"bbox_col": self.bbox_col or "face_bboxes", "hash_col": self.hash_col or "sha256"}


class CaptionOptions(Options):
    """The filters that need no image."""

    subject = "Filters"
    recipe: Literal["laion400m", "laion5b-en", "datacomp-basic"] | None = Field(
        None, description="Use the filters of a published dataset. Any other option overrides the recipe."
    )
    min_caption_chars: int = Field(0, ge=0, description="Reject captions with fewer characters.")
    max_caption_chars: int = Field(100_000, ge=1, description="Reject captions with more characters.")
    min_words: int = Field(0, ge=0, description="Reject captions with fewer words.")
    language: Annotated[str | None, Accepts(str | None, "CODES")] = Field(
        None,
        pattern=r"^[A-Za-z]{2,3}(, ?[A-Za-z]{2,3})*$",
        description="Keep only captions in these languages, such as en,de.",
    )
    where: Conditions = Field(
        None, description="Keep only rows that meet an SQL condition on the list's columns. Several all apply."
    )
    repeats: Literal["pair", "url", "keep"] = Field(
        "pair", description="Reject a row that repeats an earlier URL and caption (pair), or an earlier URL (url)."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        recipe = RECIPES.get(given.get("recipe") or "", {})
        return {
            name: value for name, value in recipe.items() if name in cls.model_fields and name != "threshold"
        } | given


class FilterOptions(CaptionOptions):
    subject = "Filters"
    min_bytes: int = Field(0, ge=0, description="Reject image files with fewer bytes.")
    min_side: int = Field(0, ge=0, description="Reject images whose shorter side has fewer pixels.")
    max_aspect: float | None = Field(
        None, ge=1, description="Reject images whose longer side is over this many times their shorter side."
    )
    keep_placeholders: bool = Field(False, description="Keep 'image unavailable' pictures, which are usually rejected.")


class FetchOptions(Options):
    subject = "Downloading"
    timeout: float = Field(20, gt=0, description="The seconds allowed for a download, with its DNS and redirects.")
    retries: int = Field(2, ge=0, le=10, description="How often to retry a transient failure other than a time-out.")
    retry_failed: bool = Field(False, description="Download again the rows that had a transient failure last time.")
    keep_going: bool = Field(False, description="Do not stop the run when nearly every download fails.")
    connections: int | None = Field(
        None, ge=1, description="A cap on each worker's concurrent downloads. Below it, the number adapts by itself."
    )
    per_host: int = Field(
        256, ge=1, description="A cap on concurrent requests to one host. Each host starts at four, and adapts."
    )
    allow_private_hosts: bool = Field(False, description="Also download from loopback and private addresses.")
    block_domains: FilePath | None = Field(None, description="A file of domains never to contact, one on each line.")
    user_agent_token: Annotated[str | None, Accepts(str | None, "NAME")] = Field(
        None, pattern=r"^[A-Za-z][\w.-]*$", description="Your crawler's name, which is added to the user agent."
    )
    max_bytes: int = Field(64_000_000, ge=1, description="Reject image files with more bytes.")
    max_pixels: int = Field(120_000_000, ge=1, description="Reject images with more pixels, without decoding them.")


Interpolation = Literal["area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"]
_ImageSize = Annotated[int, Field(ge=1, le=8192, description="The size of stored images, in pixels.")]
_ResizeMode = Annotated[
    Literal["keep_ratio", "keep_ratio_largest", "center_crop", "border", "no"],
    Field(description="Resize by the shorter side, by the longer, to a cropped square, to a padded one, or not."),
]
_OnlyIfBigger = Annotated[bool, Field(description="Leave small images at their size rather than enlarge them.")]


class ImageOptions(Options):
    subject = "Stored images"
    image_size: _ImageSize = 384
    resize_mode: _ResizeMode = "keep_ratio"
    resize_only_if_bigger: _OnlyIfBigger = True
    upscale_interpolation: Interpolation = Field("lanczos", description="The OpenCV filter for enlarging.")
    downscale_interpolation: Interpolation = Field("area", description="The OpenCV filter for shrinking.")
    encode_format: Literal["jpg", "png", "webp"] = Field("jpg", description="The format of stored images.")
    encode_quality: int = Field(
        95, ge=0, le=100, description="The quality of stored images. For PNG, the compression level from 0 to 9."
    )

    @model_validator(mode="after")
    def _check_png_level(self) -> Self:
        if self.encode_format == "png" and self.encode_quality > 9:
            raise ValueError("For PNG, set --encode-quality to a compression level from 0 to 9.")
        return self


class RunOptions(Options):
    subject = "Workers"
    workers: int | None = Field(
        None, ge=1, description="The number of worker processes. By default it follows the cores and GPUs."
    )
    runner: Annotated[str | None, Accepts(str | None, "NAME")] = Field(
        None, description="Where to run: local (this process), dask (the default for several workers) or a Beam runner."
    )
    scheduler: Annotated[str | None, Accepts(str | None, "ADDRESS")] = Field(
        None, description="The address of your Dask scheduler. Without it, Dask runs on this machine."
    )
    beam_option: list[str] = Field([], description="A flag to pass to another Beam runner, such as --project=NAME.")


MODEL_NAMES = "hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder"


class ModelOptions(Options):
    subject = "Model"
    model: str | None = Field(None, description=f"An open_clip model: {MODEL_NAMES}. By default, OpenAI's ViT-B/32.")
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N. auto uses a GPU if there is one."
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="The model's floating-point type. auto picks the fastest, and fp32 is the reference."
    )


def _none_by_name(value: object) -> object:
    return None if isinstance(value, str) and value.lower() == "none" else value


class IngestOptions(RunOptions, ImageOptions, FetchOptions, FilterOptions, InputOptions):
    """What `curate` and `download` share."""

    def identity(self) -> dict[str, Any]:
        """The settings that may not change between runs on one folder."""
        names = {*FilterOptions.model_fields, *ImageOptions.model_fields} - {"recipe"}
        return self.model_dump(mode="json", include=names | {"shard_size"}) | self.optional_columns()


class CurateOptions(IngestOptions, ModelOptions):
    threshold: Annotated[
        Annotated[float, Field(ge=-1, le=1)] | Literal["auto"] | None, BeforeValidator(_none_by_name)
    ] = Field(
        "auto",
        description="The lowest CLIP score to keep, or 'none' to keep all. auto is the dataset's own when resuming, "
        f"none for photo folders and inputs without captions, and otherwise the recipe's or {DEFAULT_THRESHOLD}.",
    )
    blocklist: Location | None = Field(
        None, description="A takedown list of uids, URLs, domains or hashes that must never be kept."
    )


class DownloadOptions(IngestOptions):
    output_format: Literal["webdataset", "files", "parquet"] = Field(
        "webdataset", description="Which of img2dataset's layouts to write."
    )
    keep_original: bool = Field(False, description="Store each image's bytes as they were served, EXIF included.")
    skip_reencode: bool = Field(
        False, description="Store a JPEG as served if it needs no resizing and has no metadata."
    )
    save_additional_columns: Annotated[list[str], Accepts(list[str], "COLUMN")] = Field(
        [], description="Input columns to store under their own names, rather than as source_NAME."
    )
    # img2dataset's defaults, so that its users' commands give the images that they expect.
    image_size: _ImageSize = 256
    resize_mode: _ResizeMode = "border"
    resize_only_if_bigger: _OnlyIfBigger = False

    def identity(self) -> dict[str, Any]:
        own = set(DownloadOptions.model_fields) - set(IngestOptions.model_fields)
        return super().identity() | self.model_dump(mode="json", include=own)
