"""The downloader against real servers that misbehave."""

import asyncio
import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
import trustme
from aiohttp.web import Response

from pairsift import PairsiftError
from pairsift.curation.fetch import outage
from tests.support.data import downloaded_rows, outcomes, small_jpeg, wait_until
from tests.support.web import closed_port_url, endless, gated, in_turn, raw, redirect, reply, secure_web

JPEG = small_jpeg()


def test_each_fault_has_its_reason(web, fetch):
    cases = [
        (JPEG, "kept"),
        (reply(JPEG, status=203), "kept"),
        (reply(gzip.compress(JPEG), headers={"Content-Encoding": "gzip"}), "kept"),
        (reply(status=404), "not_found"),
        (reply(status=403), "http_refused"),
        (reply(status=500), "server_error"),
        (b"<html>Moved house</html>", "not_an_image"),
        (b"", "not_an_image"),
        (JPEG[:-600], "not_an_image"),
        (endless(b"x" * 65536, 0), "too_many_bytes"),
        (b"x" * 300_000, "too_many_bytes"),
        (reply(gzip.compress(bytes(50_000_000)), headers={"Content-Encoding": "gzip"}), "too_many_bytes"),
        (endless(b"x", 0.1), "timeout"),
        (reply(JPEG, delay=60), "timeout"),
        (redirect("/14"), "too_many_redirects"),
        (redirect("/15", delay=0.7), "timeout"),
        (redirect("file:///etc/passwd"), "bad_url"),
        (redirect("http://[broken"), "bad_url"),
        (raw(b"SSH-2.0-OpenSSH\r\n\xff\xfe"), "connection_failed"),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\nshort"), "connection_failed"),
        (redirect("/0"), "kept"),
        (raw(b"HTTP/1.1 302 Found\r\nLocation: /caf\xe9\r\nContent-Length: 0\r\n\r\n"), "not_found"),
    ]
    urls = [web.serve(f"/{n}", content, host=n + 1) for n, (content, _) in enumerate(cases)]
    bad = [
        "file:///etc/passwd",
        "ftp://127.0.0.1/a.jpg",
        "a.jpg",
        "",
        "http://",
        "http://a..test/",
        "http://127.0.0.1:99999/",
    ]
    rows = fetch([*urls, closed_port_url(), *bad], timeout=2, retries=0, max_bytes=200_000)
    assert outcomes(rows) == [reason for _, reason in cases] + ["connection_failed"] + ["bad_url"] * len(bad)
    assert fetch.summary.transient == 7


def test_private_addresses_are_refused_however_they_are_spelt(web, fetch, names):
    web.serve("/a.jpg", JPEG)
    names.answers["inside.test"] = ["127.0.0.1"]
    hosts = ["127.0.0.1", "localhost", "inside.test", "[::ffff:127.0.0.1]", "0x7f.1", "2130706433", "127.1"]
    urls = [f"http://{host}:{web.port}/a.jpg" for host in hosts]
    found = outcomes(fetch(urls, allow_private_hosts=False))
    assert found[:5] == ["private_address"] * 5
    assert set(found[5:]) <= {"private_address", "bad_url"}
    assert web.seen == []
    assert outcomes(fetch(urls))[:3] == ["kept"] * 3, "adding the flag fetches those rows"


def test_a_name_with_several_addresses_is_judged_by_each(web, fetch, names, monkeypatch):
    monkeypatch.setattr("pairsift.curation.fetch.guards.is_public", lambda address: address == "127.0.0.3")
    names.answers |= {"inside.test": [("::1", "127.0.0.1")], "both.test": [("127.0.0.2", "127.0.0.3")]}

    async def local_address(request):
        reached.append(request.transport.get_extra_info("sockname")[0])
        return Response(body=JPEG)

    reached, web.routes["/a.jpg"] = [], local_address
    rows = fetch([f"http://{name}:{web.port}/a.jpg" for name in names.answers], allow_private_hosts=False)
    assert outcomes(rows) == ["private_address", "kept"]
    assert reached == ["127.0.0.3"]


def test_a_redirect_to_a_private_address_is_refused(web, fetch, monkeypatch):
    monkeypatch.setattr("pairsift.curation.fetch.guards.is_public", lambda address: address == "127.0.0.1")
    secret = web.serve("/secret.jpg", JPEG, host=2)
    rows = fetch([web.serve("/a.jpg", JPEG), web.serve("/b.jpg", redirect(secret))], allow_private_hosts=False)
    assert outcomes(rows) == ["kept", "private_address"]
    assert {seen.host for seen in web.seen} == {"127.0.0.1"}


def test_requests_are_honest_and_urls_are_sent_as_written(web, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.serve("/é b.jpg", reply(JPEG, headers={"Set-Cookie": "who=you"}))
    rows = fetch(
        [web.url("/é b.jpg?sig=a%2Fb%3D&x=1,2#top"), web.url("/é b.jpg?\r\nEvil: 1")], user_agent_token="mylab"
    )
    assert outcomes(rows) == ["kept", "kept"]
    assert "/%C3%A9%20b.jpg?sig=a%2Fb%3D&x=1,2" in web.image_requests()
    for seen in web.seen:
        assert seen.headers["User-Agent"].startswith("pairsift/")
        assert seen.headers["User-Agent"].endswith("mylab")
        assert not {"Authorization", "Cookie", "Evil"} & set(seen.headers)


def test_opt_outs_hold_on_every_hop_and_are_final(web, fetch):
    web.serve("/robots.txt", b"User-agent: *\nDisallow: /private/\nAllow: /private/open*\n")
    hidden = web.serve("/private/a.jpg", JPEG, host=2)
    urls = [
        hidden,
        web.serve("/to-private", redirect(hidden)),
        web.serve("/private/open.jpg", JPEG),
        web.serve("/tagged", reply(JPEG, headers={"X-Robots-Tag": "noindex, max-image-preview:none"})),
        web.serve("/tagged-hop", redirect("/private/open.jpg", headers={"X-Robots-Tag": "noai"})),
        web.serve("/other-bot", reply(JPEG, headers={"X-Robots-Tag": "googlebot: noindex"})),
    ]
    expected = ["robots_txt", "robots_txt", "kept", "opted_out", "opted_out", "kept"]
    assert outcomes(fetch(urls)) == expected
    assert not web.requests("/private/a.jpg")
    assert len(web.requests("/robots.txt")) == 2, "once for each host"
    web.seen.clear()
    assert outcomes(fetch(urls, retry_failed=True)) == expected
    assert web.seen == []


@pytest.mark.parametrize(
    ("robots", "outcome"),
    [
        (reply(status=500), "server_error"),
        (reply(status=403), "kept"),
        (redirect("/rules"), "robots_txt"),
        (redirect("/robots.txt"), "kept"),
        (endless(b"# padding\n" * 5000, 0), "kept"),
        (b"\xef\xbb\xbfUser-agent: PairSift\r\nDisallow: /\r\n", "robots_txt"),
        (b"User-agent: GPTBot\nDisallow: /\n", "kept"),
        (reply(b"User-agent: *\nDisallow: /", status=203), "robots_txt"),
        pytest.param(b"User-agent: *\n" + b"Disallow: /b*\n" * 9000 + b"Disallow: /a", "robots_txt", id="large"),
    ],
)
def test_robots_txt_in_every_state(web, fetch, robots, outcome):
    web.routes |= {"/robots.txt": robots, "/rules": b"User-agent: *\nDisallow: /"}
    assert outcomes(fetch([web.serve("/a.jpg", JPEG)], retries=0)) == [outcome]


def test_blocked_domains_are_never_contacted(web, fetch, names, tmp_path):
    (tmp_path / "blocked.txt").write_text("# ours\r\n\r\nBad.TEST\r\n0.0.0.0 ads.test\r\nhttps://worse.test/x\r\n")
    names.answers["notbad.test"] = ["127.0.0.1"]
    web.serve("/a.jpg", JPEG)
    urls = [f"http://{name}:{web.port}/a.jpg" for name in ("bad.test", "cdn.BAD.test.", "ads.test", "notbad.test")]
    rows = fetch(
        [*urls, web.serve("/hop", redirect("http://worse.test/a.jpg"))], block_domains=tmp_path / "blocked.txt"
    )
    assert outcomes(rows) == ["blocked_domain"] * 3 + ["kept", "blocked_domain"]
    assert names.asked == ["notbad.test"]


def test_dns_is_cached_and_a_temporary_failure_is_retried(web, fetch, names):
    names.answers |= {"flaky.test": [socket.EAI_AGAIN, socket.EAI_AGAIN, "127.0.0.1"], "down.test": [socket.EAI_AGAIN]}
    web.serve("/a.jpg", JPEG)
    urls = [
        f"http://{name}:{web.port}/a.jpg?{n}" for name in ("flaky.test", "gone.test", "down.test") for n in range(20)
    ]
    assert outcomes(fetch(urls)) == ["kept"] * 20 + ["no_such_host"] * 20 + ["dns_failure"] * 20
    assert (names.asked.count("flaky.test"), names.asked.count("gone.test")) == (3, 1)


def test_tls_is_verified(fetch, tmp_path, monkeypatch):
    trusted, stranger = trustme.CA(), trustme.CA()
    servers = [secure_web(trusted), secure_web(stranger)]
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    urls = [servers[0].serve("/a", JPEG), servers[0].url("/a", host=2), servers[1].serve("/a", JPEG)]
    assert outcomes(fetch(urls)) == ["kept", "bad_certificate", "bad_certificate"]
    (tmp_path / "ca.pem").write_bytes(trusted.cert_pem.bytes() + stranger.cert_pem.bytes())
    assert outcomes(fetch(urls, retry_failed=True)) == ["kept", "bad_certificate", "kept"]
    for server in servers:
        server.stop()


def test_the_proxy_variables_are_used_and_the_guard_still_holds(web, fetch, names, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url("", host=2))
    monkeypatch.setenv("no_proxy", "direct.test")
    monkeypatch.setattr("pairsift.curation.fetch.guards.is_public", lambda address: address == "127.0.0.3")
    names.answers |= {"far.test": ["127.0.0.3"], "direct.test": ["127.0.0.3"], "inside.test": ["127.0.0.4"]}
    web.serve("/a.jpg", JPEG)
    urls = [f"http://{name}:{web.port}/a.jpg" for name in ("far.test", "direct.test", "inside.test")]
    assert outcomes(fetch(urls, allow_private_hosts=False)) == ["kept", "kept", "private_address"]
    # A proxy is asked for the whole URL, and a server only for the path.
    assert {seen.path for seen in web.seen if "a.jpg" in seen.path} == {urls[0], "/a.jpg"}


def test_the_limit_per_host_holds_across_shards(web, fetch):
    web.serve("/a.jpg", reply(JPEG, delay=0.6))
    rows = fetch([web.url(f"/a.jpg?{n}", host=1 + n % 2) for n in range(16)], per_host=2, shard_size=4)
    assert set(outcomes(rows)) == {"kept"}
    assert web.most_active == {"127.0.0.1": 2, "127.0.0.2": 2}


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_pauses_that_host_alone(web, fetch, as_date):
    async def slow_down(_):
        return Response(
            status=429, headers={"Retry-After": formatdate(time.time() + 3, usegmt=True) if as_date else "2"}
        )

    busy = web.serve("/busy", in_turn(slow_down, reply(JPEG)))
    web.serve("/a.jpg", JPEG)
    urls = [busy, web.url("/a.jpg?same-host"), web.url("/a.jpg?other-host", host=2)]
    assert outcomes(fetch(urls, per_host=1)) == ["kept"] * 3
    refused, *later = [seen for seen in web.seen if seen.host == "127.0.0.1" and seen.path != "/robots.txt"]
    assert all(seen.time - refused.time >= 1.9 for seen in later)
    assert web.requests("/a.jpg?other-host")[0].time < later[0].time


def test_hosts_that_keep_refusing_or_hanging_are_left_alone(web, fetch):
    web.routes |= {"/day": reply(status=429, headers={"Retry-After": "86400"}), "/busy": reply(status=503)}
    web.routes |= {"/hang": reply(delay=60), "/a.jpg": JPEG}
    paths = ["/day", "/busy", "/hang", "/a.jpg"]
    rows = fetch([web.url(f"{path}?{n}", host) for host, path in enumerate(paths, 1) for n in range(100)], timeout=1.5)
    assert outcomes(rows).count("kept") == 100
    assert fetch.summary.transient == 300
    for path in paths[:3]:
        assert sum(request.startswith(path) for request in web.image_requests()) <= 30


def test_a_stalled_host_holds_up_no_other_in_a_sorted_list(web, fetch, tmp_path):
    gate = threading.Event()
    web.routes |= {"/slow": gated(gate, JPEG), "/a.jpg": JPEG}
    urls = [web.url(f"/slow?{n}") for n in range(30)] + [web.url(f"/a.jpg?{n}", host=2) for n in range(30)]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fetch, urls, shard_size=10, timeout=120)
        try:
            wait_until(lambda: len(list((tmp_path / "out").glob("*_stats.json"))) == 3 or running.done())
        finally:
            gate.set()
        assert outcomes(running.result()) == ["kept"] * 60


def test_retry_failed_redoes_only_the_transient_rows(web, fetch):
    urls = [web.serve("/ok", JPEG), web.url("/gone"), web.serve("/later", reply(status=500))]
    before = fetch(urls, retries=0)
    web.routes |= {"/later": JPEG, "/gone": JPEG}
    web.seen.clear()
    assert fetch(urls) == before
    assert web.seen == []
    after = fetch(urls, retry_failed=True)
    assert outcomes(after) == ["kept", "not_found", "kept"]
    assert [row["uid"] for row in after] == [row["uid"] for row in before]
    assert web.image_requests() == ["/later"]


def test_an_outage_stops_the_run_and_it_resumes_cleanly(web, fetch, tmp_path):
    async def dying(request):
        """The server ends in the middle of the second shard, but only once the first is committed."""
        if int(request.query_string) < 70:
            return Response(body=JPEG)
        while not any((tmp_path / "out/.pairsift/commits").glob("0*.json")):
            await asyncio.sleep(0.02)
        if stopping.acquire(blocking=False):
            threading.Thread(target=web.stop).start()
        await asyncio.sleep(60)

    stopping = threading.Lock()
    web.serve("/a.jpg", dying)
    urls = [web.url(f"/a.jpg?{n}", host=1 + n % 5 + 5 * (n >= 50)) for n in range(300)]
    for _ in range(2):  # the second run has seen no download work, and relies on the first one's shards
        with pytest.raises(PairsiftError, match="nearly every download is failing with connection_failed"):
            fetch(urls, shard_size=50, retries=0, timeout=100)
        assert len(list((tmp_path / "out").glob("*_stats.json"))) == 1
    web.serve("/a.jpg", JPEG)
    web.start()
    assert outcomes(fetch(urls, shard_size=50)) == ["kept"] * 300


def test_a_list_of_mostly_dead_links_finishes(web, fetch, names):
    web.serve("/a.jpg", JPEG)
    dead = [f"http://gone{n}.test/a.jpg" for n in range(150)] + [closed_port_url(f"/{n}") for n in range(150)]
    rows = fetch([*dead, web.url("/a.jpg"), *(f"{url}?again" for url in dead)], shard_size=100, retries=0)
    assert outcomes(rows).count("kept") == 1


def test_no_network_from_the_start_stops_the_run(fetch, names, monkeypatch, tmp_path):
    monkeypatch.setattr(outage, "BLIND_FAILURES", 100)
    urls = [f"http://host{n}.test/a.jpg" for n in range(200)]
    with pytest.raises(PairsiftError, match=r"no_such_host.*no host has answered"):
        fetch(urls)
    fetch(urls, keep_going=True)
    assert set(outcomes(downloaded_rows(tmp_path / "out"))) == {"no_such_host"}
