import json
import re
import subprocess
import sys

import nbclient
import nbformat
import pytest
from huggingface_hub import constants

from pairsift.curation.encoders.hub import configure_hub
from tests.support.commands import run, without_progress
from tests.support.data import CAT, downloaded_rows, photo, small_jpeg, write_list
from tests.support.web import reply


def test_the_demo_shows_each_outcome_and_runs_twice(tmp_path, capsys):
    code, text = run(capsys, "demo", "-o", tmp_path)
    assert code == 0
    assert "Try next" in text
    assert "chelsea.png" in text
    summary = json.loads(run(capsys, "demo", "-o", tmp_path, "--json")[1])
    assert (summary["kept"], summary["processed"]) == (6, 0)
    assert summary["rejects"] == {"low_similarity": 3, "repeat": 1, "not_found": 1, "not_an_image": 1}


def test_without_a_terminal_progress_is_a_line_now_and_then(web, fetch, capsys, monkeypatch):
    monkeypatch.setattr("pairsift.progress_bar.FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr("pairsift.progress_bar.LINE_SECONDS", 0.5)
    fetch([web.serve(f"/{n}", reply(small_jpeg(), delay=0.5)) for n in range(4)], per_host=1)
    said, logged = capsys.readouterr()
    assert said == ""
    assert re.search(r"^Working: [1-3]/4 rows.*\n", logged, re.MULTILINE)
    assert "\x1b" not in logged


def test_help_imports_nothing_heavy():
    code = "import sys; from pairsift.cli import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "curate" in loaded
    assert not {"torch", "pyarrow", "apache_beam", "pydantic"} & set(loaded)


def test_a_run_loads_no_telemetry(web, tmp_path):
    write_list(tmp_path / "list.csv", [(web.serve("/a", photo()), CAT)])
    code = "import sys, pairsift; pairsift.curate('list.csv', 'out', allow_private_hosts=True); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "torch" in result.stdout.split()
    assert not {"wandb", "sentry_sdk"} & set(result.stdout.split())
    assert without_progress(result.stderr) == ""


def test_a_server_gives_a_host_programs_tracer_nothing():
    code = """
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from pairsift.server.running import new_app
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
TestClient(FastAPI()).get("/theirs")
TestClient(new_app()).get("/ours")"""
    traced = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "/theirs" in traced
    assert "/ours" not in traced


def test_the_hubs_client_is_set_up_even_if_it_was_imported_first(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    configure_hub()
    assert constants.HF_HUB_DISABLE_TELEMETRY
    assert constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["curate", "missing.csv"], "missing.csv does not exist"),
        (["curate", "list.csv", "--caption-col", "alt"], "no column 'alt'"),
        (["curate", "list.csv", "--threshold", "28"], "--threshold 28"),
        (["curate", "list.csv", "--shard-size", "many"], "--shard-size many"),
        (["curate", "list.csv", "--model", "ViT-Q/x"], "is not available"),
        (["curate", "list.csv", "--device", "cuda:99"], "no device cuda:99"),
        (["curate", "list.csv", "--block-domains", "none.txt"], "Cannot read the blocklist"),
        (["download", "list.csv", "--bbox_col", "faces"], "no column 'faces'"),
        (["download", "list.csv", "--enable_wandb", "True"], "Leave out --enable_wandb"),
        (["download", "list.csv", "--colour", "red"], "no option --colour"),
        (["download", "list.csv", "--encode-format", "png"], "--encode-quality"),
    ],
)
def test_mistakes_get_one_line_before_any_work(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_list(tmp_path / "list.csv", [("http://127.0.0.1/a.jpg", "a cat")])
    code, text = run(capsys, *arguments, "-o", "out", "--json")
    assert message in code
    assert "\n" not in code
    assert message in json.loads(text)["error"]
    assert not (tmp_path / "out").exists()


def test_img2datasets_own_command_line(web, tmp_path, capsys):
    pairs = [(web.serve("/a", small_jpeg()), "a cat", "x")]
    path = write_list(tmp_path / "list.csv", pairs, ("URL", "TEXT", "NSFW"))
    flags = """--input_format csv --url_col URL --caption_col=TEXT --processes_count 16 --thread_count=128
    --image_size 45 --resize_only_if_bigger=True --resize_mode=keep_ratio --skip_reencode --enable_wandb False
    --save_additional_columns ["NSFW"] --number_sample_per_shard 100 --retries 1 --allow-private-hosts"""
    assert run(capsys, "download", "--url_list", path, f"--output_folder={tmp_path / 'out'}", *flags.split())[0] == 0
    (row,) = downloaded_rows(tmp_path / "out")
    assert (row["key"], row["NSFW"], row["width"], row["height"]) == ("0000000", "x", 60, 45)
    assert (tmp_path / "out/00000/0000000.txt").read_text() == "a cat"


def test_a_run_in_which_every_download_fails_is_not_a_success(web, tmp_path, capsys):
    path = write_list(tmp_path / "list.csv", [(web.url("/a"), "a cat")])
    web.stop()
    code, text = run(capsys, "download", path, "-o", tmp_path / "out", "--allow-private-hosts", "--retries", 0)
    assert "every download failed (connection_failed)" in code
    assert "--retry-failed" in text


def test_in_a_real_notebook(web, tmp_path):
    write_list(tmp_path / "list.csv", [(web.serve("/a", photo()), CAT)])
    cell = """import sys
class NoPandas:  # it is not a dependency
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoPandas())
import pairsift
first = pairsift.curate("list.csv", "one", allow_private_hosts=True)
second = pairsift.download("list.csv", "two", allow_private_hosts=True, runner="dask")
least = 3
pairsift.score("one", "long", function=lambda caption: len(caption) > least, runner="dask")
first.kept + second.kept + len(pairsift.sql("one", "FROM pairs WHERE long"))"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    assert notebook.cells[0].outputs[-1]["data"]["text/plain"] == "3"
    assert not [output for output in notebook.cells[0].outputs if output.get("name") == "stderr"]


def test_the_host_programs_libraries_are_left_as_they_were(tmp_path):
    """In a new interpreter, so that importing pairsift counts too."""
    script = """
import sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import cv2, torch
from PIL import Image, ImageFile

def settings():
    backends = torch.backends
    return [
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, cv2.getNumThreads(),
        backends.cuda.cudnn_sdp_enabled(), backends.cudnn.allow_tf32, backends.cudnn.benchmark,
        torch.get_num_threads(), ThreadPoolExecutor().submit(torch.get_num_threads).result(),
        [rule for rule in warnings.filters if "PIL" in str(rule)],
    ]

Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = 1000, True
cv2.setNumThreads(3)
before = settings()
import pairsift
for summary in pairsift.download("photos", "copies"), pairsift.curate("photos", "dataset"):
    assert (summary.kept, summary.rejects) == (1, {"not_an_image": 1}), summary
assert settings() == before
"""
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/whole.jpg").write_bytes(small_jpeg())
    (tmp_path / "photos/cut.jpg").write_bytes(small_jpeg()[:2000])
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, without_progress(run.stderr)) == (0, "")


@pytest.mark.parametrize(
    "arguments",
    [
        "curate a.csv -o one --output two",
        "curate a.csv -o out --threshold 0.2 --threshold=0.3",
        "curate a.csv -o out --resize-only-if-bigger --no-resize-only-if-bigger",
        "search data cat -k 1 -k5",
        "verify export data -o out --seed 1 --seed 2",
        "download a.csv -o out --image_size 64 --image_size 128",
        "download a.csv -o out --image_size 64 --image-size 128",
        "download a.csv -o out --number_sample_per_shard 5 --shard-size 6",
        "download --url_list a.csv --output_folder one -o two",
        "download b.csv --url_list a.csv",
    ],
)
def test_an_option_given_twice_with_different_values_is_an_error(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "was given twice" in run(capsys, *arguments.split())[0]
    assert not list(tmp_path.iterdir())


def test_every_where_applies_and_o_holds_beside_url_list(web, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(web.serve(f"/{n}", small_jpeg(n)), "a cat", n) for n in range(8)]
    write_list(tmp_path / "a.csv", rows, ("url", "text", "n"))
    flags = ["--allow-private-hosts", "--shard-size", 9, "--shard-size", 9]
    flags += ["--where", "n < 1 OR n > 2 -- why", "--where=n < 7"]
    assert run(capsys, "download", "--url_list", "a.csv", "-o", "chosen", *flags)[0] == 0
    assert [row["source_n"] for row in downloaded_rows(tmp_path / "chosen") if not row["reason"]] == list("03456")
    assert not (tmp_path / "images").exists()
    run(capsys, "curate", "a.csv", "-o", "data", "--threshold", "none", *flags)
    both = ["--where", "source_n > 0", "--where", "source_n < 6", "--json"]
    assert json.loads(run(capsys, "select", "data", "-o", "subset", *both)[1])["kept"] == 3
    assert len(json.loads(run(capsys, "search", "data", "a cat", *both)[1])) == 3
