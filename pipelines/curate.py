"""`curate` and `download`: every check that can be made before any work, and then the work."""

import os
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.fetch.guards import read_domains
from pairsift.curation.filters.rows import Condition
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import is_remote, location
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.sources.columns import NO_COLUMN, source_name
from pairsift.curation.sources.discovery import open_sources
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.source import Source
from pairsift.curation.store.dataset_layout import DatasetLayout
from pairsift.curation.store.download_layout import DownloadLayout
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.takedown_lists import read_takedown_list
from pairsift.pipelines.ingest import IngestRun
from pairsift.pipelines.model_workers import cores_for_model
from pairsift.pipelines.progress import Progress
from pairsift.runners.placement import choose_placement
from pairsift.schemas.base import flag
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.inputs import Unused
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.options import (
    DEFAULT_MODEL,
    DEFAULT_THRESHOLD,
    RECIPES,
    CurateOptions,
    DownloadOptions,
    IngestOptions,
)
from pairsift.schemas.summary import Summary

# Cores that one Python process keeps busy with downloads.
_CORES_FOR_IMAGES = 4
_SHAPE_THE_ROWS = {
    "exif",
    "allow_private_hosts",
    "user_agent_token",
    "timeout",
    "max_bytes",
    "max_pixels",
    "keep_going",
}


@caching_remote_reads()  # a list is sniffed, hashed and then parsed
def curate(inputs: Sequence[str | Path], output: Path, options: CurateOptions, progress: Progress) -> Summary:
    started = time.monotonic()
    folder = OutputFolder(output, output)
    sources = _checked_sources(inputs, folder, options, need_caption=True)
    listed = read_takedown_list(location(options.blocklist)) if options.blocklist else {}
    blocklist = list(chain.from_iterable(listed.values()))
    stored = folder.read_manifest()
    stored = stored if stored and stored.inputs else None
    progress.stage("Loading the model")
    checkpoint = find_checkpoint(options.model or DEFAULT_MODEL, stored.model if stored else None)
    threshold = _threshold(options, sources, stored, checkpoint.record.name)
    wanted = Manifest(kind="dataset", model=checkpoint.record, threshold=threshold, settings=options.identity())
    wanted.run_options = _run_options(options, sources)

    layout, cores = DatasetLayout(options.encode_format), cores_for_model(checkpoint, options, options)
    return IngestRun(folder, layout, options, checkpoint, cores, progress, blocklist).run(sources, wanted, started)


@caching_remote_reads()
def download(inputs: Sequence[str | Path], output: Path, options: DownloadOptions, progress: Progress) -> Summary:
    started = time.monotonic()
    # img2dataset takes every JSON file at the top of its folder for a shard's marker.
    folder = OutputFolder(output, output / ".pairsift")
    sources = _checked_sources(inputs, folder, options, need_caption=False)
    layout = DownloadLayout(options.output_format, options.encode_format, tuple(options.save_additional_columns))
    if layout.additional_columns:
        layout.check_columns([name for source in sources for name in _first_rows(source).column_names])
    wanted = Manifest(kind="download", settings=options.identity())
    wanted.run_options = {"exif": True} if options.exif else {}
    return IngestRun(folder, layout, options, None, _CORES_FOR_IMAGES, progress).run(sources, wanted, started)


def _checked_sources(
    inputs: Sequence[str | Path], folder: OutputFolder, options: IngestOptions, need_caption: bool
) -> list[Source]:
    stored = folder.read_manifest()
    # Leaving --exif out of a later run must not empty its columns.
    reading_as = options.model_copy(update={"exif": options.exif or bool(stored and stored.run_options.get("exif"))})
    sources = open_sources(inputs, reading_as, need_caption, folder.root, stored.inputs if stored else ())
    _check_folder_options(sources, options)
    read_domains(options.block_domains)
    choose_placement(options, 1, 1)
    named = {name: column for name in options.optional_columns() if (column := getattr(options, name))}
    for source in sources if options.where or named else ():
        rows = _first_rows(source)
        if options.where:
            Condition(options.where, source.numeric_text_columns, source.columns).objections(rows)
        for name, column in named.items():
            if column != NO_COLUMN and source_name(column) not in rows.column_names:
                raise PairsiftError(f"{source.path} has no column {column!r}. Check {flag(name)}.")
    return sources


def _check_folder_options(sources: Sequence[Source], options: IngestOptions) -> None:
    folders = [source for source in sources if isinstance(source, PhotoFolder)]
    for name in ("exif", "prune"):
        if getattr(options, name) and not folders:
            raise PairsiftError(f"{flag(name)} is for a folder of images, and no input is one. Leave it out.")
    unreadable = [group.files[0] for source in folders for group in source.unused if group.kind == Unused.UNREADABLE]
    if options.prune and unreadable:
        raise PairsiftError(f"{unreadable[0]} cannot be read, so --prune would drop its photos. Check its permissions.")


def _run_options(options: CurateOptions, sources: Sequence[Source]) -> dict[str, Any]:
    """For the card. A manifest holds no path of this machine, so files are named as they are seen from the input."""
    given = options.model_dump(mode="json", include=_SHAPE_THE_ROWS, exclude_defaults=True)
    if options.block_domains:
        given["block_domains"] = options.block_domains.name
    if options.root and not is_remote(root := location(options.root)) and not is_remote(sources[0].path):
        given["root"] = os.path.relpath(root.resolve(), sources[0].path.resolve().parent)
    return given


def _first_rows(source: Source) -> pa.Table:
    with reading(source.path):
        return source.first_rows()


def _threshold(options: CurateOptions, sources: Sequence[Source], stored: Manifest | None, model: str) -> float | None:
    if options.threshold != "auto":
        return options.threshold
    if stored:  # leaving the flag out of a second run must not drop rows
        return stored.threshold
    if all(source.is_photo_folder or not source.has_captions for source in sources):
        return None
    threshold: float | None = RECIPES[options.recipe]["threshold"] if options.recipe else DEFAULT_THRESHOLD
    if threshold is not None and model != DEFAULT_MODEL:
        raise PairsiftError(f"The default threshold suits only OpenAI's ViT-B/32. Give --threshold for {model}.")
    return threshold
