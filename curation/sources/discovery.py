"""From the paths, folders and globs that a user gives to opened sources."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, expand, filesystem_of, is_remote, location
from pairsift.curation.io.parquet import read_parquet
from pairsift.curation.io.text_lines import format_suffix, open_binary
from pairsift.curation.sources import packed
from pairsift.curation.sources.coco import open_caption_json
from pairsift.curation.sources.delimited import read_delimited
from pairsift.curation.sources.folders import CAPTION_SUFFIXES, PhotoFolder
from pairsift.curation.sources.lists import ListSource, read_json_array, read_json_lines
from pairsift.curation.sources.source import IMAGE_SUFFIXES, NotAList, Source
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions

_LIST_SUFFIXES = {".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".json"}
_UNREAD_SUFFIXES = {".xls", ".ods", ".numbers", ".zip", ".tgz", ".bz2", ".xz", ".zst"}
# The top-level names in a download or a dataset.
_WRITTEN = re.compile(
    r"\d{5,}(\.tar|\.parquet|_stats\.json)?"
    r"|pairs|rejects|images|plan|commits|index|staging|manifest\.json|takedowns\.parquet"
)
_OUTPUT_SIGNS = (".pairsift", ".pairsift-claim")


def open_sources(
    inputs: Sequence[str | Path], options: InputOptions, need_caption: bool, output: Path | None = None
) -> list[Source]:
    """Nothing that pairsift has written to `output` is an input, even if a folder or a glob takes it in."""
    if options.root and not location(options.root).is_dir():
        raise PairsiftError(f"--root {options.root} is not a folder.")
    output = output and output.resolve()
    opener = _Opener(options, need_caption, output)
    paths = [path for given in inputs for path in expand(str(given))]
    if output and output.exists():
        named, paths = paths, [path for path in paths if not _is_written_to(output, path.resolve())]
        if named and not paths:
            raise PairsiftError(f"{named[0]} is both the input and the output. Choose another folder with -o.")
    images = [path for path in paths if _is_image(path) and path.is_file()]
    stems = {image.with_suffix("") for image in images}
    sources: list[Source] = []
    for path in dict.fromkeys(paths):
        if path.is_dir():
            sources += opener.folder(path)
        elif not _is_image(path) and not (path.suffix in CAPTION_SUFFIXES and path.with_suffix("") in stems):
            sources += opener.files([path], path.parent, prefix="")
    if images:
        images = list(dict.fromkeys(image.absolute() for image in images))
        captions = {image.with_suffix(suffix) for image in images for suffix in CAPTION_SUFFIXES}
        folder = next(up for up in images[0].parents if all(image.is_relative_to(up) for image in images))
        sources.append(PhotoFolder(folder, [*images, *filter(Path.exists, captions)], options.root))
    if not sources:
        raise PairsiftError("No input was given. Name a list, a folder of images or a tar.")
    return list({(source.path.resolve(), source.name): source for source in sources}.values())


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _is_written_to(output: Path, path: Path) -> bool:
    if str(path) == str(output):
        return True
    return str(path).startswith(f"{output}/") and bool(_WRITTEN.fullmatch(path.relative_to(output).parts[0]))


def _walk(folder: Path, is_left_out: Callable[[Path], bool]) -> Iterator[Path]:
    walk = filesystem_of(folder)[0].walk(filesystem_of(folder)[1]) if is_remote(folder) else os.walk(folder)
    for inner, folders, files in walk:
        parent = folder / os.path.relpath(inner, filesystem_of(folder)[1]) if is_remote(folder) else Path(inner)
        folders[:] = sorted(
            name for name in folders if not name.startswith((".", "__MACOSX")) and not is_left_out(parent / name)
        )
        yield from (parent / name for name in sorted(files) if not name.startswith("."))


def _is_dataset(folder: Path) -> bool:
    return (folder / "manifest.json").exists() and any((folder / name).exists() for name in ("plan", "commits"))


class _Opener:
    def __init__(self, options: InputOptions, need_caption: bool, output: Path | None) -> None:
        self._options, self._need_caption, self._output = options, need_caption, output

    def folder(self, folder: Path) -> list[Source]:
        if _is_dataset(folder):
            raise PairsiftError(f"{folder} is a pairsift dataset. To use it as an input, give its images/*.tar.")
        files, prefix = list(_walk(folder, self._is_made_from_it)), f"{folder.resolve().name}/"
        if not any(_is_image(file) or format_suffix(file) in _LIST_SUFFIXES for file in files):
            files = list(_walk(folder, self._is_never_an_input))  # a folder of downloads or exports
        lists = [file for file in files if format_suffix(file) in _LIST_SUFFIXES]
        tars = [file for file in files if file.suffix.lower() == ".tar"]
        if not any(map(_is_image, files)):
            # Beside shards, JSON files are statistics and text files are notes.
            chosen = tars or [file for file in lists if format_suffix(file) != ".json"] or lists
            chosen = chosen or [file for file in files if format_suffix(file) == ".txt"]
            if not chosen:
                raise PairsiftError(f"{folder} holds no lists, images or tars. Check the path.")
            return self.files(chosen, folder, prefix)
        sidecars = {name for file in files if _is_image(file) for name in (file, file.with_suffix(""))}
        found: list[Source] = []
        for file in lists:
            if (file.parent == folder or file.stem.lower() == "metadata") and file.with_suffix("") not in sidecars:
                with suppress(NotAList):
                    found += self.files([file], folder, prefix)
        # Lists of paths describe the images beside them. With any other input there, we cannot tell what is meant.
        described = [source for source in found if source.kind == "files"]
        if not described and (others := [source.path for source in found] + tars):
            raise PairsiftError(
                f"{folder} holds both images and {others[0].name}. Give only one kind as the input, such as "
                f"'{others[0].parent}/*{others[0].suffix}' or '{folder}/**/*.jpg'."
            )
        return described or [PhotoFolder(folder, files, self._options.root)]

    def _is_never_an_input(self, folder: Path) -> bool:
        return _is_dataset(folder) or folder.resolve() == self._output

    def _is_made_from_it(self, folder: Path) -> bool:
        """What pairsift wrote inside a folder of photos or lists is not part of that folder."""
        return self._is_never_an_input(folder) or any((folder / name).exists() for name in _OUTPUT_SIGNS)

    def files(self, paths: Sequence[Path], base: Path, prefix: str) -> list[Source]:
        sources = []
        for path in paths:
            if path.name.endswith("_stats.json") and path.with_name(f"{path.name[:-11]}.parquet").exists():
                continue
            with reading(path):
                path = _record_of(path)
                sources.append(self._open(path, prefix + path.relative_to(base).as_posix()))
        return sources

    def _open(self, path: Path, name: str) -> Source:
        suffix, options = format_suffix(path), self._options
        if not path.is_file():
            raise PairsiftError(f"{path} is not a regular file. Save the list to one first.")
        if suffix in _UNREAD_SUFFIXES or (suffix == ".tar" and path.suffix.lower() == ".gz"):
            raise PairsiftError(f"Cannot read {path}. Unpack it, or save it as CSV or Parquet.")
        if suffix == ".tar":
            return packed.WebDatasetTar(path, name, options)
        with open_binary(path) as file:
            start = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
        read = partial(read_delimited, path, options.url_col)
        if suffix == ".parquet" or start.startswith(b"PAR1\x15"):
            schema = pq.read_schema(arrow_input(path))
            if packed.image_column(schema):
                return packed.ParquetImages(path, name, options)
            if _is_downloaded_shard(path):
                return packed.DownloadedShard(path, name, options)
            read = partial(read_parquet, path)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            if suffix == ".json" and start.startswith(b"{") and not _is_json_lines(path):
                return open_caption_json(path, name, options)
            read = partial(read_json_array if start.startswith(b"[") else read_json_lines, path)
        return ListSource(path, name, read, options, self._need_caption)


def _record_of(path: Path) -> Path:
    """For a tar that img2dataset wrote, the Parquet file beside it, which lists the failures too."""
    record = path.with_suffix(".parquet")
    return record if path.suffix == ".tar" and record.exists() and _is_downloaded_shard(record) else path


def _is_downloaded_shard(path: Path) -> bool:
    has_images = path.with_suffix(".tar").is_file() or path.with_suffix("").is_dir()
    return has_images and packed.is_download_record(pq.read_schema(arrow_input(path)).names)


def _is_json_lines(path: Path) -> bool:
    with open_binary(path) as file:
        line = file.readline(1 << 20).strip()
    return line.endswith(b"}") and b'"images"' not in line
