"""Indexing, searching and serving a dataset."""

from collections.abc import Callable
from typing import Any

from pairsift.api.calls import announce, showing_progress, user_errors
from pairsift.curation.io.files import PathLike, location
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import IndexOptions, SearchOptions, ServeOptions
from pairsift.schemas.index import IndexReport, Modality


def index(dataset: PathLike, **options: Any) -> dict[Modality, IndexReport]:
    """Build or extend the image and caption indices, and report what was measured."""
    settings = IndexOptions.parse(options)
    with showing_progress() as progress:
        from pairsift.pipelines import index as indexing

        return indexing.index(location(dataset), settings, progress)


def search(dataset: PathLike, text: str | None = None, k: int = 10, **options: Any) -> list[dict[str, Any]]:
    """Hits for one of `text`, `image` and `queries`, best first. For many searches, keep a Gallery open."""
    settings = SearchOptions.parse(options)
    if sum(given is not None for given in (text, settings.image, settings.queries)) != 1:
        raise PairsiftError("Give one of a text, --image and --queries.")
    how = settings.model_dump(include={"among", "where", "exact"})
    with showing_progress("Searching"):
        from pairsift.curation.index.queries import as_query, read_query_file
        from pairsift.gallery import Gallery

        gallery = Gallery(dataset, **settings.for_gallery())
        if settings.queries is None:
            return gallery.search(settings.image or text or "", k, **how)
        lines = read_query_file(settings.queries)
        found = gallery.search_batch([as_query(line, settings.queries.parent) for line in lines], k, **how)
    return [
        {"query": line, "rank": rank} | hit
        for line, hits in zip(lines, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]


def serve(dataset: PathLike, on_ready: Callable[[str], object] = announce, **options: Any) -> None:
    """Serve the search page until interrupted. `on_ready` is called with its address."""
    settings = ServeOptions.parse(options)
    from pairsift.gallery import Gallery
    from pairsift.server.gallery_app import serve_gallery

    with user_errors():
        serve_gallery(Gallery(dataset, **settings.for_gallery()), settings, on_ready)
