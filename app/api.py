"""The Python API. Each function is the command of the same name, and its options are the flags."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairsift.img2dataset_flags import translate
from pairsift.progress_bar import ProgressBar
from pairsift.schemas.errors import PairsiftError, first_line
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
        raise PairsiftError(f"Cannot write to {output}. Give a folder on this machine, or a mounted one.")
    return Path(output).expanduser().absolute()
