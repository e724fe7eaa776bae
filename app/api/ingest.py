"""Making a dataset, or a folder of images."""

from pathlib import Path

from pairsift.calls import Inputs, InputsOrTables, as_files, names, showing_progress
from pairsift.curation.io.files import location
from pairsift.img2dataset_flags import translate
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import OptionError
from pairsift.schemas.gallery_options import ImportOptions
from pairsift.schemas.options import CurateOptions, DownloadOptions
from pairsift.schemas.summary import Summary
from pairsift.signatures import takes_options


@takes_options(CurateOptions)
def curate(inputs: InputsOrTables, output: PathLike, options: CurateOptions) -> Summary:
    """Download image-text pairs, score them with CLIP, filter them and write a dataset.

    Calling it again with the same output resumes, appends any new inputs, and follows the changes in input folders.

    Args:
        inputs: One or more lists of URLs or paths, folders of images, tars, zips or globs. A pandas or
            Polars DataFrame, an Arrow table or a DuckDB relation is a list too.
        output: The dataset's folder, on this machine or at an s3:// or gs:// address.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> summary = pairsift.curate("pairs.parquet", "dataset", threshold=0.3)
        >>> print(summary.kept, summary.rejects)
    """
    with showing_progress() as progress, as_files(inputs, options) as (paths, settings):
        from pairsift.pipelines import curate as pipeline

        return pipeline.curate(paths, location(output), settings, progress)


@takes_options(DownloadOptions, translate)
def download(inputs: InputsOrTables = (), output: PathLike | None = None, *, options: DownloadOptions) -> Summary:
    """Download and resize images into img2dataset's layout, without scoring them.

    Calling it again with the same output resumes. The arguments of `img2dataset.download`, such as `url_list` and
    `output_folder`, are accepted as aliases.

    Args:
        inputs: One or more lists of URLs or paths, folders of images, tars, zips or globs. A pandas or
            Polars DataFrame, an Arrow table or a DuckDB relation is a list too.
        output: The folder to write.

    Returns:
        The number of images stored, and the number of rejects for each reason.

    Example:
        >>> pairsift.download("urls.txt", "images", image_size=512, output_format="files")
    """
    if output is None:
        raise OptionError("output is required. It is the folder to write.", "Name the output folder with -o.")
    with showing_progress() as progress, as_files(inputs, options) as (paths, settings):
        from pairsift.pipelines import curate as pipeline

        return pipeline.download(paths, location(output), settings, progress)


@takes_options(ImportOptions)
def import_embeddings(inputs: Inputs, output: PathLike, options: ImportOptions) -> Summary:
    """Make a dataset from embeddings that you already have. It can be searched, but has no stored images.

    Args:
        inputs: One or more of clip-retrieval's output folders, or DataComp's `.npz` files.
        output: The dataset's folder.

    Returns:
        The number of pairs kept, and the number of rejects for each reason.

    Example:
        >>> pairsift.import_embeddings("embeddings/", "gallery", model="ViT-B-32/openai")
    """
    with showing_progress() as progress:
        from pairsift.pipelines import import_embeddings as pipeline

        return pipeline.import_embeddings(names(inputs), location(output), options, progress)


def demo(output: PathLike = "pairsift-demo") -> Summary:
    """Curate a few public-domain photos, which are served from this machine.

    Args:
        output: The folder to work in. The dataset is written to its subfolder `dataset`.

    Returns:
        The summary of the `curate` run.

    Example:
        >>> pairsift.search(pairsift.demo().output, "a hot drink", k=1)
    """
    from pairsift.sample import sample_list

    folder = Path(output).expanduser().absolute()
    with sample_list(folder) as path:
        return curate(path, folder / "dataset", allow_private_hosts=True, retries=0)
