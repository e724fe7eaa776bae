"""Making lists from a web crawl."""

from pairsift.calls import Inputs, names, showing_progress
from pairsift.curation.io.files import location
from pairsift.schemas.base import PathLike
from pairsift.schemas.crawl import ExtractOptions, ExtractSummary
from pairsift.signatures import takes_options


@takes_options(ExtractOptions)
def extract(inputs: Inputs, output: PathLike, options: ExtractOptions) -> ExtractSummary:
    """Find the images with captions in a crawl's pages, and write each pair once, in lists that `curate` reads.

    Calling it again with the same output resumes, and adds the pairs of any new crawl files as further lists.

    Args:
        inputs: WAT or WARC files, folders or globs of them, or a crawl's `wat.paths.gz`. Each can be on this
            machine, or at an s3://, gs:// or https:// address.
        output: The folder for the lists.

    Returns:
        The number of pairs kept, the number of rejects for each reason, and the number of damaged records.

    Example:
        >>> pairsift.extract("crawl/*.warc.wat.gz", "lists", min_words=3)
        >>> pairsift.curate("lists", "pool")
    """
    with showing_progress() as progress:
        from pairsift.pipelines import extract as pipeline

        return pipeline.extract(names(inputs), location(output), options, progress)
