"""Making a dataset, or a folder of images."""

from pathlib import Path
from typing import Any

from pairsift.api.calls import Inputs, names, showing_progress
from pairsift.curation.io.files import PathLike, location
from pairsift.img2dataset_flags import translate
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ImportOptions
from pairsift.schemas.options import CurateOptions, DownloadOptions
from pairsift.schemas.summary import Summary


def curate(inputs: Inputs, output: PathLike, **options: Any) -> Summary:
    """Download, score and filter image-text pairs into a dataset. Calling it again resumes.

    `options` are the flags of `pairsift curate --help` with underscores, such as `threshold=0.3`,
    `threshold=None` or `allow_private_hosts=True`. Raises PairsiftError for what the caller can fix.
    """
    settings = CurateOptions.parse(options)
    with showing_progress() as progress:
        from pairsift.pipelines import curate as pipeline

        return pipeline.curate(names(inputs), location(output), settings, progress)


def download(inputs: Inputs = (), output: PathLike | None = None, **options: Any) -> Summary:
    """Download images into img2dataset's layout, with no model. Calling it again resumes.

    `options` are the flags of `pairsift download --help` with underscores, or img2dataset's arguments.
    """
    options = translate(options | {"inputs": inputs or None, "output": output})
    inputs, output = options.pop("inputs", ()), options.pop("output", None)
    if output is None:
        raise PairsiftError("Name the output folder with -o.")
    settings = DownloadOptions.parse(options)
    with showing_progress() as progress:
        from pairsift.pipelines import curate as pipeline

        return pipeline.download(names(inputs), location(output), settings, progress)


def import_embeddings(inputs: Inputs, output: PathLike, **options: Any) -> Summary:
    """Make a dataset from clip-retrieval's folders or DataComp's `.npz` files. `model` is required."""
    settings = ImportOptions.parse(options)
    with showing_progress() as progress:
        from pairsift.pipelines import import_embeddings as pipeline

        return pipeline.import_embeddings(names(inputs), location(output), settings, progress)


def demo(output: PathLike = "pairsift-demo") -> Summary:
    """Curate a few public-domain photos, served on loopback, into `output`/dataset."""
    from pairsift.sample import sample_list

    folder = Path(output).expanduser().absolute()
    with sample_list(folder) as path:
        return curate(path, folder / "dataset", allow_private_hosts=True, retries=0)
