"""A real S3 server and a real Dask cluster, as processes on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from tempfile import NamedTemporaryFile

import psutil
from distributed import Client

from tests.support.data import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def background(*command, **options):
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        for each in [*process.children(recursive=True), process] if process.poll() is None else ():
            each.kill()
        process.wait()


def s3_environment(port):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def s3_server():
    with background(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port := free_port()):
        wait_until(lambda: is_listening(port))
        yield port


_RELAY = """
import asyncio, os, sys
sent, counter = 0, os.open(sys.argv[3], os.O_WRONLY | os.O_CREAT)
async def pipe(reader, writer, counts):
    global sent
    while data := await reader.read(65536):
        sent += counts * len(data)
        os.pwrite(counter, b"%20d" % sent, 0)
        writer.write(data)
        await writer.drain()
    writer.close()
async def join(reader, writer):
    far = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    await asyncio.gather(pipe(reader, far[1], False), pipe(far[0], writer, True))
async def main():
    await (await asyncio.start_server(join, "127.0.0.1", sys.argv[1])).serve_forever()
asyncio.run(main())
"""


@contextmanager
def relay(port, target):
    """A way to the store that a test can cut. Yields a function that gives the bytes that the store has sent."""
    with NamedTemporaryFile() as counter, background(sys.executable, "-c", _RELAY, port, target, counter.name):
        wait_until(lambda: is_listening(port))
        yield lambda: int(os.pread(counter.fileno(), 20, 0) or 0)


@contextmanager
def dask_cluster(folder, workers=2, pinned=False):
    """Workers of one thread each, if `pinned` on a core of their own. Yields the scheduler's address and a client."""
    dask, quiet = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        stack.enter_context(background(*dask, "scheduler", "--port", port, *quiet, cwd=folder))
        for number in range(workers):
            pin = ["taskset", "-c", sorted(os.sched_getaffinity(0))[number]] if pinned else []
            stack.enter_context(
                background(*pin, *dask, "worker", address, "--nthreads", 1, "--memory-limit", 0, *quiet, cwd=folder)
            )
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(workers, 60)
        yield address, client
