"""How hard real servers are asked, and what the summary says held a run back."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from aiohttp.web import Response

from pairsift.curation.fetch import fetcher, hosts
from pairsift.curation.fetch.fetcher import Fetcher
from pairsift.schemas.options import FetchOptions
from tests.support.data import outcomes, small_jpeg, wait_until
from tests.support.web import Web, gated, reply

JPEG = small_jpeg()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_a_large_host_gets_more_requests_and_small_ones_do_not(web, fetch):
    web.serve("/a.jpg", reply(JPEG, delay=0.2))
    urls = [web.url(f"/a.jpg?{n}", host=1 if n % 10 else 2 + n // 10 % 9) for n in range(600)]
    assert set(outcomes(fetch(urls, per_host=20))) == {"kept"}
    assert 8 < web.most_active.pop("127.0.0.1") <= 20
    assert max(web.most_active.values()) <= 4
    assert (fetch.summary.limited_by, fetch.summary.limiting_host) == ("host", f"127.0.0.1:{web.port}")


def test_a_host_that_answers_429_is_asked_less_and_loses_no_row(web, fetch):
    async def strict(_):
        if web.active["127.0.0.1"] > 2:
            return Response(status=429)
        await asyncio.sleep(0.03)
        return Response(body=JPEG)

    assert set(outcomes(fetch([web.serve(f"/a.jpg?{n}", strict) for n in range(150)]))) == {"kept"}
    assert len(web.image_requests()) <= 155


def test_crawl_delay_spaces_one_hosts_requests(web, fetch):
    async def robots(request):
        return Response(text="User-agent: *\nCrawl-delay: 0.4\nDisallow: /no" if "127.0.0.1" in request.host else "")

    web.routes |= {"/robots.txt": robots, "/a.jpg": reply(JPEG, delay=0.05)}
    urls = [web.url(f"{path}?{n}", host) for n in range(5) for host, path in [(1, "/a.jpg"), (2, "/a.jpg"), (1, "/no")]]
    assert outcomes(fetch(urls)) == ["kept", "kept", "robots_txt"] * 5
    times = [seen.time for seen in web.seen if seen.host == "127.0.0.1" and seen.path != "/robots.txt"]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.4
    assert web.most_active["127.0.0.1"] == 1


@pytest.mark.parametrize("other_rows", [0, 20])
def test_a_crawl_delay_holds_up_a_mixed_list_only_so_long(web, fetch, monkeypatch, other_rows):
    monkeypatch.setattr(hosts, "LONGEST_PAUSE", 0.5)
    web.routes |= {"/robots.txt": b"User-agent: *\nCrawl-delay: 0.3", "/a.jpg": JPEG}
    urls = [web.url(f"/a.jpg?{n}") for n in range(10)] + [web.url("/a.jpg", host=2 + n) for n in range(other_rows)]
    found = outcomes(fetch(urls))
    assert set(found[:10]) == ({"kept", "rate_limited"} if other_rows else {"kept"})
    assert set(found[10:]) <= {"kept"}
    assert set(outcomes(fetch(urls, retry_failed=True))) == {"kept"}


def test_many_hosts_that_hang_leave_room_for_the_rest(fetch):
    gate, web = threading.Event(), Web(hosts=61)
    web.routes |= {"/slow": gated(gate, JPEG), "/a.jpg": JPEG}
    urls = [web.url(f"/slow?{n}", host=2 + n % 60) for n in range(100)] + [web.url(f"/a.jpg?{n}") for n in range(50)]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fetch, urls, timeout=120)
        try:
            wait_until(lambda: sum(path.startswith("/a") for path in web.image_requests()) == 50 or running.done())
        finally:
            gate.set()
        assert set(outcomes(running.result())) == {"kept"}
    assert (fetch.summary.limited_by, fetch.summary.limiting_host) == ("network", None)
    web.stop()


def test_connections_is_a_cap_that_counts_idle_sockets(web, fetch):
    async def count_sockets(_):
        await asyncio.sleep(0.05)
        open_at_once.append(web.open_connections())
        return Response(body=JPEG)

    open_at_once, web.routes["/a.jpg"] = [], count_sockets
    assert set(outcomes(fetch([web.url(f"/a.jpg?{n}", host=1 + n % 30) for n in range(90)], connections=5))) == {"kept"}
    assert max(open_at_once) <= 6, "one may be closing"


def test_downloads_do_not_outrun_their_reader(web):
    urls = [web.serve(f"/a.jpg?{n}", JPEG, host=1 + n % 30) for n in range(1900)]
    with closing(Fetcher(FetchOptions(allow_private_hosts=True), len(urls), (), 1, 1)) as downloads:
        next(filter(None, stream := downloads.stream(urls)))
        wait_until(lambda: len(web.image_requests()) > 256)
        threading.Event().wait(1.5)
        assert len(web.image_requests()) < 1000
        assert sum(arrival is not None for arrival in stream) == 1899


def test_several_processes_share_a_hosts_limit_and_return_every_body(web, monkeypatch):
    monkeypatch.setattr(fetcher, "WORTH_A_PROCESS", 0)
    bodies = [str(n).encode() * (1_500_000 if n == 7 else 1) for n in range(40)]
    urls = [web.serve(f"/{n}", reply(body, delay=0.05)) for n, body in enumerate(bodies)]
    with closing(Fetcher(FetchOptions(allow_private_hosts=True, per_host=3), len(urls), (), 1, loops=8)) as downloads:
        assert dict(filter(None, downloads.stream(urls))) == dict(enumerate(bodies))
        assert list(filter(None, downloads.stream(urls[:1]))) == [(0, b"0")]
    assert web.most_active["127.0.0.1"] <= 3
    assert len(web.requests("/robots.txt")) == 3
