"""Working on a curated dataset, with nothing downloaded again."""

from collections.abc import Callable
from contextlib import nullcontext

import pyarrow as pa

from pairsift.calls import Inputs, names, showing_progress, user_errors
from pairsift.curation.io.files import location
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.store.snapshot import Snapshot
from pairsift.dataset import Dataset
from pairsift.schemas.base import PathLike
from pairsift.schemas.dataset_options import (
    CheckReport,
    EmbedOptions,
    ExportOptions,
    ExportSummary,
    RemovalSummary,
    RemoveOptions,
    ReportOptions,
    ReportPaths,
    SelectionPreview,
    SelectOptions,
    SplitOptions,
)
from pairsift.schemas.errors import OptionError
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.options import RunOptions
from pairsift.schemas.summary import Summary
from pairsift.signatures import takes_options


@takes_options(QueryModelOptions)
def open(dataset: PathLike, options: QueryModelOptions) -> Dataset:
    """Open a dataset in order to scan its rows, query it and read its images.

    The model is loaded only if a condition or a query calls `score`.

    Args:
        dataset: A dataset's folder, as made by `curate`, `import_embeddings` or a command such as `select`.

    Example:
        >>> dataset = pairsift.open("dataset")
        >>> table = dataset.to_table(["key", "caption"], where="similarity > 0.3")
        >>> dataset.image(table["key"][0].as_py()).save("first.png")
    """
    with user_errors():
        return Dataset(location(dataset), options)


@takes_options(QueryModelOptions)
def sql(dataset: PathLike, query: str, options: QueryModelOptions) -> pa.Table:
    """Run a DuckDB query on a dataset, and return the result as an Arrow table.

    Args:
        dataset: The dataset's folder.
        query: SQL on the views `pairs` and `rejects`. `score(image_embedding, 'a phrase')` gives a CLIP score.

    Example:
        >>> pairsift.sql("dataset", "SELECT reason, count(*) FROM rejects GROUP BY ALL")
    """
    with showing_progress("Querying"):
        return Dataset(location(dataset), options).sql(query)


@takes_options(SelectOptions)
def select(dataset: PathLike, output: PathLike | None = None, *, options: SelectOptions) -> Summary | SelectionPreview:
    """Write a subset of a dataset as a new dataset, in which the pairs left out are rejects.

    Args:
        dataset: The dataset to choose from. It is not changed.
        output: The new dataset's folder. A dry run needs none.

    Returns:
        The number of pairs kept, and the number of rejects for each reason. For a dry run, each rule's effect.

    Example:
        >>> pairsift.select("dataset", "best", where="width >= 256", top_fraction=0.3, dedup=True)
    """
    with showing_progress() as progress, caching_remote_reads():
        from pairsift.pipelines import derived

        others = [Snapshot(location(name)) for name in options.exclude]
        if options.dry_run:
            return derived.preview(Snapshot(location(dataset)), others, options)
        if output is None:
            raise OptionError("output is required, except for a dry run.", "Name the output folder with -o.")
        return derived.select(Snapshot(location(dataset)), others, location(output), options, progress)


@takes_options(SplitOptions)
def split(dataset: PathLike, output: PathLike, options: SplitOptions) -> dict[str, Summary]:
    """Split a dataset at random into train, val and test. An image stays on one side with all its near-copies.

    Args:
        dataset: The dataset to split. It is not changed.
        output: The folder in which each part becomes a dataset.

    Returns:
        Each part's summary, by its name.

    Example:
        >>> print(pairsift.split("dataset", "parts", val=0.05)["val"].kept)
    """
    with showing_progress() as progress, caching_remote_reads():
        from pairsift.pipelines import derived

        return derived.split(Snapshot(location(dataset)), location(output), options, progress)


@takes_options(RunOptions)
def merge(datasets: Inputs, output: PathLike, options: RunOptions) -> Summary:
    """Write the rows of several datasets as one, with nothing embedded again. A pair that several have is kept once.

    Args:
        datasets: Datasets that were embedded by the same model. They are not changed.
        output: The new dataset's folder.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> pairsift.merge(["crawl-1", "crawl-2"], "pool")
    """
    with showing_progress() as progress:
        from pairsift.pipelines import derived

        return derived.merge(
            [Snapshot(location(name)) for name in names(datasets)], location(output), options, progress
        )


@takes_options(EmbedOptions)
def embed(dataset: PathLike, output: PathLike, options: EmbedOptions) -> Summary:
    """Embed a dataset's stored images and captions again with another model. The ids stay the same.

    Args:
        dataset: A dataset that has stored images. It is not changed.
        output: The new dataset's folder.

    Returns:
        The number of pairs, and the number of rejects for each reason.

    Example:
        >>> pairsift.embed("dataset", "dataset-siglip", model="hf-hub:timm/ViT-B-16-SigLIP")
    """
    with showing_progress() as progress:
        from pairsift.pipelines import derived

        return derived.embed(Snapshot(location(dataset)), location(output), options, progress)


@takes_options(RemoveOptions)
def remove(
    dataset: PathLike,
    takedowns: PathLike,
    confirm: Callable[[RemovalSummary], bool] | None = None,
    *,
    options: RemoveOptions,
) -> RemovalSummary:
    """Find the rows that a takedown list matches and, if you agree, remove them for good.

    Without `yes=True` or `confirm`, nothing is changed.

    Args:
        dataset: The dataset to remove rows from.
        takedowns: A file of uids, URLs, domains or hashes.
        confirm: Is given what the list matches, and returns whether to remove that.

    Returns:
        What the list matches, and whether it was `applied`.

    Example:
        >>> print(pairsift.remove("dataset", "takedowns.txt").pairs)
        >>> pairsift.remove("dataset", "takedowns.txt", yes=True)
    """
    with showing_progress() as progress, caching_remote_reads():
        from pairsift.curation.store.takedown_lists import read_takedown_list
        from pairsift.pipelines import removal

        def agreed(found: RemovalSummary) -> bool:
            with progress.paused():
                return bool(confirm and confirm(found)) or options.yes

        return removal.remove(location(dataset), read_takedown_list(location(takedowns)), options, agreed, progress)


@takes_options(ExportOptions)
def export(dataset: PathLike, output: PathLike, options: ExportOptions) -> ExportSummary:
    """Write a dataset's pairs in another tool's format. The default is shuffled WebDataset tars for training.

    Args:
        dataset: The dataset's folder.
        output: The folder to write.

    Returns:
        What was written. Its `pattern` is what open_clip takes as `--train-data`.

    Example:
        >>> print(pairsift.export("dataset", "shards", shard_size=1000).pattern)
    """
    with showing_progress() as progress, caching_remote_reads() if options.format == "negatives" else nullcontext():
        from pairsift.pipelines import export as pipeline

        return pipeline.export(Snapshot(location(dataset)), location(output), options, progress)


def check(dataset: PathLike) -> CheckReport:
    """Verify a dataset's checksums, that each input row is in it once, and that its tables, images and index agree.

    Args:
        dataset: The dataset's folder.

    Returns:
        Whether it is `ok`, and otherwise its `problems` and their `remedies`.

    Example:
        >>> assert pairsift.check("dataset").ok
    """
    from pairsift.curation.upkeep import checking

    with showing_progress("Checking") as progress:
        return checking.check(location(dataset), progress.advance)


@takes_options(ReportOptions)
def report(dataset: PathLike, output: PathLike | None = None, *, options: ReportOptions) -> ReportPaths:
    """Write an HTML report about a dataset, and a Markdown dataset card beside it.

    Args:
        dataset: The dataset's folder.
        output: An `.html` file or a folder. By default, `NAME-report.html` in the current folder.

    Returns:
        A dict with the paths of the `report` and the `card`.

    Example:
        >>> print(pairsift.report("dataset", thumbnails=True)["report"])
    """
    with showing_progress("Reading the dataset"), caching_remote_reads():
        from pairsift.curation.reports.dataset_report import write_report

        opened = Snapshot(location(dataset))
        return write_report(opened, location(output or f"{opened.root.name}-report.html"), options.thumbnails)
