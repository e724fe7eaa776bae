"""Working on a curated dataset, with nothing fetched again."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from pairsift.api.calls import showing_progress
from pairsift.curation.io.files import PathLike, atomic_write_text, location
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas import dataset_options as own
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.summary import Summary


def sql(dataset: PathLike, query: str, **options: Any) -> pa.Table:
    """Run DuckDB SQL on the views `pairs` and `rejects`. `score(image_embedding, 'a phrase')` is a cosine."""
    from pairsift.curation.subsets.querying import rows_of

    with (
        showing_progress("Querying"),
        rows_of(Snapshot(location(dataset)), query, QueryModelOptions.parse(options)) as rows,
    ):
        return rows.read_all()


def select(dataset: PathLike, output: PathLike, **options: Any) -> Summary:
    """Write the pairs that pass the rules as a new dataset, in which the others are rejects."""
    settings = own.SelectOptions.parse(options)
    with showing_progress() as progress, caching_remote_reads():
        from pairsift.pipelines import derived

        others = [Snapshot(location(name)) for name in settings.exclude]
        return derived.select(Snapshot(location(dataset)), others, location(output), settings, progress)


def embed(dataset: PathLike, output: PathLike, **options: Any) -> Summary:
    """Write the same pairs and ids under another `model`, from the stored images."""
    settings = own.EmbedOptions.parse(options)
    with showing_progress() as progress:
        from pairsift.pipelines import derived

        return derived.embed(Snapshot(location(dataset)), location(output), settings, progress)


def remove(
    dataset: PathLike,
    takedowns: PathLike,
    confirm: Callable[[own.RemovalSummary], bool] = lambda _: False,
    **options: Any,
) -> own.RemovalSummary:
    """Say what a takedown list covers. It is removed for good if `yes=True`, or if `confirm` returns true."""
    settings = own.RemoveOptions.parse(options)
    with showing_progress() as progress, caching_remote_reads():
        from pairsift.curation.store.takedown_lists import read_takedown_list
        from pairsift.pipelines import removal

        def agreed(found: own.RemovalSummary) -> bool:
            with progress.paused():
                return confirm(found) or settings.yes

        return removal.remove(location(dataset), read_takedown_list(location(takedowns)), settings, agreed, progress)


def export(dataset: PathLike, output: PathLike, **options: Any) -> own.ExportSummary:
    """Write training shards, a DataComp subset, clip-retrieval's folders or hard negatives."""
    settings = own.ExportOptions.parse(options)
    with showing_progress() as progress, caching_remote_reads() if settings.format == "negatives" else nullcontext():
        from pairsift.pipelines import export as exporting

        return exporting.export(Snapshot(location(dataset)), location(output), settings, progress)


def check(dataset: PathLike) -> own.CheckReport:
    """Check every checksum, the row accounting, and that shards, images and index agree."""
    from pairsift.curation.upkeep import checking

    with showing_progress("Checking") as progress:
        return checking.check(location(dataset), progress.advance)


def report(dataset: PathLike, output: PathLike | None = None, **options: Any) -> dict[str, str]:
    """Write a page about the dataset, and its card beside it. Returns the paths of `report` and `card`."""
    settings = own.ReportOptions.parse(options)
    with showing_progress("Reading the dataset"), caching_remote_reads():
        from pairsift.curation.reports.dataset_report import GENERATED_BY, render

        opened = Snapshot(location(dataset))
        page = location(output or Path(f"{opened.root.name}-report.html"))
        page = page if page.suffix.lower() in (".html", ".htm") else page / "report.html"
        paths = {
            "report": page,
            "card": page.with_name(f"{page.stem.removesuffix('report').rstrip('-')}-card.md".lstrip("-")),
        }
        if settings.thumbnails and page.is_relative_to(opened.root):
            raise PairsiftError("A takedown would not reach thumbnails inside the dataset. Write the report elsewhere.")
        for path in paths.values():
            if path.exists() and GENERATED_BY.encode() not in path.read_bytes()[:200]:
                raise PairsiftError(f"{path} exists and is not a report. Choose another name with -o.")
        for path, text in zip(paths.values(), render(opened, settings.thumbnails), strict=True):
            atomic_write_text(path, text)
    return {name: str(path) for name, path in paths.items()}
