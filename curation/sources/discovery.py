"""From the paths, folders and globs that a user gives to opened sources."""

import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import pyarrow.parquet as pq

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, checksum, expand, is_file, is_remote, location
from pairsift.curation.io.text_lines import format_suffix
from pairsift.curation.io.workbooks import WORKBOOK_SUFFIXES
from pairsift.curation.sources.archives import Archive
from pairsift.curation.sources.columns import image_column
from pairsift.curation.sources.containers import Folder, is_dataset
from pairsift.curation.sources.file_kinds import (
    ARCHIVE_SUFFIXES,
    COMPRESSED_SUFFIXES,
    UNREAD_TABLE_SUFFIXES,
    is_image,
    is_list,
    split_suffix,
    storable,
)
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.list_formats import binary_schema, open_list
from pairsift.curation.sources.packed import DownloadedShard, ParquetImages, is_download_record
from pairsift.curation.sources.source import Source
from pairsift.curation.sources.unused import UnusedLog
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import InputRecord
from pairsift.schemas.options import InputOptions

# Each may hold 200 MB of Parquet pages, so only those in a store, which mostly wait, are opened side by side.
_REMOTE_FILES_AT_A_TIME = 3
# The top-level names in a download or a dataset.
_WRITTEN = re.compile(
    r"\d{5,}(\.tar|\.parquet|_stats\.json)?"
    r"|pairs|rejects|images|plan|commits|index|columns|staging|manifest\.json|takedowns\.parquet"
)


def open_sources(
    inputs: Sequence[str | Path],
    options: InputOptions,
    need_caption: bool,
    output: Path | None = None,
    planned: Sequence[InputRecord] = (),
) -> list[Source]:
    """Nothing that pairsift has written to `output` is an input, even if a folder or a glob takes it in.

    `planned` has the inputs that the output already holds.
    """
    if options.root and not location(options.root).is_dir():
        raise PairsiftError(f"--root {options.root} is not a folder.")
    output = output and output.resolve()
    opener = _Opener(options, need_caption, output, planned)
    paths = list(dict.fromkeys(path for given in inputs for path in expand(str(given))))
    if output and output.exists():
        named, paths = paths, [path for path in paths if not _is_written_to(output, path.resolve())]
        if named and not paths:
            raise PairsiftError(f"{named[0]} is both the input and the output. Choose another folder with -o.")
    photos, sidecars = opener.loose_photos([path.absolute() for path in paths if is_image(path.name) and is_file(path)])
    sources: list[Source] = []
    for are_folders, run in groupby(paths, lambda path: path.is_dir()):
        if are_folders:
            sources += [source for path in run for source in opener.folder(path)]
        else:
            sources += opener.files([own for own in run if not is_image(own.name) and own.absolute() not in sidecars])
    if not (sources := sources + photos):
        raise PairsiftError("No input was given. Name a list, a folder of images or an archive.")
    return list({(source.path.resolve(), source.name): source for source in sources}.values())


def _is_written_to(output: Path, path: Path) -> bool:
    if str(path) == str(output):
        return True
    return str(path).startswith(f"{output}/") and bool(_WRITTEN.fullmatch(path.relative_to(output).parts[0]))


class _Opener:
    def __init__(
        self, options: InputOptions, need_caption: bool, output: Path | None, planned: Sequence[InputRecord]
    ) -> None:
        self._options, self._need_caption, self._output = options, need_caption, output
        self._root = location(options.root) if options.root else None
        self._planned_lists = {
            record.fingerprint for record in planned if record.kind == "files" and record.columns and not record.address
        }
        self._planned_names = {posixpath.basename(record.name) for record in planned}

    def loose_photos(self, images: list[Path]) -> tuple[list[Source], set[Path]]:
        """Images that were named one by one, and the paths of their sidecars."""
        if not images:
            return [], set()
        path = next(up for up in images[0].parents if all(image.is_relative_to(up) for image in images))
        folder = Folder(path, self._root).only(images)
        sidecars = {path / file.name.removeprefix(folder.top) for file in folder.files}
        return [PhotoFolder(folder, self._options, self._need_caption, is_partial=True)], sidecars

    def folder(self, path: Path) -> list[Source]:
        if is_dataset([name for name in ("manifest.json", "plan", "commits") if (path / name).exists()]):
            raise PairsiftError(f"{path} is a pairsift dataset. To use it as an input, give its images/*.tar.")
        with reading(path):
            folder = Folder(path, self._root).walk(self._output, with_downloads=False)
            if not any(is_image(file.name) or is_list(file.name) for file in folder.files):
                folder.walk(self._output, with_downloads=True)  # a folder of downloads or exports
        lists = {file.name: path / file.name.removeprefix(folder.top) for file in folder.files if is_list(file.name)}
        shards = [name for name, own in lists.items() if name.endswith(".parquet") and _is_downloaded_shard(own)]
        if not any(is_image(file.name) for file in folder.files):
            return self._files_in(folder, _inputs_among([file.name for file in folder.files]))
        if shards := [name for name in shards if "/" not in name.removeprefix(folder.top)]:
            return self._files_in(folder, shards)
        # A list that is already an input of its own stays one, or its rows would be added a second time.
        named_alike = (name for name, own in lists.items() if own.name in self._planned_names)
        if earlier := [name for name in named_alike if checksum(lists[name]) in self._planned_lists]:
            return self.files([lists[name] for name in earlier], path, f"{path.resolve().name}/")
        with reading(path):
            return [PhotoFolder(folder, self._options, self._need_caption)]

    def _files_in(self, folder: Folder, names: list[str]) -> list[Source]:
        """Those files of a folder as inputs. The first of them gives the account of the others."""
        if not names:
            raise PairsiftError(f"{folder.path} holds no lists, images or archives. Check the path.")
        label, chosen = f"{folder.path.resolve().name}/", set(names)
        sources = self.files([folder.path / name.removeprefix(folder.top) for name in names], folder.path, label)
        stems, unused = {split_suffix(name)[0] for name in names}, UnusedLog(label)
        for file in folder.files:
            # A downloader's shard comes with a table, statistics, and perhaps a folder.
            shard = {split_suffix(file.name)[0].removesuffix("_stats"), posixpath.dirname(file.name)}
            if file.name not in chosen and not (
                shard & stems and _WRITTEN.fullmatch(posixpath.basename(min(shard & stems)))
            ):
                unused.add(file.name.removeprefix(folder.top))
        for name, kind in folder.skipped:
            if not posixpath.basename(name.rstrip("/")).startswith((".pairsift", ".lock")):
                unused.add(name.removeprefix(folder.top), kind)
        sources[0].beside = unused.groups()
        return sources

    def files(self, paths: Sequence[Path], base: Path | None = None, prefix: str = "") -> list[Source]:
        """Each is named by its path from `base`, or else by its last part."""

        def open_one(path: Path) -> Source | None:
            if path.name.endswith("_stats.json") and path.with_name(f"{path.name[:-11]}.parquet").exists():
                return None
            with reading(path):
                path = _record_of(path)
                name = storable(prefix + path.relative_to(base or path.parent).as_posix())
                return self._open(path.absolute(), name)  # a worker has another current folder

        with ThreadPoolExecutor(_REMOTE_FILES_AT_A_TIME) as pool:
            return list(filter(None, (pool.map if any(map(is_remote, paths)) else map)(open_one, paths)))

    def _open(self, path: Path, name: str) -> Source:
        suffix, options = format_suffix(path), self._options
        if not is_file(path):
            raise PairsiftError(f"{path} is not a regular file. Save the list to one first.")
        if path.suffix.lower() in ARCHIVE_SUFFIXES:
            return Archive(path, name, options, self._need_caption)
        if suffix in (*UNREAD_TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, *ARCHIVE_SUFFIXES):
            raise PairsiftError(f"Cannot read {path}. Unpack it, or save it as CSV or Parquet.")
        if (schema := binary_schema(path)) is not None and image_column(schema):
            return ParquetImages(path, name, options, schema)
        if suffix == ".parquet" and _is_downloaded_shard(path):
            return DownloadedShard(path, name, options)
        return open_list(path, name, options, self._need_caption)


def _inputs_among(names: list[str]) -> list[str]:
    """For a folder with no images. Beside shards, JSON files are statistics and text files are notes."""
    lists = list(filter(is_list, names))
    kinds = (
        [name for name in names if split_suffix(name)[1] == ".tar"],
        [name for name in lists if format_suffix(Path(name)) not in (".json", *WORKBOOK_SUFFIXES)],
        [name for name in names if split_suffix(name)[1] == ".zip"],
        lists,
        [name for name in names if format_suffix(Path(name)) == ".txt"],
    )
    return next(filter(None, kinds), [])


def _record_of(path: Path) -> Path:
    """For a tar that img2dataset wrote, the Parquet file beside it, which lists the failures too."""
    record = path.with_suffix(".parquet")
    return record if path.suffix == ".tar" and record.exists() and _is_downloaded_shard(record) else path


def _is_downloaded_shard(path: Path) -> bool:
    with reading(path):
        has_images = is_file(path.with_suffix(".tar")) or path.with_suffix("").is_dir()
        return has_images and is_download_record(pq.read_schema(arrow_input(path)).names)
