"""A web on loopback with the hosts of a real list. Its delays and fates are assumptions: see docs/benchmarks.md."""

import asyncio
import io
import multiprocessing
import random
import resource
import socket
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import uvloop
from PIL import Image

PORT = 18081
LARGE_HOST_ROWS = 20
PICTURE_BYTES = 3000


@dataclass
class Host:
    address: str
    round_trip: float
    # "answers", "silent", "refuses", or "strict": 429 above four requests at once.
    fate: str = "answers"
    active: int = 0
    most_active: int = 0


class ModelWeb:
    def __init__(self, data, rows, half_on_one_host=False):
        sample = pq.read_table(data / "web-hosts.parquet")["host"].to_pylist()
        chance = random.Random(0)
        hosts = {rank: _host(rank, count, chance) for rank, count in sorted(Counter(sample).items())}
        self.rows = [hosts[sample[row % len(sample)]] for row in range(rows)]
        if half_on_one_host:
            hosts[-1] = Host("127.2.0.1", round_trip=0.2)
            self.rows = [host for other in self.rows for host in (other, hosts[-1])][:rows]
        self.hosts = {host.address: host for host in hosts.values()}
        self.missing = [chance.random() < 0.15 for _ in range(rows)]
        self.pictures = [_small_copy(path) for path in sorted((data / "coco").rglob("*.jpg"))[:200]]

    @property
    def alive(self):
        rows = zip(self.rows, self.missing, strict=True)
        return sum(host.fate in ("answers", "strict") and not missing for host, missing in rows)

    def write_list(self, path):
        urls = [f"http://{host.address}:{PORT}/{row}.jpg" for row, host in enumerate(self.rows)]
        pq.write_table(pa.table({"url": urls, "caption": [f"picture {row}" for row in range(len(urls))]}), path)
        return path

    @contextmanager
    def serving(self):
        """Yields a dictionary, which on leaving is filled with what the hosts saw."""
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(self._serve(theirs)))
        server.start()
        theirs.close()
        try:
            yield (seen := ours.recv())
            ours.send("stop")
            seen |= ours.recv()
        finally:
            server.kill()

    async def _serve(self, parent):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        loop, statuses, stop = asyncio.get_running_loop(), Counter(), asyncio.Event()
        for host in self.hosts.values():
            if host.fate != "refuses":
                listener = socket.create_server((host.address, PORT))
                await loop.create_server(
                    lambda host=host: _Connection(self, host, statuses), sock=listener, backlog=999
                )
        parent.send({})
        loop.add_reader(parent, stop.set)
        await stop.wait()
        rows = Counter(host.address for host in self.rows)
        small = [host for host in self.hosts.values() if rows[host.address] < 0.002 * len(self.rows)]
        parent.send(
            {
                "requests": statuses.total(),
                "429s": statuses[429],
                "most_on_a_small_host": max(host.most_active for host in small),
                "most_on_any_host": max(host.most_active for host in self.hosts.values()),
            }
        )


class _Connection(asyncio.Protocol):
    def __init__(self, web, host, statuses):
        self._web, self._host, self._statuses = web, host, statuses
        self._received, self._round_trips, self._is_active = b"", 3, False

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._received += data
        if not self._received.endswith(b"\r\n\r\n"):
            return
        request, self._received, host = self._received, b"", self._host
        self._is_active, host.active = True, host.active + 1
        host.most_active = max(host.most_active, host.active)
        if host.fate == "silent":
            return
        name = request.split(b" ", 2)[1][1:-4]
        status = 200 if name.isdigit() and not self._web.missing[int(name)] else 404
        status = 429 if host.fate == "strict" and host.active > 4 else status
        # Bytes after a JPEG's end make each file distinct, as on the web.
        body = self._web.pictures[int(name) % len(self._web.pictures)] + name if status == 200 else b""
        delay = self._round_trips * host.round_trip + random.lognormvariate(-2.5, 0.8)
        self._round_trips = 1
        asyncio.get_running_loop().call_later(
            delay, self._answer, status, body, b"connection: close" in request.lower()
        )

    def _answer(self, status, body, closing):
        if self._is_active:
            self._end_request()
            self._statuses[status] += 1
            self._transport.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
            if closing:
                self._transport.close()

    def connection_lost(self, _):
        self._end_request()

    def _end_request(self):
        self._host.active -= self._is_active
        self._is_active = False


def _host(rank, rows, chance):
    address = f"127.1.{rank // 250}.{rank % 250 + 1}"
    if rows >= LARGE_HOST_ROWS:
        return Host(address, round_trip=0.03)
    (fate,) = chance.choices(["silent", "refuses", "strict", "answers"], [4, 6, 10, 80])
    return Host(address, min(1, chance.lognormvariate(-2.3, 0.7)), fate)


def _small_copy(path):
    with Image.open(path) as photo:
        picture = photo.convert("RGB")
    for side in range(160, 0, -8):
        picture.thumbnail((side, side))
        picture.save(file := io.BytesIO(), "JPEG")
        if file.tell() <= PICTURE_BYTES:
            return file.getvalue()
