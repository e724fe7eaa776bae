"""`serve`: the search page and clip-retrieval's service."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI

from pairsift.gallery import Gallery
from pairsift.schemas.gallery_options import ServeOptions
from pairsift.schemas.options import FetchOptions
from pairsift.server.guards import Guards, is_loopback
from pairsift.server.knn_routes import knn_routes
from pairsift.server.page_routes import page_routes
from pairsift.server.running import new_app, run
from pairsift.server.search_routes import search_routes
from pairsift.server.service import SearchService


def serve_gallery(gallery: Gallery, options: ServeOptions, on_ready: Callable[[str], object]) -> None:
    service = SearchService(
        gallery, FetchOptions(allow_private_hosts=options.allow_private_hosts, retries=0, connections=8)
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    app = new_app(lifespan)
    app.include_router(knn_routes(service))
    app.include_router(search_routes(service))
    app.include_router(page_routes(service))
    token = None if is_loopback(options.host) else secrets.token_urlsafe(24)
    app.add_middleware(Guards, token=token)
    run(app, "gallery.html", options, lambda address: on_ready(f"{address}?token={token}" if token else address))
