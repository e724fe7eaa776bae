# Written by `make stubs` from the API's docstrings and the options models. Do not edit.
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Literal

from pyarrow import Table

from pairsift.api.recipes import RecipeStep
from pairsift.dataset import Dataset
from pairsift.gallery import Gallery as _Gallery
from pairsift.schemas.columns import ColumnSummary
from pairsift.schemas.crawl import ExtractSummary
from pairsift.schemas.dataset_options import CheckReport, ExportSummary, RemovalSummary, ReportPaths, SelectionPreview
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import AdapterRecord, Comparison, EvalResult, SugarCrepeComparison, SugarCrepeResult
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import IndexReport
from pairsift.schemas.inputs import TableInput
from pairsift.schemas.signals import Signal
from pairsift.schemas.summary import Summary
from pairsift.schemas.verification import BatchRecord
from pairsift.schemas.verification_rows import ImportReport

__all__ = [
    "Dataset",
    "Gallery",
    "Hit",
    "PairsiftError",
    "Signal",
    "Summary",
    "adapt",
    "check",
    "curate",
    "demo",
    "download",
    "embed",
    "eval",
    "export",
    "extract",
    "import_embeddings",
    "index",
    "join",
    "merge",
    "remove",
    "report",
    "run",
    "score",
    "search",
    "select",
    "serve",
    "split",
    "sql",
    "verify_export",
    "verify_import",
    "verify_serve",
]

class Gallery(_Gallery):
    """A dataset that is open for search, with its model and index loaded once.

    It follows the folder: rows and indices that are added or removed later show in the next search.

    Example:
        >>> gallery = pairsift.Gallery("gallery")
        >>> hits = gallery.search("a dog on a beach", k=5)
    """
    def __init__(
        self,
        dataset: str | PathLike[str],
        *,
        model: str | None = None,
        device: str = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        hubness: Literal["nnn", "qb-norm"] | None = None,
        bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
        rerank: str | PathLike[str] | None = None,
        depth: int = 32,
        blend: float = 1,
    ) -> None:
        """Open a dataset for search.

        Args:
            dataset: The dataset's folder.
            model: The path of the dataset's model. Needed only if that was a local file or folder.
            device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
            precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
            hubness: Lower the scores of hubs, the items that match almost any query.
            bank: A dataset whose captions and images are typical queries, from which hubness learns.
            rerank: Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from
                `adapt`.
            depth: The number of best hits to rerank.
            blend: The reranker's weight in the final score. The first ranking's score gets the rest.

        Example:
            >>> gallery = pairsift.Gallery("gallery", hubness="nnn")
        """

def adapt(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    loss: Literal["softmax", "hinge", "hardest"] = "softmax",
    pooling: Literal["sum-max", "mean-max", "attention"] | None = None,
    epochs: int = 10,
    seed: int = 0,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
) -> AdapterRecord:
    """Train a small reranker on a dataset's pairs. The CLIP model itself stays frozen.

    Args:
        dataset: A dataset with at least 100 captioned images.
        output: A new folder for the adapter. Pass it as `rerank` when you search or evaluate.
        loss: The training loss: softmax, the hinge summed over negatives, or the hardest one's hinge.
        pooling: Train a scorer that matches words to image patches, and pools the matches this way. By default,
            linear heads on the embeddings are trained.
        epochs: The largest number of passes over the captions. Training may stop early.
        seed: The random seed of the held-out split and the batches.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.

    Returns:
        The mean reciprocal rank on held-out images, `before` and `after`.

    Raises:
        PairsiftError: If the adapter gives no significant gain. It is then not saved.

    Example:
        >>> pairsift.adapt("train", "adapter")
        >>> pairsift.eval("test", rerank="adapter")
    """

def check(dataset: str | PathLike[str]) -> CheckReport:
    """Verify a dataset's checksums, that each input row is in it once, and that its tables, images and index agree.

    Args:
        dataset: The dataset's folder.

    Returns:
        Whether it is `ok`, and otherwise its `problems` and their `remedies`.

    Example:
        >>> assert pairsift.check("dataset").ok
    """

def curate(
    inputs: str | PathLike[str] | TableInput | Sequence[str | PathLike[str] | TableInput],
    output: str | PathLike[str],
    *,
    threshold: float | Literal["auto"] | None = "auto",
    blocklist: str | PathLike[str] | None = None,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    url_col: str | None = None,
    caption_col: str | None = None,
    bbox_col: str | None = None,
    hash_col: str | None = None,
    root: str | PathLike[str] | None = None,
    shard_size: int = 10000,
    prune: bool = False,
    exif: bool = False,
    recipe: Literal["laion400m", "laion5b-en", "datacomp-basic"] | None = None,
    min_caption_chars: int = 0,
    max_caption_chars: int = 100000,
    min_words: int = 0,
    language: str | None = None,
    where: str | Sequence[str] | None = None,
    repeats: Literal["pair", "url", "keep"] = "pair",
    min_bytes: int = 0,
    min_side: int = 0,
    max_aspect: float | None = None,
    keep_placeholders: bool = False,
    timeout: float = 20,
    retries: int = 2,
    retry_failed: bool = False,
    keep_going: bool = False,
    connections: int | None = None,
    per_host: int = 256,
    allow_private_hosts: bool = False,
    block_domains: str | PathLike[str] | None = None,
    user_agent_token: str | None = None,
    max_bytes: int = 64000000,
    max_pixels: int = 120000000,
    image_size: int = 384,
    resize_mode: Literal["keep_ratio", "keep_ratio_largest", "center_crop", "border", "no"] = "keep_ratio",
    resize_only_if_bigger: bool = True,
    upscale_interpolation: Literal[
        "area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"
    ] = "lanczos",
    downscale_interpolation: Literal[
        "area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"
    ] = "area",
    encode_format: Literal["jpg", "png", "webp"] = "jpg",
    encode_quality: int = 95,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> Summary:
    """Download image-text pairs, score them with CLIP, filter them and write a dataset.

    Calling it again with the same output resumes, appends any new inputs, and follows the changes in input folders.

    Args:
        inputs: One or more lists of URLs or paths, folders of images, tars, zips or globs. A pandas or
            Polars DataFrame, an Arrow table or a DuckDB relation is a list too.
        output: The dataset's folder, on this machine or at an s3:// or gs:// address.
        threshold: The lowest CLIP score to keep, or 'none' to keep all. auto is the dataset's own when
            resuming, none for photo folders and inputs without captions, and otherwise the recipe's or 0.28.
        blocklist: A takedown list of uids, URLs, domains or hashes that must never be kept.
        model: An open_clip model: hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder. By default, OpenAI's
            ViT-B/32.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        url_col: The column of image URLs or paths. Usual names, such as url and path, are recognised.
        caption_col: The column of captions, or 'none'. Usual names, such as caption and text, are recognised.
        bbox_col: The column of face boxes to blur, or 'none'. By default, face_bboxes if there is one.
        hash_col: The column of SHA-256 sums to check, or 'none'. By default, sha256 if there is one.
        root: The folder that a list's local paths are relative to. Paths outside it are rejected.
        shard_size: The number of input rows in each shard.
        prune: Drop the photos that have gone from an input folder since an earlier run.
        exif: For a photo folder, add the columns date_taken and camera. The location is never read.
        recipe: Use the filters of a published dataset. Any other option overrides the recipe.
        min_caption_chars: Reject captions with fewer characters.
        max_caption_chars: Reject captions with more characters.
        min_words: Reject captions with fewer words.
        language: Keep only captions in these languages, such as en,de.
        where: Keep only rows that meet an SQL condition on the list's columns. Several all apply.
        repeats: Reject a row that repeats an earlier URL and caption (pair), or an earlier URL (url).
        min_bytes: Reject image files with fewer bytes.
        min_side: Reject images whose shorter side has fewer pixels.
        max_aspect: Reject images whose longer side is over this many times their shorter side.
        keep_placeholders: Keep 'image unavailable' pictures, which are usually rejected.
        timeout: The seconds allowed for a download, with its DNS and redirects.
        retries: How often to retry a transient failure other than a time-out.
        retry_failed: Download again the rows that had a transient failure last time.
        keep_going: Do not stop the run when nearly every download fails.
        connections: A cap on each worker's concurrent downloads. Below it, the number adapts by itself.
        per_host: A cap on concurrent requests to one host. Each host starts at four, and adapts.
        allow_private_hosts: Also download from loopback and private addresses.
        block_domains: A file of domains never to contact, one on each line.
        user_agent_token: Your crawler's name, which is added to the user agent.
        max_bytes: Reject image files with more bytes.
        max_pixels: Reject images with more pixels, without decoding them.
        image_size: The size of stored images, in pixels.
        resize_mode: Resize by the shorter side, by the longer, to a cropped square, to a padded one, or not.
        resize_only_if_bigger: Leave small images at their size rather than enlarge them.
        upscale_interpolation: The OpenCV filter for enlarging.
        downscale_interpolation: The OpenCV filter for shrinking.
        encode_format: The format of stored images.
        encode_quality: The quality of stored images. For PNG, the compression level from 0 to 9.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> summary = pairsift.curate("pairs.parquet", "dataset", threshold=0.3)
        >>> print(summary.kept, summary.rejects)
    """

def demo(output: str | PathLike[str] = "pairsift-demo") -> Summary:
    """Curate a few public-domain photos, which are served from this machine.

    Args:
        output: The folder to work in. The dataset is written to its subfolder `dataset`.

    Returns:
        The summary of the `curate` run.

    Example:
        >>> pairsift.search(pairsift.demo().output, "a hot drink", k=1)
    """

def download(
    inputs: str | PathLike[str] | TableInput | Sequence[str | PathLike[str] | TableInput] = (),
    output: str | PathLike[str] | None = None,
    *,
    output_format: Literal["webdataset", "files", "parquet"] = "webdataset",
    keep_original: bool = False,
    skip_reencode: bool = False,
    save_additional_columns: list[str] = [],
    url_col: str | None = None,
    caption_col: str | None = None,
    bbox_col: str | None = None,
    hash_col: str | None = None,
    root: str | PathLike[str] | None = None,
    shard_size: int = 10000,
    prune: bool = False,
    exif: bool = False,
    recipe: Literal["laion400m", "laion5b-en", "datacomp-basic"] | None = None,
    min_caption_chars: int = 0,
    max_caption_chars: int = 100000,
    min_words: int = 0,
    language: str | None = None,
    where: str | Sequence[str] | None = None,
    repeats: Literal["pair", "url", "keep"] = "pair",
    min_bytes: int = 0,
    min_side: int = 0,
    max_aspect: float | None = None,
    keep_placeholders: bool = False,
    timeout: float = 20,
    retries: int = 2,
    retry_failed: bool = False,
    keep_going: bool = False,
    connections: int | None = None,
    per_host: int = 256,
    allow_private_hosts: bool = False,
    block_domains: str | PathLike[str] | None = None,
    user_agent_token: str | None = None,
    max_bytes: int = 64000000,
    max_pixels: int = 120000000,
    image_size: int = 256,
    resize_mode: Literal["keep_ratio", "keep_ratio_largest", "center_crop", "border", "no"] = "border",
    resize_only_if_bigger: bool = False,
    upscale_interpolation: Literal[
        "area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"
    ] = "lanczos",
    downscale_interpolation: Literal[
        "area", "bicubic", "bilinear", "cubic", "lanczos", "lanczos4", "linear", "nearest"
    ] = "area",
    encode_format: Literal["jpg", "png", "webp"] = "jpg",
    encode_quality: int = 95,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
    **aliases: object,
) -> Summary:
    """Download and resize images into img2dataset's layout, without scoring them.

    Calling it again with the same output resumes. The arguments of `img2dataset.download`, such as `url_list` and
    `output_folder`, are accepted as aliases.

    Args:
        inputs: One or more lists of URLs or paths, folders of images, tars, zips or globs. A pandas or
            Polars DataFrame, an Arrow table or a DuckDB relation is a list too.
        output: The folder to write.
        output_format: Which of img2dataset's layouts to write.
        keep_original: Store each image's bytes as they were served, EXIF included.
        skip_reencode: Store a JPEG as served if it needs no resizing and has no metadata.
        save_additional_columns: Input columns to store under their own names, rather than as source_NAME.
        url_col: The column of image URLs or paths. Usual names, such as url and path, are recognised.
        caption_col: The column of captions, or 'none'. Usual names, such as caption and text, are recognised.
        bbox_col: The column of face boxes to blur, or 'none'. By default, face_bboxes if there is one.
        hash_col: The column of SHA-256 sums to check, or 'none'. By default, sha256 if there is one.
        root: The folder that a list's local paths are relative to. Paths outside it are rejected.
        shard_size: The number of input rows in each shard.
        prune: Drop the photos that have gone from an input folder since an earlier run.
        exif: For a photo folder, add the columns date_taken and camera. The location is never read.
        recipe: Use the filters of a published dataset. Any other option overrides the recipe.
        min_caption_chars: Reject captions with fewer characters.
        max_caption_chars: Reject captions with more characters.
        min_words: Reject captions with fewer words.
        language: Keep only captions in these languages, such as en,de.
        where: Keep only rows that meet an SQL condition on the list's columns. Several all apply.
        repeats: Reject a row that repeats an earlier URL and caption (pair), or an earlier URL (url).
        min_bytes: Reject image files with fewer bytes.
        min_side: Reject images whose shorter side has fewer pixels.
        max_aspect: Reject images whose longer side is over this many times their shorter side.
        keep_placeholders: Keep 'image unavailable' pictures, which are usually rejected.
        timeout: The seconds allowed for a download, with its DNS and redirects.
        retries: How often to retry a transient failure other than a time-out.
        retry_failed: Download again the rows that had a transient failure last time.
        keep_going: Do not stop the run when nearly every download fails.
        connections: A cap on each worker's concurrent downloads. Below it, the number adapts by itself.
        per_host: A cap on concurrent requests to one host. Each host starts at four, and adapts.
        allow_private_hosts: Also download from loopback and private addresses.
        block_domains: A file of domains never to contact, one on each line.
        user_agent_token: Your crawler's name, which is added to the user agent.
        max_bytes: Reject image files with more bytes.
        max_pixels: Reject images with more pixels, without decoding them.
        image_size: The size of stored images, in pixels.
        resize_mode: Resize by the shorter side, by the longer, to a cropped square, to a padded one, or not.
        resize_only_if_bigger: Leave small images at their size rather than enlarge them.
        upscale_interpolation: The OpenCV filter for enlarging.
        downscale_interpolation: The OpenCV filter for shrinking.
        encode_format: The format of stored images.
        encode_quality: The quality of stored images. For PNG, the compression level from 0 to 9.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of images stored, and the number of rejects for each reason.

    Example:
        >>> pairsift.download("urls.txt", "images", image_size=512, output_format="files")
    """

def embed(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    model: str,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> Summary:
    """Embed a dataset's stored images and captions again with another model. The ids stay the same.

    Args:
        dataset: A dataset that has stored images. It is not changed.
        output: The new dataset's folder.
        model: The new open_clip model: hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs, and the number of rejects for each reason.

    Example:
        >>> pairsift.embed("dataset", "dataset-siglip", model="hf-hub:timm/ViT-B-16-SigLIP")
    """

def eval(
    datasets: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    positives: str | PathLike[str] | None = None,
    prompt: str | None = None,
    sugarcrepe: str | PathLike[str] | None = None,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    hubness: Literal["nnn", "qb-norm"] | None = None,
    bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    rerank: str | PathLike[str] | None = None,
    depth: int = 32,
    blend: float = 1,
) -> EvalResult | Comparison | SugarCrepeResult | SugarCrepeComparison:
    """Measure text-to-image and image-to-text retrieval on a dataset's pairs.

    Args:
        datasets: One dataset, or several with the same pairs embedded by different models.
        positives: More labels: ECCV Caption's folder, the output of `verify import`, or a table of pairs.
        prompt: Text to put before each caption, or around it, as in 'a photo of {}'.
        sugarcrepe: Measure accuracy on SugarCrepe instead of retrieval: its data folder, or one of its files.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        hubness: Lower the scores of hubs, the items that match almost any query.
        bank: A dataset whose captions and images are typical queries, from which hubness learns.
        rerank: Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from
            `adapt`.
        depth: The number of best hits to rerank.
        blend: The reranker's weight in the final score. The first ranking's score gets the rest.

    Returns:
        For one dataset, a dict with the metrics under `t2i` and `i2t`, and their `rsum`. For several, a dict with
        each one's result under `datasets`, and the agreement between the metrics under `kendall_tau`. With
        `sugarcrepe`, a result has the accuracy for each kind under that name, and their `mean`.

    Example:
        >>> print(pairsift.eval("dataset")["t2i"]["r@1"])
    """

def export(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    format: Literal["webdataset", "parquet", "datacomp", "clip-retrieval", "negatives"] = "webdataset",
    where: str | Sequence[str] | None = None,
    caption: str | None = None,
    shard_size: int = 10000,
    seed: int = 0,
    negatives: int = 5,
    positives: str | PathLike[str] | None = None,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> ExportSummary:
    """Write a dataset's pairs in another tool's format. The default is shuffled WebDataset tars for training.

    Args:
        dataset: The dataset's folder.
        output: The folder to write.
        format: Training tars, Parquet with images, a DataComp subset, clip-retrieval's files or hard negatives.
        where: Export only pairs that meet an SQL condition, such as 'width > 200'. Several all apply.
        caption: A column or SQL expression to export as the caption. Where it is null, the original stays.
        shard_size: The largest number of samples in a tar or a Parquet file.
        seed: The random seed of the shuffle.
        negatives: The number of hard negative captions, and of images, for each pair.
        positives: Labels with further true pairs, which are then never used as negatives.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        What was written. Its `pattern` is what open_clip takes as `--train-data`.

    Example:
        >>> print(pairsift.export("dataset", "shards", shard_size=1000).pattern)
    """

def extract(
    inputs: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    root: str | PathLike[str] | None = None,
    recipe: Literal["laion400m", "laion5b-en", "datacomp-basic"] | None = None,
    min_caption_chars: int = 0,
    max_caption_chars: int = 100000,
    min_words: int = 0,
    language: str | None = None,
    where: str | Sequence[str] | None = None,
    repeats: Literal["pair", "url", "keep"] = "pair",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> ExtractSummary:
    """Find the images with captions in a crawl's pages, and write each pair once, in lists that `curate` reads.

    Calling it again with the same output resumes, and adds the pairs of any new crawl files as further lists.

    Args:
        inputs: WAT or WARC files, folders or globs of them, or a crawl's `wat.paths.gz`. Each can be on this
            machine, or at an s3://, gs:// or https:// address.
        output: The folder for the lists.
        root: The folder or address that the paths in a wat.paths.gz start from, such as s3://commoncrawl.
        recipe: Use the filters of a published dataset. Any other option overrides the recipe.
        min_caption_chars: Reject captions with fewer characters.
        max_caption_chars: Reject captions with more characters.
        min_words: Reject captions with fewer words.
        language: Keep only captions in these languages, such as en,de.
        where: Keep only rows that meet an SQL condition on the list's columns. Several all apply.
        repeats: Reject a row that repeats an earlier URL and caption (pair), or an earlier URL (url).
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs kept, the number of rejects for each reason, and the number of damaged records.

    Example:
        >>> pairsift.extract("crawl/*.warc.wat.gz", "lists", min_words=3)
        >>> pairsift.curate("lists", "pool")
    """

def import_embeddings(
    inputs: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    shard_size: int = 10000,
    model: str,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> Summary:
    """Make a dataset from embeddings that you already have. It can be searched, but has no stored images.

    Args:
        inputs: One or more of clip-retrieval's output folders, or DataComp's `.npz` files.
        output: The dataset's folder.
        shard_size: The number of input rows in each shard.
        model: The model that made the embeddings, such as ViT-B-32/openai.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> pairsift.import_embeddings("embeddings/", "gallery", model="ViT-B-32/openai")
    """

def index(
    dataset: str | PathLike[str],
    *,
    recall: float = 0.95,
    memory: int | str = "4GB",
    only: Literal["images", "captions"] | None = None,
    queries: str | PathLike[str] | None = None,
    rebuild: bool = False,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    hubness: Literal["nnn", "qb-norm"] | None = None,
    bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> dict[Literal["images", "captions"], IndexReport]:
    """Build or extend the nearest-neighbour indices that keep the search of a large dataset fast.

    Args:
        dataset: The dataset's folder. The indices are stored inside it.
        recall: The share of a query's true ten nearest neighbours that a search must find.
        memory: The memory that each index may use.
        only: Build only the index of the images, or of the captions.
        queries: A file of typical text queries, one on each line, to tune the image index on.
        rebuild: Train the index again, even if it could be extended.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        hubness: Lower the scores of hubs, the items that match almost any query.
        bank: A dataset whose captions and images are typical queries, from which hubness learns.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        For `images` and for `captions`, the index's size and its measured recall and speed.

    Example:
        >>> print(pairsift.index("gallery", recall=0.99)["images"].index_bytes)
    """

def join(
    dataset: str | PathLike[str],
    table: str | PathLike[str] | TableInput,
    *,
    replace: bool = False,
    on: str | None = None,
    prefix: str = "",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> ColumnSummary:
    """Add the columns of a table to the pairs that its rows match. Other pairs get nulls.

    Args:
        dataset: The dataset's folder. Its images, embeddings and indices are not rewritten.
        table: A file, a pandas or Polars DataFrame, an Arrow table or a DuckDB relation.
        replace: Replace a column of the same name that was made in another way.
        on: The column to match rows by. By default, the table's uid, key, image_id, url or path.
        prefix: Text to put before the name of each added column.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The columns that were added, and under `keys` the unmatched and repeated keys.

    Example:
        >>> print(pairsift.join("dataset", "new_captions.parquet", on="uid").keys.unmatched_keys)
    """

def merge(
    datasets: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> Summary:
    """Write the rows of several datasets as one, with nothing embedded again. A pair that several have is kept once.

    Args:
        datasets: Datasets that were embedded by the same model. They are not changed.
        output: The new dataset's folder.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> pairsift.merge(["crawl-1", "crawl-2"], "pool")
    """

def open(
    dataset: str | PathLike[str],
    *,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
) -> Dataset:
    """Open a dataset in order to scan its rows, query it and read its images.

    The model is loaded only if a condition or a query calls `score`.

    Args:
        dataset: A dataset's folder, as made by `curate`, `import_embeddings` or a command such as `select`.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.

    Example:
        >>> dataset = pairsift.open("dataset")
        >>> table = dataset.to_table(["key", "caption"], where="similarity > 0.3")
        >>> dataset.image(table["key"][0].as_py()).save("first.png")
    """

def remove(
    dataset: str | PathLike[str],
    takedowns: str | PathLike[str],
    confirm: Callable[[RemovalSummary], bool] | None = None,
    *,
    yes: bool = False,
    only_listed: bool = False,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> RemovalSummary:
    """Find the rows that a takedown list matches and, if you agree, remove them for good.

    Without `yes=True` or `confirm`, nothing is changed.

    Args:
        dataset: The dataset to remove rows from.
        takedowns: A file of uids, URLs, domains or hashes.
        confirm: Is given what the list matches, and returns whether to remove that.
        yes: Remove the rows without asking first.
        only_listed: Keep other rows that have the same image as a listed row.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        What the list matches, and whether it was `applied`.

    Example:
        >>> print(pairsift.remove("dataset", "takedowns.txt").pairs)
        >>> pairsift.remove("dataset", "takedowns.txt", yes=True)
    """

def report(
    dataset: str | PathLike[str], output: str | PathLike[str] | None = None, *, thumbnails: bool = False
) -> ReportPaths:
    """Write an HTML report about a dataset, and a Markdown dataset card beside it.

    Args:
        dataset: The dataset's folder.
        output: An `.html` file or a folder. By default, `NAME-report.html` in the current folder.
        thumbnails: Show sample images for each range of scores. Only an nsfw column keeps unsafe ones out.

    Returns:
        A dict with the paths of the `report` and the `card`.

    Example:
        >>> print(pairsift.report("dataset", thumbnails=True)["report"])
    """

def run(
    recipe: str | PathLike[str],
    output: str | PathLike[str] = "DATASET",
    dry_run: bool = False,
    on_step: Callable[[RecipeStep], object] | None = None,
) -> list[RecipeStep]:
    """Run the pairsift commands in a file, in order, after checking all of them. Calling it again resumes.

    A recipe can name a Python file to run, so read one that you did not write before you run it.

    Args:
        recipe: A text file with a command on each line, or Markdown with them in code blocks, such as a dataset card.
        output: The folder that the word DATASET stands for.
        dry_run: Only check the commands.
        on_step: Is called after each command.

    Returns:
        Each `command`, with the `result` of its function.

    Example:
        >>> pairsift.run("pool-card.md", "pool-again")
    """

def score(
    dataset: str | PathLike[str],
    name: str,
    *,
    replace: bool = False,
    caption: str | None = None,
    classifier: str | None = None,
    label: str | None = None,
    head: str | PathLike[str] | None = None,
    activation: Literal["none", "relu", "gelu"] | None = None,
    examples: str | PathLike[str] | TableInput | None = None,
    function: Callable[..., object] | str | None = None,
    bank: str | PathLike[str] | None = None,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> ColumnSummary:
    """Add a column with a score for each pair. Calling it again computes only the rows that have none.

    Use a built-in signal, or give one of `model`, `caption`, `classifier`, `head`, `examples` and `function`.

    Args:
        dataset: The dataset's folder. Its images, embeddings and indices are not rewritten.
        name: The new column's name, or one of the built-in signals: contrast, nsfw and phash.
        replace: Replace a column of the same name that was made in another way.
        caption: Score the captions in this column instead of the original ones.
        classifier: An image classifier, for timm or transformers, on the Hugging Face Hub or in a folder.
        label: For classifier, the label whose probability is the score.
        head: The weights of a linear or MLP head on the image embedding: .pth, .safetensors or .npz.
        activation: For a head with several layers, the activation between them.
        examples: A table of uids or URLs with a yes-or-no `label`, from which to learn a probe.
        function: Your own function or Signal. A function's parameters name the columns that it reads.
        bank: For contrast, a dataset of other pairs to compare with. By default, a sample of this one.
        model: Score with another open_clip model: hf-hub:ORG/NAME, ARCH/TAG, ARCH/FILE or a folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The columns that were added and, for a probe, its cross-validated `quality`.

    Example:
        >>> pairsift.score("dataset", "contrast")
        >>> pairsift.score("dataset", "words", function=lambda caption: len(caption.split()))
    """

def search(
    dataset: str | PathLike[str],
    text: str | None = None,
    k: int = 10,
    *,
    image: str | PathLike[str] | None = None,
    queries: str | PathLike[str] | None = None,
    among: Literal["images", "captions"] = "images",
    where: str | Sequence[str] | None = None,
    exact: bool = False,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    hubness: Literal["nnn", "qb-norm"] | None = None,
    bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    rerank: str | PathLike[str] | None = None,
    depth: int = 32,
    blend: float = 1,
) -> list[Hit]:
    """Find the images or captions that best match a text or an image.

    Give one of `text`, `image` and `queries`. For many searches, keeping a `Gallery` open is faster.

    Args:
        dataset: The dataset's folder.
        text: What to look for.
        k: The number of hits for each query.
        image: Search with this image file instead of a text.
        queries: Run many searches: a file with a text or an image's path on each line.
        among: Whether to find images or captions.
        where: Search only pairs that meet an SQL condition, such as 'width > 200'. Several all apply.
        exact: Compare the query with every embedding instead of using the index.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        hubness: Lower the scores of hubs, the items that match almost any query.
        bank: A dataset whose captions and images are typical queries, from which hubness learns.
        rerank: Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from
            `adapt`.
        depth: The number of best hits to rerank.
        blend: The reranker's weight in the final score. The first ranking's score gets the rest.

    Returns:
        The hits, best first. Each is a dict with `url`, `caption`, `score`, `key`, the ids and the image's size.

    Example:
        >>> for hit in pairsift.search("gallery", "a dog on a beach", k=5):
        ...     print(hit["score"], hit["url"])
    """

def select(
    dataset: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    where: str | Sequence[str] | None = [],
    threshold: float | None = None,
    top_fraction: float | None = None,
    by: str = "similarity",
    exclude: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    dedup: bool = False,
    cosine: float | None = None,
    cap_per: Mapping[str, int] | str | Sequence[str] = [],
    sample: float | None = None,
    seed: int = 0,
    dry_run: bool = False,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> Summary | SelectionPreview:
    """Write a subset of a dataset as a new dataset, in which the pairs left out are rejects.

    Args:
        dataset: The dataset to choose from. It is not changed.
        output: The new dataset's folder. A dry run needs none.
        where: Keep only pairs that meet an SQL condition, such as 'width > 200'. Several all apply.
        threshold: Keep only pairs with at least this CLIP score.
        top_fraction: Keep only this share of all the dataset's pairs: the highest in by.
        by: The column or SQL expression that ranks pairs for a top fraction or a cap.
        exclude: Drop copies and near-copies of another dataset's images, such as a test set's.
        dedup: Of each group of copies and near-copies, keep only the largest uncropped image.
        cosine: Count images as near-copies from this cosine alone. 1 finds only identical files.
        cap_per: Keep at most the N best pairs for each value of a column, as in host=1000 or caption=10.
        sample: Keep a random sample of the pairs that are left: this many, or this share if below 1.
        seed: The random seed of the sample.
        dry_run: Write nothing, and show what each rule drops, alone and in turn.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The number of pairs kept, and the number of rejects for each reason. For a dry run, each rule's effect.

    Example:
        >>> pairsift.select("dataset", "best", where="width >= 256", top_fraction=0.3, dedup=True)
    """

def serve(
    dataset: str | PathLike[str],
    on_ready: Callable[[str], object] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8765,
    allow_private_hosts: bool = False,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    hubness: Literal["nnn", "qb-norm"] | None = None,
    bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    rerank: str | PathLike[str] | None = None,
    depth: int = 32,
    blend: float = 1,
) -> None:
    """Serve a search page and clip-retrieval's HTTP API for a dataset, until interrupted.

    Args:
        dataset: The dataset's folder.
        on_ready: Is called with the page's address. By default, the address is printed.
        host: The address to listen on. Except on loopback, visitors need the token that is printed.
        port: The port to listen on. 0 picks a free one.
        allow_private_hosts: Let a request's image_url point to a loopback or private address.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        hubness: Lower the scores of hubs, the items that match almost any query.
        bank: A dataset whose captions and images are typical queries, from which hubness learns.
        rerank: Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from
            `adapt`.
        depth: The number of best hits to rerank.
        blend: The reranker's weight in the final score. The first ranking's score gets the rest.

    Example:
        >>> pairsift.serve("gallery", port=8000)
    """

def split(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    val: float = 0.05,
    test: float = 0,
    cosine: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> dict[str, Summary]:
    """Split a dataset at random into train, val and test. An image stays on one side with all its near-copies.

    Args:
        dataset: The dataset to split. It is not changed.
        output: The folder in which each part becomes a dataset.
        val: The share of the pairs for validation.
        test: The share of the pairs for testing.
        cosine: Count images as near-copies from this cosine alone. 1 finds only identical files.
        seed: The random seed of the split.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        Each part's summary, by its name.

    Example:
        >>> print(pairsift.split("dataset", "parts", val=0.05)["val"].kept)
    """

def sql(
    dataset: str | PathLike[str],
    query: str,
    *,
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
) -> Table:
    """Run a DuckDB query on a dataset, and return the result as an Arrow table.

    Args:
        dataset: The dataset's folder.
        query: SQL on the views `pairs` and `rejects`. `score(image_embedding, 'a phrase')` gives a CLIP score.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.

    Example:
        >>> pairsift.sql("dataset", "SELECT reason, count(*) FROM rejects GROUP BY ALL")
    """

def verify_export(
    datasets: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    queries: int | str | PathLike[str] = 100,
    where: str | Sequence[str] | None = None,
    top: int = 5,
    judgements: int = 3,
    known: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    seed: int = 0,
    audit: bool = False,
    pairs: int = 1000,
    by: str = "similarity",
    model: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    hubness: Literal["nnn", "qb-norm"] | None = None,
    bank: str | PathLike[str] | Sequence[str | PathLike[str]] = [],
    rerank: str | PathLike[str] | None = None,
    depth: int = 32,
    blend: float = 1,
    workers: int | None = None,
    runner: str | None = None,
    scheduler: str | None = None,
    beam_option: list[str] = [],
) -> BatchRecord:
    """Write a batch of image-caption pairs for people to judge, pooled from the top hits of one or more models.

    Args:
        datasets: One dataset, or several with the same pairs embedded by different models.
        output: The batch's folder. Give annotators only its subfolder `for-annotators`.
        queries: The number of captions, and of images, to sample as queries. Or a file of your own text
            queries, one on each line.
        where: Use only the pairs that meet an SQL condition. Several all apply.
        top: The number of hits that each model proposes for a query.
        judgements: A pair is settled once one answer leads by a majority of this many people.
        known: Labels that you already have. Their pairs are not asked about again.
        seed: The random seed of the sample and of the tasks' order.
        audit: Sample the dataset's own pairs at all scores instead, in order to choose a threshold.
        pairs: The number of pairs to sample for audit.
        by: For audit, the score: a column, or SQL such as -nsfw.
        model: The path of the dataset's model. Needed only if that was a local file or folder.
        device: cpu, cuda or cuda:N. auto uses a GPU if there is one.
        precision: The model's floating-point type. auto picks the fastest, and fp32 is the reference.
        hubness: Lower the scores of hubs, the items that match almost any query.
        bank: A dataset whose captions and images are typical queries, from which hubness learns.
        rerank: Score the best hits again with siglip, blip, blip:NAME, an open_clip model or a folder from
            `adapt`.
        depth: The number of best hits to rerank.
        blend: The reranker's weight in the final score. The first ranking's score gets the rest.
        workers: The number of worker processes. By default it follows the cores and GPUs.
        runner: Where to run: local (this process), dask (the default for several workers) or a Beam runner.
        scheduler: The address of your Dask scheduler. Without it, Dask runs on this machine.
        beam_option: A flag to pass to another Beam runner, such as --project=NAME.

    Returns:
        The numbers of pairs and tasks, and an estimate of the hours of work.

    Example:
        >>> pairsift.verify_export(["dataset", "dataset-siglip"], "batch", queries=50)
    """

def verify_import(
    batch: str | PathLike[str],
    answers: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    *,
    output: str | PathLike[str],
    strict: bool = False,
    aggregate: Literal["majority", "dawid-skene"] = "majority",
    trust: str | Sequence[str] = [],
    distrust: str | Sequence[str] = [],
    precision: float = 0.9,
) -> ImportReport:
    """Turn annotators' answers into labels that `eval` can use.

    Args:
        batch: A folder made by `verify_export`. Answers given on the built-in page are always read from it.
        answers: Further files of answers: filled-in spreadsheets, or an annotation tool's exports.
        output: The folder for the labels. Answers from earlier imports into it are kept.
        strict: Count only 'fully yes' as positive, and not 'partly yes'.
        aggregate: How several answers about a pair are combined into one label.
        trust: Count this annotator's answers, whatever the screening found.
        distrust: Set this annotator's answers aside, whatever the screening found.
        precision: For an audit, the share of kept pairs that must be correct.

    Returns:
        A dict with the numbers of labels, the annotators' agreement and each one's record. If nobody can be
        trusted, `labelled` is 0.

    Example:
        >>> pairsift.verify_import("batch", ["ann.csv", "bo.csv"], output="labels")
        >>> pairsift.eval("dataset", positives="labels")
    """

def verify_serve(
    batch: str | PathLike[str],
    on_ready: Callable[[str], object] | None = None,
    *,
    strict: bool = False,
    host: str = "127.0.0.1",
    port: int = 8765,
    annotator: str | Sequence[str] = [],
    public_url: str | None = None,
    completion_code: str | None = None,
    quota: int = 100,
) -> None:
    """Serve the page on which annotators answer a batch, and a page of their progress, until interrupted.

    Args:
        batch: A folder made by `verify_export`. The answers are saved in it, and all links in `key/links.json`.
        on_ready: Is called with the first annotator's link. By default, all the links are printed.
        strict: Count only 'fully yes' as positive, and not 'partly yes'.
        host: The address to listen on. Except on loopback, visitors need the token that is printed.
        port: The port to listen on. 0 picks a free one.
        annotator: Make a link for this annotator. The progress page can make more.
        public_url: The address at which annotators reach the server's proxy.
        completion_code: Make an open link, which takes a participant's id and ends by showing this code.
        quota: The number of pairs that each participant of the open link judges.

    Example:
        >>> pairsift.verify_serve("batch", annotator=["ann", "bo"], port=8000)
    """
