"""Takedowns, damage and repair, with a real server that shows what is fetched again."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import pairsift
from pairsift import PairsiftError
from pairsift.curation.store.shard_tables import ShardTables
from pairsift.curation.store.takedown_lists import read_takedown_list
from pairsift.curation.store.takedowns import Takedowns
from tests.support.commands import run
from tests.support.data import bytes_in, dataset_rows, outcomes, small_jpeg, stored_image, table, write_list

OPTIONS = {"threshold": None, "shard_size": 4, "allow_private_hosts": True}


@pytest.fixture
def made(web, tmp_path):
    """Row 8 repeats row 0, row 9 is row 0's image at another URL, and row 10 is a dead link."""
    rows = [
        (web.serve(f"/image-{n}.jpg", small_jpeg(9 * n), n + 1), f"caption number {n}", f"note number {n}")
        for n in range(8)
    ]
    rows += [rows[0], (web.serve("/copy.jpg", small_jpeg(0)), "a copy", ""), (web.url("/dead.jpg", 4), "dead", "")]
    listed = write_list(tmp_path / "list.csv", rows, ("url", "caption", "note"))
    pairsift.curate(listed, tmp_path / "out", **OPTIONS)
    web.seen.clear()
    return listed, tmp_path / "out"


def takedown_list(tmp_path, *entries):
    (path := tmp_path / "takedowns.txt").write_text("\n".join(entries))
    return path


def covered_by(path, urls):
    takedowns = Takedowns().plus(entry for entries in read_takedown_list(path).values() for entry in entries)
    return takedowns.covers(pa.table({"uid": urls, "image_id": urls, "url": urls})).tolist()


def test_no_byte_is_left_and_nothing_brings_a_row_back(made, web, tmp_path):
    listed, out = made
    pairsift.index(out)
    pairsift.index(out, hubness="nnn")
    rows, sha1 = dataset_rows(out), lambda text: hashlib.sha1(text.encode()).hexdigest()
    entries = [
        rows[0]["url"],
        rows[1]["uid"],
        rows[2]["md5"].upper(),
        "127.0.0.4",
        sha1(rows[4]["url"]),
        rows[5]["sha256"],
    ]
    traces = [
        trace
        for row in rows[:6]
        for trace in (row["caption"].encode(), row["url"].encode(), row["source_note"].encode())
    ]
    traces += [
        trace
        for row in rows[:6]
        for trace in (stored_image(out, row)[700:800], np.float16(row["image_embedding"]).tobytes())
    ]
    before = bytes_in(out)
    preview = pairsift.remove(out, takedown_list(tmp_path, *entries))
    assert (preview.pairs, preview.rejects, preview.same_image, preview.applied) == (7, 2, 1, False)
    assert bytes_in(out) == before
    assert all(trace in before for trace in traces)

    assert pairsift.remove(out, tmp_path / "takedowns.txt", yes=True).applied
    assert outcomes(dataset_rows(out)) == ["taken_down"] * 6 + ["kept"] * 2 + ["taken_down"] * 3
    assert pairsift.check(out).ok
    assert len(pairsift.search(out, "a cat", hubness="nnn")) == 2
    assert json.loads((out / "index/images.json").read_text())["items"] == 2

    again = [
        (rows[0]["url"], "caption number 0, again"),
        (web.serve("/moved.jpg", small_jpeg(9)), "caption number 1, moved"),
    ]
    (out / "rejects/00000.parquet").unlink()
    summary = pairsift.curate([listed, write_list(tmp_path / "more.csv", again)], out, retry_failed=True, **OPTIONS)
    assert (summary.kept, summary.rejects, web.image_requests()) == (2, {"taken_down": 11}, ["/moved.jpg"])
    after = bytes_in(out)
    assert not [trace for trace in traces if trace in after]
    assert pairsift.check(out).ok


def test_a_removal_cut_short_is_finished_by_the_next_run(made, tmp_path, monkeypatch):
    listed, out = made

    def fail_on_the_second_shard(tables, *arguments, commit=ShardTables.commit):
        if tables.shard == 1:
            raise OSError(5, "cut short")
        commit(tables, *arguments)

    with monkeypatch.context() as patch, pytest.raises(PairsiftError, match="cut short"):
        patch.setattr(ShardTables, "commit", fail_on_the_second_shard)
        pairsift.remove(out, takedown_list(tmp_path, "127.0.0.2", "127.0.0.6"), yes=True)
    assert pairsift.check(out).problems == [
        {"file": "pairs/00001.parquet", "problem": "holds rows that were taken down"}
    ]
    assert pairsift.curate(listed, out, **OPTIONS).rejects["taken_down"] == 2
    assert b"number 5" not in bytes_in(out)
    assert pairsift.check(out).ok


def test_a_blocklist_stops_the_download_and_only_listed_spares_copies(made, web, tmp_path, capsys):
    listed, out = made
    path = takedown_list(tmp_path, table(out, "pairs")[0]["url"])
    assert pairsift.curate(listed, tmp_path / "new", blocklist=path, **OPTIONS).rejects["taken_down"] == 2
    assert "/image-0.jpg" not in web.image_requests()
    assert b"number 0" not in bytes_in(tmp_path / "new")
    code, text = run(capsys, "remove", out, path)
    assert "--yes" in code
    assert "caption number 0" in text
    assert run(capsys, "remove", out, path, "--dry-run", "--yes")[0] == 0
    assert pairsift.remove(out, path, yes=True, only_listed=True).pairs == 1
    assert b"a copy" in bytes_in(out)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffhttp://a.test/1,2.jpg\r\n\r\n# a comment\r\n Bad.Test \r\n",
        'Takedowns, March\nURL;Domain;Reason\n"http://a.test/1,2.jpg";;sent by good.test\n;*.bad.test;\n;;\n',
        ',url\n,"http://a.test/1,2.jpg"\n,url\n,bad.test\n',
        '"http://a.test/1,2.jpg",\nhttps://bad.test/,\n',
        'url,host\n"http://a.test/1,2.jpg",a.test\n,bad.test\n',
        "Domain\tUID\tMD5\tURL\ngood.test\tx\t\t\na.test\t\t\thttp://a.test/1,2.jpg\nbad.test\nnotbad.test\t\t"
        + 32 * "0",
        "a.test/1%2C2.jpg\nbad.test",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    urls = [
        "http://a.test/1,2.jpg",
        "https://www.BAD.test:8/x",
        "http://a.test/1",
        "http://notbad.test/",
        "http://good.test/",
    ]
    assert covered_by(takedown_list(tmp_path, text), urls) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists nothing"),
        ("a.test, b.test", "several values"),
        ("see a.test", "not a uid"),
        ("image_id,host\n7,a.test", "one image or the whole domain"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    with pytest.raises(PairsiftError, match=message):
        read_takedown_list(takedown_list(tmp_path, text))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "harm", "fetched"),
    [
        ("images/00001.tar", flip_a_byte, 1),
        ("images/00001.tar", Path.unlink, 4),
        ("pairs/00001.parquet", flip_a_byte, 4),
        ("rejects/00002.parquet", lambda path: path.write_bytes(b""), 1),
        ("commits/00001-0.json", lambda path: path.write_text("{"), 4),
    ],
)
def test_check_names_the_damage_and_curate_redoes_only_what_is_lost(made, web, capsys, name, harm, fetched):
    listed, out = made
    before = [(row["uid"], row.get("reason")) for row in dataset_rows(out)]
    harm(out / name)
    code, text = run(capsys, "check", out, "--json")
    assert code
    assert [problem["file"] for problem in json.loads(text)["problems"]] == [name]
    pairsift.curate(listed, out, **OPTIONS)
    assert len(web.image_requests()) == fetched
    assert pairsift.check(out).ok
    assert [(row["uid"], row.get("reason")) for row in dataset_rows(out)] == before


def test_check_sees_strays_and_a_damaged_index(made):
    out = made[1]
    pairsift.index(out, only="images")
    flip_a_byte(next(out.glob("index/*/vectors.f16")))
    (out / "pairs/copy.parquet").write_bytes((out / "pairs/00000.parquet").read_bytes())
    assert [Path(problem["file"]).name for problem in pairsift.check(out).problems] == ["copy.parquet", "vectors.f16"]
