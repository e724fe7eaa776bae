import gc
import os
import signal
import socket
from contextlib import nullcontext

import pytest
from hypothesis import settings

import pairsift
from pairsift.curation.encoders.hub import configure_hub
from tests.support.data import downloaded_rows, write_list
from tests.support.remembering import remembering_vectors
from tests.support.web import Web

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
configure_hub()  # also for the libraries that the tests compare with
# A shell starts background jobs with Ctrl-C ignored, which the processes that the tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(20_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def _vectors_are_computed_once(request):
    """Except in the tests of the encoders themselves."""
    with nullcontext() if request.path.stem in ("test_encoders", "test_devices") else remembering_vectors():
        yield


@pytest.fixture
def web(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, ",".join(f"127.0.0.{host}" for host in range(1, 31)))
    server = Web(hosts=30)
    yield server
    server.stop()


@pytest.fixture
def names(monkeypatch):
    """A resolver for `.test` names, which never reach a real one. Each maps to a list of answers, in turn.

    An answer is an address, a tuple of them, or the number of an error.
    """
    answers, real = {}, socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if str(host).endswith(".test"):
            look_up.asked.append(host)
            left = answers.get(host, [socket.EAI_NONAME])
            host = left.pop(0) if len(left) > 1 else left[0]
            if isinstance(host, tuple):
                return [found for address in host for found in real(address, *arguments, **options)]
            if isinstance(host, int):
                raise socket.gaierror(host, "no answer")
        return real(host, *arguments, **options)

    look_up.answers, look_up.asked = answers, []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return look_up


@pytest.fixture
def fetch(tmp_path):
    """Download URLs through the whole product, and return their rows in order."""

    def run(urls, **options):
        path = write_list(tmp_path / "list.csv", [(url, f"caption {n}") for n, url in enumerate(urls)])
        run.summary = pairsift.download(path, tmp_path / "out", **{"allow_private_hosts": True} | options)
        rows = downloaded_rows(tmp_path / "out")
        assert len(rows) == len(urls) == run.summary.rows
        return rows

    return run


def pytest_make_parametrize_id(val, argname):
    """Parallel workers must agree on the tests' names, and a gzip or zip file holds the time at which it was made."""
    return argname if isinstance(val, bytes) else None
