"""Real subprocesses, and what becomes of the items when one dies."""

import os
import signal
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

from pairsift import PairsiftError
from pairsift.curation.io.processes import Crashed, ProcessPool
from tests.support.data import wait_until
from tests.support.faults import act, crash


@pytest.fixture
def pool():
    with closing(ProcessPool(3)) as pool:
        yield pool


def test_results_come_back_whole_and_writable(pool):
    random = np.random.default_rng(0)
    arrays = [random.integers(256, size=shape, dtype=np.uint8) for shape in [(0,), (3,), (900, 700, 3), (5, 1)]]
    for ours, expected in zip(pool.map(np.negative, arrays), arrays, strict=True):
        np.testing.assert_array_equal(ours, -expected)
        assert ours.flags.writeable
    assert pool.map(len, []) == []


def test_crashes_cost_only_their_own_items_whatever_else_is_under_way(pool):
    random = np.random.default_rng(0)
    chunks = [["crash" if random.random() < 0.04 else int(n) for n in random.integers(99, size=8)] for _ in range(12)]
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda chunk: pool.map(act, chunk), chunks))
    assert results == [[Crashed() if item == "crash" else item for item in chunk] for chunk in chunks]
    assert any("crash" in chunk for chunk in chunks)


def test_killed_processes_condemn_no_item(pool, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        for (process,) in set(map(tuple, threads.map(lambda _: pool.map(act, ["pid"]), range(9)))):
            os.kill(process, signal.SIGKILL)
    assert pool.map(act, [1]) == [1]
    assert pool.map(act, [tmp_path / "crash once"]) == ["survived"]


def test_our_own_trouble_is_an_error_and_not_a_crash(pool):
    with pytest.raises(PairsiftError, match="not enough memory"):
        pool.map(act, [1, "no memory"])
    with pytest.raises(ZeroDivisionError):
        pool.map(act, ["divide"])
    with closing(ProcessPool(1, setup=crash)) as broken, pytest.raises(PairsiftError, match="does not start"):
        broken.map(act, [1])


def test_closing_stops_work_under_way_and_leaves_no_process(pool, tmp_path):
    before = set(psutil.Process().children())
    pool.start(2)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(pool.map, act, [tmp_path / "hang"])
        wait_until((tmp_path / "hang").exists)
        pool.close()
        with pytest.raises(CancelledError):
            waiting.result()
    assert set(psutil.Process().children()) <= before
