"""Putting the server together, and running it."""

import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError

from pairsift.gallery import Gallery
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ServeOptions
from pairsift.schemas.options import FetchOptions
from pairsift.server.guards import Guards, is_loopback, refusal
from pairsift.server.knn_routes import knn_routes
from pairsift.server.page_routes import page_routes
from pairsift.server.service import SearchService


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError | RequestValidationError):
        problem = error.errors()[0]
        return refusal(400, f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}.")
    return refusal(404, "No such pair.") if isinstance(error, KeyError) else refusal(400, str(error))


def application(gallery: Gallery, options: ServeOptions, token: str | None) -> Guards:
    service = SearchService(
        gallery, FetchOptions(allow_private_hosts=options.allow_private_hosts, retries=0, connections=8)
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)  # the API pages would load scripts from the internet
    for kind in (PairsiftError, KeyError, ValidationError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.include_router(knn_routes(service))
    app.include_router(page_routes(service))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return Guards(app, token)


def run(gallery: Gallery, options: ServeOptions, on_ready: Callable[[str], object]) -> None:
    """Serve until interrupted."""
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise PairsiftError(
            f"Cannot listen on {options.host}:{options.port} ({error.strerror}). Try another --port."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gallery.search("a photo", 1)  # loads the model and the index, so that a fault shows now
        token = None if is_loopback(options.host) else secrets.token_urlsafe(24)
        host = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(options.host, options.host)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        config = uvicorn.Config(
            application(gallery, options, token), log_level="warning", access_log=False, ws="none", proxy_headers=False
        )
        server = uvicorn.Server(config)
        # In a thread, so that it also runs in a notebook, whose own event loop is busy.
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            on_ready(f"{address}?token={token}" if token else address)
            while thread.is_alive():
                time.sleep(0.2)
        finally:
            server.should_exit = True
            thread.join()
