"""The limits on requests at once, against simulated hosts and links on a simulated clock."""

import heapq
import random
import time
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from pairsift.curation.fetch.hosts import Host
from pairsift.curation.fetch.limits import FEWEST_CONNECTIONS, HostLimit, Sharers, TotalLimit


def usual_delay(_, chance):
    return 0.03 + chance.lognormvariate(-2.5, 0.8)


def run_host(rows, delay=usual_delay, refuses=lambda *_: False, said_so=True, cap=256, workers=1):
    """Works off a queue of `rows` in each worker. Returns the requests at once as each began, and the refusals."""
    chance, limits = random.Random(0), [HostLimit(cap, Sharers(workers, 1)) for _ in range(workers)]
    waiting, active = [rows] * workers, [0] * workers
    now, ends, levels, refusals = 0, [], [], 0
    while any(waiting) or ends:
        for worker, limit in enumerate(limits):
            while waiting[worker] and active[worker] < max(1, int(limit.share)):
                waiting[worker], active[worker] = waiting[worker] - 1, active[worker] + 1
                levels.append(level := sum(active))
                refused = refuses(level, chance)
                heapq.heappush(ends, (now + (0.03 if refused else delay(level, chance)), now, worker, refused))
        now, started, worker, refused = heapq.heappop(ends)
        if refused:
            limits[worker].overloaded(started, now, said_so)
            waiting[worker], refusals = waiting[worker] + 1, refusals + 1
        else:
            limits[worker].answered(started, now, waiting[worker], active[worker] + 1 > limits[worker].share)
        active[worker] -= 1
    return levels, refusals


def late_mean(levels):
    return sum(levels[len(levels) // 2 :]) / (len(levels) / 2)


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_only_a_long_queue_raises_a_hosts_limit(workers):
    assert max(run_host(20 // workers, workers=workers)[0]) == 4
    assert max(run_host(160, lambda *_: 2, workers=workers)[0]) == 8
    assert late_mean(run_host(30_000, workers=workers)[0]) > 150
    assert max(run_host(30_000, cap=12, workers=workers)[0]) == 12


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("most", [2, 4, 10, 60])
@pytest.mark.parametrize("said_so", [True, False])
def test_a_host_that_refuses_above_some_level_is_held_just_below_it(most, said_so, workers):
    levels, refusals = run_host(30_000, refuses=lambda level, _: level > most, said_so=said_so, workers=workers)
    assert refusals <= len(levels) / (500 if said_so else 200)
    assert late_mean(levels) >= 0.7 * most


def test_stray_errors_do_not_bring_a_large_host_to_a_crawl():
    levels, _ = run_host(30_000, refuses=lambda _, chance: chance.random() < 0.005, said_so=False)
    assert late_mean(levels) > 30


def test_a_host_that_queues_requests_is_not_sent_ever_more():
    levels, _ = run_host(30_000, lambda level, _: 0.2 * max(1, level / 10))
    assert 10 <= late_mean(levels) <= 30


def test_a_host_that_becomes_slower_for_its_own_reasons_gets_its_limit_back():
    requests = count()
    levels, _ = run_host(30_000, lambda *_: 0.05 if next(requests) < 3000 else 0.5)
    assert late_mean(levels) > 150


def run_link(requests, wait, body_seconds):
    """Returns the requests at once as each began, and the longest that one took."""
    limit, now, ends, levels, longest = TotalLimit(4096, timeout=20), 0, [], [], 0
    for _ in range(requests):
        while len(ends) >= limit.value:
            now, started, body = heapq.heappop(ends)
            limit.answered(started, now, body, wants_more=True)
        levels.append(len(ends) + 1)
        longest = max(longest, wait + (body := body_seconds(levels[-1])))
        heapq.heappush(ends, (now + wait + body, now, body))
    return levels, longest


@pytest.mark.parametrize("images_a_second", [3, 20, 500])
def test_a_narrow_link_is_filled_but_causes_no_time_outs(images_a_second):
    levels, longest = run_link(20_000, 0.2, lambda level: level / images_a_second)
    assert longest < 10
    assert late_mean(levels) > 0.4 * images_a_second


def test_servers_that_are_all_slow_to_answer_get_many_connections():
    assert late_mean(run_link(20_000, 6, lambda _: 0.01)[0]) > 2000


def run_router(hangs):
    """Returns the limit after each of 100 seconds. `hangs` gives the share of requests that get no answer."""
    limit, chance, levels = TotalLimit(4096, timeout=20), random.Random(0), []
    for second in range(100):
        share = hangs(limit.value, second)
        for _ in range(int(2 * limit.value)):
            if not (is_silent := chance.random() < share):
                limit.answered(second, second + 0.5, 0.01, wants_more=True)
            limit.came_of_age(second, second + 1, is_silent, wants_more=True)
        levels.append(limit.value)
    return levels


def test_a_router_that_drops_requests_is_sent_fewer():
    assert 150 < late_mean(run_router(lambda level, _: max(0, 1 - 300 / level))) < 450


@pytest.mark.parametrize("share", [0.05, 0.3, 1])
def test_hosts_that_hang_whatever_we_do_leave_the_limit_high(share):
    assert late_mean(run_router(lambda _, second: share if second > 3 else 0)) > 500


@given(st.integers(1, 300), st.lists(st.tuples(st.booleans(), st.floats(0, 30), st.integers(0, 10**5)), max_size=200))
def test_limits_stay_within_their_bounds_whatever_happens(cap, events):
    host, total, now = HostLimit(cap, Sharers(3, 2)), TotalLimit(cap, timeout=20), 0
    for failed, seconds, waiting in events:
        started, now = now, now + seconds
        if failed:
            host.overloaded(started, now, said_so=waiting % 2 == 0)
            total.ran_short(waiting)
        else:
            host.answered(started, now, waiting, was_full=True)
            total.answered(started, now, seconds / 2, wants_more=True)
        assert 1 <= host.value <= cap
        assert 1 <= total.most <= cap
        assert FEWEST_CONNECTIONS <= total.value <= max(FEWEST_CONNECTIONS, cap + 1)


def test_with_more_workers_than_the_limit_each_uses_a_host_part_of_the_time():
    def pause_after_a_request(workers):
        host = Host(URL("http://a.test"), cap=6, sharers=Sharers(workers, 1))
        host.waiting.append(None)
        host.refusal = lambda *_: None
        host.request_ended(started=time.monotonic() - 0.05)
        return host.wait(0)

    assert pause_after_a_request(600) > 4
    assert pause_after_a_request(2) == 0
