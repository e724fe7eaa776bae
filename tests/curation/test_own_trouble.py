"""Trouble on this machine is waited out or stops the run. It is never recorded against a row."""

import errno
import json
import os
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from unittest.mock import Mock

import psutil
import pytest
import trustme

from pairsift import PairsiftError
from pairsift.curation.fetch import client, fetcher, transport
from pairsift.curation.sources.payloads import LocalFile
from tests.support.commands import run, start
from tests.support.data import downloaded_rows, outcomes, small_jpeg, wait_until, write_list
from tests.support.web import Web, closed_port_url, gated, on_narrow_link, reply, secure_web

JPEG = small_jpeg()


def no_descriptors(*_, **__):
    raise OSError(errno.EMFILE, "Too many open files")


def download_process():
    (found,) = [child for child in psutil.Process().children() if child.net_connections("tcp")]
    return found


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "OWN_TROUBLE_RETRIES", 1)


@pytest.mark.parametrize(("rows", "shard_size"), [(800, 20), (2400, 10_000)])
def test_a_low_limit_on_open_files_loses_no_row(tmp_path, rows, shard_size):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    web = Web(hosts=800)
    web.serve("/a.jpg", reply(JPEG, delay=0.02))
    listed = write_list(tmp_path / "list.csv", [(web.url(f"/a.jpg?{n}", 1 + n % 800), "") for n in range(rows)])
    flags = ["-o", tmp_path / "out", "--allow-private-hosts", "--shard-size", shard_size, "--json"]
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, 256))
    said, errors = start("download", listed, *flags, preexec_fn=limit, env=os.environ | {"no_proxy": "*"}).communicate()
    web.stop()
    assert json.loads(said).get("kept") == rows, errors


def test_descriptors_that_run_out_for_a_while_cost_no_row_and_no_retry(web, fetch, monkeypatch):
    def scarce(target):
        return socket.socket(*target[:3]) if next(left) else no_descriptors()

    left = iter([n % 3 == 2 or n > 30 for n in range(999)])
    monkeypatch.setattr(transport, "public_socket", scarce)
    rows = fetch([web.serve("/a.jpg", JPEG, host) for host in range(1, 31)], allow_private_hosts=False, retries=0)
    assert set(outcomes(rows)) == {"kept"}


def test_descriptors_that_stay_short_stop_the_run(web, fetch, monkeypatch, no_waiting):
    urls = [web.serve("/a.jpg", JPEG)]
    monkeypatch.setattr(transport, "public_socket", no_descriptors)
    with pytest.raises(PairsiftError, match=r"Too many open files.*ulimit -n"):
        fetch(urls, allow_private_hosts=False)
    assert outcomes(fetch(urls)) == ["kept"]


def test_a_resolver_without_descriptors_condemns_no_name(fetch, monkeypatch, no_waiting):
    monkeypatch.setattr(socket, "getaddrinfo", no_descriptors)
    with pytest.raises(PairsiftError, match="ulimit -n"):
        fetch(["http://a.test/a.jpg"])


@pytest.mark.parametrize("call", ["stat", "read_bytes"])
@pytest.mark.parametrize("code", [errno.EMFILE, errno.EIO, errno.ESTALE, errno.ENOTCONN])
def test_a_file_is_not_missing_for_lack_of_descriptors_or_of_its_disk(tmp_path, monkeypatch, call, code):
    (tmp_path / "a.jpg").write_bytes(JPEG)
    (tmp_path / "link.jpg").symlink_to("a.jpg")
    with monkeypatch.context() as patch, pytest.raises(PairsiftError, match=f"link.jpg.*{os.strerror(code)}"):
        patch.setattr(Path, call, Mock(side_effect=OSError(code, os.strerror(code))))
        LocalFile(tmp_path, "link.jpg").read(10**6)


def test_no_row_times_out_because_we_filled_the_link(web, fetch):
    web.routes |= {"/quick": reply(status=404, delay=0.05), "/a.jpg": on_narrow_link(JPEG, 25 * len(JPEG))}
    paths = [f"/quick?{n}" for n in range(300)] + [f"/a.jpg?{n}" for n in range(120)]
    rows = fetch([web.url(path, host=1 + n % 30) for n, path in enumerate(paths)], timeout=3)
    assert outcomes(rows) == ["not_found"] * 300 + ["kept"] * 120


def test_a_machine_without_authorities_stops_and_resumes_once_mended(fetch, tmp_path, monkeypatch):
    web = secure_web(authority := trustme.CA())
    urls = [web.serve("/a.jpg", JPEG)]
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
    with pytest.raises(PairsiftError, match="no certificate authorities"):
        fetch(urls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    assert outcomes(fetch(urls)) == ["kept"]
    web.stop()


@pytest.mark.parametrize("fault", ["does not answer", "cannot be found", "wants another name or password"])
def test_a_broken_proxy_stops_the_run(web, fetch, names, monkeypatch, no_waiting, fault):
    web.serve("/robots.txt", reply(status=407))
    proxies = {"does not answer": closed_port_url(""), "cannot be found": "http://proxy.test"}
    monkeypatch.setenv("http_proxy", proxies.get(fault, web.url("")).replace("//", "//me:secret@"))
    with pytest.raises(PairsiftError, match=f"The proxy {fault}") as error:
        fetch(["http://far.test/a.jpg"])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("accident", ["stalls", "dies"])
def test_the_download_process(web, fetch, monkeypatch, accident):
    monkeypatch.setattr(fetcher, "WORTH_A_PROCESS", 0)
    urls = [web.serve("/a.jpg", gated(gate := Event(), JPEG))]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fetch, urls, timeout=2, retries=0)
        wait_until(web.image_requests)
        process = download_process()
        if accident == "dies":
            process.kill()
            with pytest.raises(PairsiftError, match="The process that downloads has ended"):
                running.result()
        else:
            process.send_signal(signal.SIGSTOP)
            gate.wait(3.5)
            process.send_signal(signal.SIGCONT)
            wait_until(lambda: len(web.image_requests()) == 2 or running.done())
        gate.set()
    assert outcomes(fetch(urls, timeout=2, retries=0)) == ["kept"]
    assert not process.is_running()


def test_a_download_that_reached_nothing_is_an_error(web, tmp_path, capsys):
    url = web.serve("/a.jpg", JPEG)
    listed = write_list(tmp_path / "list.csv", [(url, "a"), (url, "a"), ("no address", "b")])
    code, _ = run(capsys, "download", listed, "-o", tmp_path / "out")
    assert "--allow-private-hosts" in code
    assert outcomes(downloaded_rows(tmp_path / "out")) == ["private_address", "repeat", "bad_url"]
    code, text = run(capsys, "download", listed, "-o", tmp_path / "out", "--allow-private-hosts")
    assert code == 0
    assert "Its speed was limited by" in text
