"""A real HTTP server on loopback addresses, which misbehaves as a test tells it to."""

import asyncio
import socket
import ssl
import threading
import time
from collections import Counter, namedtuple
from types import SimpleNamespace

from aiohttp import request as client_request
from aiohttp import web
from yarl import URL

Seen = namedtuple("Seen", "host path headers time")


def _address(host):
    return f"127.0.{host // 256}.{host % 256}"


class Web:
    """`routes` maps a path to bytes or to a handler. Host n is the nth address from 127.0.0.1."""

    def __init__(self, hosts=4, tls=None):
        self.routes, self.seen = {}, []
        self.active, self.most_active = Counter(), Counter()
        self._hosts, self._tls, self.port = hosts, tls, 0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._runner = None
        self.start()

    def url(self, path, host=1):
        return f"{'https' if self._tls else 'http'}://{_address(host)}:{self.port}{path}"

    def serve(self, path, content, host=1):
        self.routes[path.partition("?")[0]] = content
        return self.url(path, host)

    def requests(self, path):
        return [seen for seen in self.seen if seen.path == path]

    def image_requests(self):
        return [seen.path for seen in self.seen if seen.path != "/robots.txt"]

    def open_connections(self):
        return len(self._runner.server.connections)

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        if self._runner:
            runner, self._runner = self._runner, None
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        for host in range(1, self._hosts + 1):
            await web.TCPSite(self._runner, _address(host), self.port, ssl_context=self._tls).start()
            self.port = self.port or self._runner.addresses[0][1]

    async def _handle(self, request):
        host = request.host.partition(":")[0]
        self.seen.append(Seen(host, request.raw_path, request.headers, time.monotonic()))
        self.active[host] += 1
        self.most_active[host] = max(self.most_active[host], self.active[host])
        try:
            content = self.routes.get(request.path)
            if content is None:
                return web.Response(status=404)
            return web.Response(body=content) if isinstance(content, bytes) else await content(request)
        finally:
            self.active[host] -= 1


def secure_web(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return Web(tls=context)


def closed_port_url(path="/a.jpg", host=1):
    with socket.create_server((f"127.0.0.{host}", 0)) as unused:
        return f"http://127.0.0.{host}:{unused.getsockname()[1]}{path}"


def reply(body=b"", status=200, headers=None, delay=0):
    async def handle(_):
        await asyncio.sleep(delay)
        return web.Response(body=body, status=status, headers=headers)

    return handle


def redirect(target, delay=0, headers=None):
    return reply(status=302, headers={"Location": target} | (headers or {}), delay=delay)


def in_turn(*handlers):
    """Each handler once, and then the last for ever."""
    left = list(handlers)
    return lambda request: (left.pop(0) if len(left) > 1 else left[0])(request)


def endless(chunk, pause):
    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while request.transport and not request.transport.is_closing():
            await response.write(chunk)
            await asyncio.sleep(pause)
        return response

    return handle


def on_narrow_link(body, bytes_a_second):
    """All of its responses share that rate."""
    free_at = 0

    async def handle(request):
        nonlocal free_at
        response = web.StreamResponse(headers={"Content-Length": str(len(body))})
        await response.prepare(request)
        for start in range(0, len(body), 256):
            free_at = max(free_at, time.monotonic()) + 256 / bytes_a_second
            await asyncio.sleep(free_at - time.monotonic())
            await response.write(body[start : start + 256])
        return response

    return handle


def raw(data):
    async def handle(request):
        request.transport.write(data)
        request.transport.close()
        return web.Response()

    return handle


def gated(gate, body):
    """Answers once the threading.Event `gate` is set."""

    async def handle(_):
        while not gate.is_set():
            await asyncio.sleep(0.02)
        return web.Response(body=body)

    return handle


def proxying(prefix, upstream):
    """Routes for a reverse proxy that strips a prefix and rewrites the Host header, as nginx does by default."""

    async def forward(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        url = URL(upstream + request.raw_path.removeprefix(prefix), encoded=True)
        async with client_request(request.method, url, data=await request.read() or None, headers=headers) as answer:
            return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)

    return SimpleNamespace(get=lambda path: forward if path.startswith(prefix) else None)
