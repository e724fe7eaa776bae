"""The Python API. Each function is the command of the same name, and its options are the flags."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairsift.img2dataset_flags import translate
from pairsift.progress_bar import ProgressBar
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.gallery_options import ImportOptions, IndexOptions, SearchOptions, ServeOptions
from pairsift.schemas.index import IndexReport, Modality
from pairsift.schemas.options import CurateOptions, DownloadOptions
from pairsift.schemas.summary import Summary

PathLike = str | os.PathLike[str]
Inputs = PathLike | Sequence[PathLike]


def curate(inputs: Inputs, output: PathLike, **options: Any) -> Summary:
    """Download, score and filter image-text pairs into a dataset. Calling it again resumes.

    `options` are the flags of `pairsift curate --help` with underscores, such as `threshold=0.3`,
    `threshold=None` or `allow_private_hosts=True`. Raises PairsiftError for what the caller can fix.
    """
    settings = CurateOptions.parse(options)
    from pairsift.pipelines import jobs

    with _running() as progress:
        return jobs.curate(_paths(inputs), _folder(output), settings, progress)


def download(inputs: Inputs = (), output: PathLike | None = None, **options: Any) -> Summary:
    """Download images into img2dataset's layout, with no model. Calling it again resumes.

    `options` are the flags of `pairsift download --help` with underscores, or img2dataset's arguments.
    """
    options = translate(options)
    inputs, output = options.pop("inputs", inputs), options.pop("output", output)
    if output is None:
        raise PairsiftError("Name the output folder with -o.")
    settings = DownloadOptions.parse(options)
    from pairsift.pipelines import jobs

    with _running() as progress:
        return jobs.download(_paths(inputs), _folder(output), settings, progress)


def import_embeddings(inputs: Inputs, output: PathLike, **options: Any) -> Summary:
    """Make a dataset from clip-retrieval's folders or DataComp's `.npz` files. `model` is required."""
    settings = ImportOptions.parse(options)
    from pairsift.pipelines import embeddings

    with _running() as progress:
        return embeddings.import_embeddings(_paths(inputs), _folder(output), settings, progress)


def index(dataset: PathLike, **options: Any) -> dict[Modality, IndexReport]:
    """Build or extend the image and caption indices, and report what was measured."""
    settings = IndexOptions.parse(options)
    from pairsift.pipelines import index as indexing

    with _running() as progress:
        return indexing.index(_folder(dataset), settings, progress)


def search(dataset: PathLike, text: str | None = None, k: int = 10, **options: Any) -> list[dict[str, Any]]:
    """Hits for one of `text`, `image` and `queries`, best first. For many searches, keep a Gallery open."""
    settings = SearchOptions.parse(options)
    if sum(given is not None for given in (text, settings.image, settings.queries)) != 1:
        raise PairsiftError("Give one of a text, --image and --queries.")
    from pairsift.curation.index.queries import as_query, read_query_file
    from pairsift.gallery import Gallery

    how = settings.model_dump(include={"among", "where", "exact"})
    with _running() as progress:
        progress.stage("Searching")
        gallery = Gallery(dataset, **settings.for_model())
        if settings.queries is None:
            return gallery.search(settings.image or text or "", k, **how)
        lines = read_query_file(settings.queries)
        found = gallery.search_batch([as_query(line, settings.queries.parent) for line in lines], k, **how)
    return [
        {"query": line, "rank": rank} | hit
        for line, hits in zip(lines, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]


def _announce(address: str) -> None:
    print(f"Serving at {address} (Ctrl-C stops it)", flush=True)


def serve(dataset: PathLike, on_ready: Callable[[str], object] = _announce, **options: Any) -> None:
    """Serve the search page until interrupted. `on_ready` is called with its address."""
    settings = ServeOptions.parse(options)
    from pairsift.gallery import Gallery
    from pairsift.server.application import run

    run(Gallery(dataset, **settings.for_model()), settings, on_ready)


def demo(output: PathLike = "pairsift-demo") -> Summary:
    """Curate a few public-domain photos, served on loopback, into `output`/dataset."""
    from pairsift.sample import sample_list

    folder = _folder(output)
    with sample_list(folder) as path:
        return curate(path, folder / "dataset", allow_private_hosts=True, retries=0)


@contextmanager
def _running() -> Iterator[ProgressBar]:
    try:
        with ProgressBar() as progress:
            yield progress
    except OSError as error:
        raise PairsiftError(f"{first_line(error)}. Put that right and run the same command again.") from error


def _paths(inputs: Inputs) -> list[str]:
    return [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


def _folder(output: PathLike) -> Path:
    if "://" in os.fspath(output):
        raise PairsiftError(f"Cannot use {output}. Give a folder on this machine, or a mounted one.")
    return Path(output).expanduser().absolute()
