"""Indexing, searching and serving a dataset."""

from collections.abc import Callable

from pairsift.calls import announce, showing_progress, user_errors
from pairsift.curation.io.files import location
from pairsift.schemas.base import PathLike
from pairsift.schemas.errors import OptionError
from pairsift.schemas.gallery_options import IndexOptions, SearchOptions, ServeOptions
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import IndexReport, Modality
from pairsift.signatures import takes_options


@takes_options(IndexOptions)
def index(dataset: PathLike, options: IndexOptions) -> dict[Modality, IndexReport]:
    """Build or extend the nearest-neighbour indices that keep the search of a large dataset fast.

    Args:
        dataset: The dataset's folder. The indices are stored inside it.

    Returns:
        For `images` and for `captions`, the index's size and its measured recall and speed.

    Example:
        >>> print(pairsift.index("gallery", recall=0.99)["images"].index_bytes)
    """
    with showing_progress() as progress:
        from pairsift.pipelines import index as pipeline

        return pipeline.index(location(dataset), options, progress)


@takes_options(SearchOptions)
def search(dataset: PathLike, text: str | None = None, k: int = 10, *, options: SearchOptions) -> list[Hit]:
    """Find the images or captions that best match a text or an image.

    Give one of `text`, `image` and `queries`. For many searches, keeping a `Gallery` open is faster.

    Args:
        dataset: The dataset's folder.
        text: What to look for.
        k: The number of hits for each query.

    Returns:
        The hits, best first. Each is a dict with `url`, `caption`, `score`, `key`, the ids and the image's size.

    Example:
        >>> for hit in pairsift.search("gallery", "a dog on a beach", k=5):
        ...     print(hit["score"], hit["url"])
    """
    if sum(given is not None for given in (text, options.image, options.queries)) != 1:
        raise OptionError("Give one of text, image and queries.", "Give one of a text, --image and --queries.")
    with showing_progress("Searching"):
        from pairsift.curation.index.queries import as_query, read_query_file
        from pairsift.gallery import Gallery

        gallery, how = Gallery(dataset, **options.for_gallery()), (k, options.among, options.where, options.exact)
        if options.queries is None:
            return gallery.search(options.image or text or "", *how)
        lines = read_query_file(options.queries)
        found = gallery.search_batch([as_query(line, options.queries.parent) for line in lines], *how)
    return [
        {"query": line, "rank": rank, **hit}
        for line, hits in zip(lines, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]


@takes_options(ServeOptions)
def serve(dataset: PathLike, on_ready: Callable[[str], object] | None = None, *, options: ServeOptions) -> None:
    """Serve a search page and clip-retrieval's HTTP API for a dataset, until interrupted.

    Args:
        dataset: The dataset's folder.
        on_ready: Is called with the page's address. By default, the address is printed.

    Example:
        >>> pairsift.serve("gallery", port=8000)
    """
    from pairsift.gallery import Gallery
    from pairsift.server.gallery_app import serve_gallery

    with user_errors():
        serve_gallery(Gallery(dataset, **options.for_gallery()), options, on_ready or announce)
