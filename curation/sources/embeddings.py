"""Embeddings that users already have: clip-retrieval's folders and DataComp's `.npz` files."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import NDArray

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, expand, is_remote, open_file
from pairsift.curation.io.parquet import read_parquet
from pairsift.curation.sources.columns import CAPTION_NAMES, URL_NAMES, Columns, find_column
from pairsift.curation.sources.local_files import sampled_digest
from pairsift.curation.sources.source import Source
from pairsift.schemas.errors import PairsiftError, first_line


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    member: str | None = None

    def load(self) -> NDArray[Any]:
        with self._reading():
            return _loaded(self, self.path.stat().st_mtime)

    def shape_and_type(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """From a store, only the header is fetched."""
        if not is_remote(self.path):
            array = self.load()
            return array.shape, array.dtype
        with self._reading(), open_file(self.path) as opened:
            file = zipfile.Path(opened, f"{self.member}.npy").open("rb") if self.member else opened
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            return shape, dtype

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise PairsiftError(f"Cannot read {self.path}: {first_line(error)}. The file may be incomplete.") from None


@lru_cache(maxsize=2)
def _loaded(file: ArrayFile, _modified: float) -> NDArray[Any]:
    """An `.npz` member cannot be mapped, so the one in use is kept for the shards that follow."""
    if file.member is None:
        return np.asarray(np.load(file.path.open("rb")) if is_remote(file.path) else np.load(file.path, mmap_mode="r"))
    with open_file(file.path) as opened, np.load(opened) as archive:
        return np.asarray(archive[file.member])


class EmbeddingSource(Source):
    """A Parquet file of metadata, with arrays whose rows match it by position."""

    kind = "embeddings"

    def __init__(self, path: Path, name: str, images: ArrayFile, texts: ArrayFile | None, dimensions: int) -> None:
        super().__init__(path, name)
        self.images, self.texts = images, texts
        with reading(path):
            names, rows = pq.read_schema(arrow_input(path)).names, pq.read_metadata(arrow_input(path)).num_rows
        self._columns = Columns(
            find_column(names, ["url", *URL_NAMES, "image_path"]), find_column(names, CAPTION_NAMES)
        )
        if self._columns.url is None:
            raise PairsiftError(f"{path} has no url or image_path column. Add one.")
        for file in filter(None, (images, texts)):
            shape, dtype = file.shape_and_type()
            if shape != (rows, dimensions) or dtype.kind != "f":
                raise PairsiftError(
                    f"{file.path} holds {dtype} of shape {shape}, but {path.name} and the model call for "
                    f"{rows} vectors of {dimensions} numbers. Check --model, and that the files belong together."
                )

    @cached_property
    def fingerprint(self) -> str:
        paths = [self.path, *(file.path for file in (self.images, self.texts) if file)]
        return "".join(sampled_digest(path, block=1 << 20)[:20] for path in paths)

    def tables(self) -> Iterator[pa.Table]:
        start = 0
        for table in read_parquet(self.path):
            rows = self._columns.rows(table)
            if len(rows) != len(table):
                raise PairsiftError(f"{self.path} has several captions in a cell, but one vector for each row.")
            rows = rows.append_column("offset", pa.array(range(start, start := start + len(rows)), pa.int64()))
            # A tar's keys, which clip-retrieval gives as paths, start again in every folder of shards.
            is_url = pc.match_substring(rows["url"], "://")
            yield rows.append_column("mark", pc.if_else(is_url, None, self.fingerprint[20:36]))


def open_embeddings(inputs: Sequence[str], dimensions: int) -> list[EmbeddingSource]:
    sources = []
    for path in (path.absolute() for given in inputs for path in expand(given)):
        archives = sorted(path.glob("*.npz")) if path.is_dir() else [path] if path.suffix == ".npz" else []
        found = [_datacomp(archive, dimensions) for archive in archives] or list(_clip_retrieval(path, dimensions))
        if not found:
            raise PairsiftError(f"{path} holds no img_emb/ folder and no .npz file. Name one that does.")
        sources += found
    return sources


def _clip_retrieval(folder: Path, dimensions: int) -> Iterator[EmbeddingSource]:
    files = [*folder.glob("img_emb/img_emb_*.npy"), *folder.glob("metadata/metadata_*.parquet")]
    numbers = {found[1] for file in files if (found := re.search(r"_(\d+)$", file.stem))}
    for number in sorted(numbers, key=int):
        name, texts = f"metadata/metadata_{number}.parquet", folder / f"text_emb/text_emb_{number}.npy"
        images = ArrayFile(folder / f"img_emb/img_emb_{number}.npy")
        yield EmbeddingSource(
            folder / name,
            f"{folder.resolve().name}/{name}",
            images,
            ArrayFile(texts) if texts.exists() else None,
            dimensions,
        )


def _datacomp(path: Path, dimensions: int) -> EmbeddingSource:
    model = {512: "b32", 768: "l14"}.get(dimensions)
    with open_file(path) as file:
        members = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    if f"{model}_img.npy" not in members:
        raise PairsiftError(f"{path} has no DataComp embeddings of {dimensions} numbers. Check --model.")
    texts = ArrayFile(path, f"{model}_txt") if f"{model}_txt.npy" in members else None
    metadata = path.with_suffix(".parquet")
    return EmbeddingSource(metadata, metadata.name, ArrayFile(path, f"{model}_img"), texts, dimensions)
