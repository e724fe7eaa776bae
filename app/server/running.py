"""Running a FastAPI application for the gallery and the annotation page alike."""

import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.types import Lifespan

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import ListenOptions
from pairsift.server.guards import Limits, refusal

_STATIC = Path(__file__).with_name("static")


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError | RequestValidationError):
        problem = error.errors()[0]
        return refusal(400, f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}.")
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, OSError):
        return refusal(500, f"The server cannot use its files ({error.strerror}).")
    return (
        refusal(404, "That pair is not in the dataset. It may have been removed.")
        if isinstance(error, KeyError)
        else refusal(400, str(error))
    )


def new_app(lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """The API pages would load scripts from the internet, and traces would hold queries and annotators' tokens."""
    return FastAPI(
        openapi_url=None,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )


def run(app: FastAPI, page: str, options: ListenOptions, on_ready: Callable[[str], object]) -> None:
    """Serve until interrupted, with `page` at the root."""
    for kind in (HTTPException, PairsiftError, KeyError, OSError, ValidationError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_api_route("/", lambda: FileResponse(_STATIC / page))
    app.mount("/", StaticFiles(directory=_STATIC))
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise PairsiftError(
            f"Cannot listen on {options.host}:{options.port} ({error.strerror}). Try another --port."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(options.host, options.host)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        config = uvicorn.Config(Limits(app), log_level="warning", access_log=False, ws="none", proxy_headers=False)
        server = uvicorn.Server(config)
        # In a thread, so that it also runs in a notebook, whose own event loop is busy.
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            on_ready(address)
            while thread.is_alive():
                time.sleep(0.2)
        finally:
            server.should_exit = True
            thread.join()
