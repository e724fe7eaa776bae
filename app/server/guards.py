"""What keeps other sites' pages, and other machines, away from a server on a user's computer."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 48_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


class Limits:
    """For every server: a cap on requests, and headers that keep its pages to themselves."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        handler, headers = self._app, Headers(raw=scope.get("headers", []))
        if "transfer-encoding" in headers or not (length := headers.get("content-length", "0")).isdecimal():
            handler = refusal(413, "A request must state its length.")
        elif int(length) > MAX_REQUEST_BYTES:
            handler = refusal(413, f"That is too large. The limit is {MAX_REQUEST_BYTES // 10**6} MB.")
        await handler(scope, receive, send_with_headers)


class Guards:
    """For a server that trusts whoever is on its machine, or else holds its token in a cookie."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._objection(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (handler or self._app)(scope, receive, send)

    def _objection(self, request: HTTPConnection) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        cookie = f"pairsift-token-{request.scope['server'][1]}"  # a browser shares cookies between a host's ports
        try:
            name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}")).netloc
        except ValueError:
            return refusal(400, "Bad Host or Origin.")
        # A site can point its own name at 127.0.0.1, and would then count as the same origin.
        if self._token is None and not is_loopback(name):
            return refusal(403, "Use this server as localhost or 127.0.0.1.")
        opens_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if origin != host or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not opens_page):
            return refusal(403, "Requests from other sites are refused.")
        if self._token is None or self._is_token(request.cookies.get(cookie)):
            return None
        if self._is_token(headers.get("authorization", "").removeprefix("Bearer ")):
            return None
        if self._is_token(request.query_params.get("token")):
            if request.scope["path"] != "/":
                return None
            response = RedirectResponse(f"/?{request.url.remove_query_params('token').query}".removesuffix("?"))
            response.set_cookie(cookie, self._token, httponly=True)
            return response
        return refusal(401, "Open the address, with its token, that the server printed.")

    def _is_token(self, offered: str | None) -> bool:
        return secrets.compare_digest((offered or "").encode(), (self._token or "").encode())
