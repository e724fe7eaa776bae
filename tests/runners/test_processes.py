"""Real processes: several workers, kills and interrupts."""

import random
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import pairsift
from pairsift import PairsiftError
from tests.support.commands import without_progress
from tests.support.data import (
    dataset_rows,
    downloaded_rows,
    outcomes,
    pixels,
    small_jpeg,
    stored_image,
    wait_until,
    write_list,
)
from tests.support.web import gated, reply


def start(*arguments):
    command = [sys.executable, "-m", "pairsift", *map(str, arguments), "--allow-private-hosts"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def essentials(rows):
    return [(row["uid"], row["key"], row.get("reason"), row["sha256"]) for row in rows]


@pytest.fixture
def listed(web, tmp_path):
    rows = [
        (web.serve(f"/{n}", small_jpeg(n * 7)) if n % 9 else web.url(f"/{n}"), ["a tabby cat", "a bus"][n % 2])
        for n in range(48)
    ]
    return write_list(tmp_path / "list.csv", rows)


def test_killed_at_any_moment_it_gives_the_same_rows_and_redoes_no_shard(web, tmp_path, listed):
    options = {"shard_size": 4, "threshold": 0.2}
    pairsift.curate(listed, tmp_path / "calm", allow_private_hosts=True, **options)
    out, moments = tmp_path / "out", random.Random(0)
    commits = lambda: {int(path.name[:5]) for path in out.glob("commits/*.json")}  # noqa: E731
    for stage in ["planning", "working", "working", "to the end"]:
        done = commits()
        web.seen.clear()
        if stage == "to the end":
            pairsift.curate(listed, out, allow_private_hosts=True, **options)
        else:
            run = start("curate", listed, "-o", out, "--shard-size", 4, "--threshold", 0.2)
            wait_until(
                (out / "plan").exists
                if stage == "planning"
                else lambda run=run, done=done: commits() != done or run.poll() is not None
            )
            time.sleep(0 if stage == "planning" else moments.uniform(0, 0.2))
            run.kill()
            run.communicate()
        assert not {int(path[1:]) // 4 for path in web.image_requests()} & done
    rows, calm = dataset_rows(out), dataset_rows(tmp_path / "calm")
    assert essentials(rows) == essentials(calm)
    assert {"kept", "low_similarity", "not_found"} == set(outcomes(rows))
    assert [row["similarity"] for row in rows] == pytest.approx([row["similarity"] for row in calm], abs=0.005)
    assert all(pixels(stored_image(out, row)).size == (120, 90) for row in rows if "reason" not in row)
    assert not (out / "staging").exists()


def test_two_dask_workers_from_a_script_with_no_main_guard(tmp_path, listed):
    options = {"shard_size": 12, "threshold": 0.2, "allow_private_hosts": True}
    (tmp_path / "schemas.py").write_text("raise SystemExit('the user has a module of this name')")
    (tmp_path / "job.py").write_text(f"import pairsift\npairsift.curate('list.csv', 'two', workers=2, **{options})")
    run = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, without_progress(run.stderr)) == (0, "")
    pairsift.curate(listed, tmp_path / "one", **options)
    assert essentials(dataset_rows(tmp_path / "two")) == essentials(dataset_rows(tmp_path / "one"))


@pytest.mark.parametrize(("workers", "stop"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)])
def test_a_stopped_run_leaves_no_process_and_resumes(web, tmp_path, listed, workers, stop):
    gate = threading.Event()
    web.serve("/20", gated(gate, small_jpeg()))
    run = start("download", listed, "-o", tmp_path / "out", "--shard-size", 12, "--workers", workers, "--timeout", 600)
    wait_until(lambda: web.requests("/20"))
    children = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(stop)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode != 0
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    gate.set()
    pairsift.download(listed, tmp_path / "out", shard_size=12, allow_private_hosts=True)
    assert outcomes(downloaded_rows(tmp_path / "out")).count("kept") == 42


def test_a_workers_error_reaches_the_caller_in_one_line(web, tmp_path):
    web.serve("/a", reply(small_jpeg()))
    path = write_list(tmp_path / "list.csv", [(web.url(f"/a?{n}"), "1" if n < 1000 else "x") for n in range(1001)])
    with pytest.raises(PairsiftError, match=r"^--where does not work[^\n]*$"):
        pairsift.download(path, tmp_path / "out", where="caption::INTEGER > 5", runner="dask")
