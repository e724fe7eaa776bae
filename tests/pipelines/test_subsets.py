"""sql, select, export and report, on real photos and on synthetic embeddings."""

import csv
import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import ImageOps

import pairsift
from pairsift import PairsiftError
from pairsift.curation.index import clustering
from pairsift.curation.subsets import image_groups, near_copies, vector_search
from tests.support.browsers import chromium, tab
from tests.support.commands import run
from tests.support.data import (
    CAPTIONS,
    CAT,
    HOSTILE,
    dataset_rows,
    encoded,
    photo,
    pixels,
    stored_image,
    table,
    write_list,
)
from tests.support.embeddings import dataset_of, import_synthetic, synthetic
from tests.support.peers import captions_in_open_clip_loader
from tests.support.web import closed_port_url


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, cat = tmp_path_factory.mktemp("photos"), pixels(photo())
    files = {name: photo(name) for name in CAPTIONS} | {"same.png": photo()}
    files |= {"smaller.jpg": encoded(cat.resize((300, 200)), quality=85), "cropped.jpg": encoded(ImageOps.crop(cat, 8))}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    rows = [*CAPTIONS.items(), ("chelsea.png", "whiskers"), ("same.png", "a pet"), ("smaller.jpg", "fur")]
    rows += [("cropped.jpg", HOSTILE), ("missing.jpg", "nothing")]
    listed = write_list(
        folder / "list.csv", [(*row, n * 5) for n, row in enumerate(rows)], ("path", "caption", "Stars")
    )
    pairsift.curate(listed, folder / "dataset", threshold=None, shard_size=4)
    return folder / "dataset"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("large"), *synthetic(7000, seed=0))


def reasons(folder):
    return {(row["url"], row["caption"]): row.get("reason") for row in dataset_rows(folder)}


def test_sql_scores_phrases_and_compares_listed_numbers_as_numbers(dataset):
    best = pairsift.sql(
        dataset, "SELECT url, score(image_embedding, 'espresso') AS s FROM pairs ORDER BY s DESC"
    ).to_pylist()[0]
    assert best == {
        "url": "coffee.png",
        "s": pytest.approx(pairsift.search(dataset, "espresso")[0]["score"], abs=0.005),
    }
    assert pairsift.sql(dataset, "SELECT count(*) AS n FROM pairs WHERE source_stars > 10")["n"].to_pylist() == [7]
    assert pairsift.sql(dataset, "SELECT reason FROM rejects").to_pylist() == [{"reason": "file_missing"}]
    with pytest.raises(PairsiftError, match="nonsense"):
        pairsift.sql(dataset, "SELECT nonsense FROM pairs")


def test_sql_keeps_captions_text_on_a_terminal_and_in_a_spreadsheet(dataset, tmp_path, capsys):
    query = "SELECT caption, -1 AS n FROM pairs WHERE url = 'cropped.jpg'"
    assert "[31m" in (text := run(capsys, "sql", dataset, query)[1])
    assert "\x1b" not in text
    assert json.loads(run(capsys, "sql", dataset, query, "--json")[1]) == [{"caption": HOSTILE, "n": -1}]
    run(capsys, "sql", dataset, query, "-o", tmp_path / "rows.csv")
    assert list(csv.reader((tmp_path / "rows.csv").read_text().splitlines()))[1] == [f"'{HOSTILE}", "-1"]


def test_a_selection_is_a_whole_dataset_with_the_same_images(dataset, tmp_path):
    rules = {"where": "source_stars < 40 AND score(image_embedding, 'a rocket') < 0.25", "threshold": 0.28}
    summary = pairsift.select(dataset, tmp_path / "out", **rules)
    assert summary.rows == 11
    assert summary.rejects.keys() == {"condition", "low_similarity", "file_missing"}
    before = {row["uid"]: row for row in table(dataset, "pairs")}
    for row in table(tmp_path / "out", "pairs"):
        assert stored_image(tmp_path / "out", row) == stored_image(dataset, before[row["uid"]])
        assert row | {"image_offset": 0} == before[row["uid"]] | {"image_offset": 0}
        assert row["similarity"] >= 0.28
    assert pairsift.check(tmp_path / "out").ok
    assert pairsift.select(dataset, tmp_path / "out", **rules).processed == 0
    for source, output, options, message in [
        (dataset, "out", {"threshold": 0.1}, "other rules"),
        (tmp_path / "out", "lower", {"threshold": 0.1}, "fetches only those"),
        (tmp_path / "out", "lower", {"threshold": 0}, "fetches only those"),
        (dataset, "typo", {"where": "wdith > 1"}, "The columns are"),
        (dataset, "none", {}, "Give --where"),
    ]:
        with pytest.raises(PairsiftError, match=message):
            pairsift.select(source, tmp_path / output, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_top_fraction_is_of_the_whole_pool_and_samples_are_seeded(large, tmp_path):
    def kept(name, **rules):
        pairsift.select(large, tmp_path / name, **rules)
        return set(pq.read_table(tmp_path / name / "pairs", columns=["uid"])["uid"].to_pylist())

    ranked = pq.read_table(large / "pairs", columns=["uid", "similarity"]).sort_by([("similarity", "descending")])
    assert kept("top", top_fraction=0.3) == set(ranked["uid"][:2100].to_pylist())
    assert len(sample := kept("a", sample=70)) == 70
    assert sample == kept("b", sample=0.01) != kept("c", sample=70, seed=1)


def test_dedup_keeps_the_best_scored_image_with_all_its_captions(dataset, tmp_path):
    pairsift.select(dataset, tmp_path / "near", dedup=True)
    dropped = {url: reason for (url, _), reason in reasons(tmp_path / "near").items() if reason}
    near = dict.fromkeys(["smaller.jpg", "cropped.jpg"], "near_duplicate")
    assert dropped == near | {"same.png": "duplicate", "missing.jpg": "file_missing"}
    assert pairsift.select(dataset, tmp_path / "exact", dedup=True, cosine=1).rejects == {
        "duplicate": 1,
        "file_missing": 1,
    }


def test_where_embeddings_leave_doubt_the_pixels_decide(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(near_copies, "_CERTAIN_COSINE", 2)
    monkeypatch.setattr(near_copies, "_POSSIBLE_COSINE", 0.01)
    assert pairsift.select(dataset, tmp_path / "near", dedup=True).rejects["near_duplicate"] == 2


def test_exclude_drops_near_copies_of_another_dataset(dataset, tmp_path):
    pairsift.select(dataset, tmp_path / "test", where="url = 'smaller.jpg'")
    assert pairsift.select(dataset, tmp_path / "train", exclude=tmp_path / "test").rejects["excluded"] == 5
    assert str(tmp_path) not in (tmp_path / "train/manifest.json").read_text()


def test_clustering_in_many_tasks_finds_what_comparing_every_pair_finds(tmp_path, monkeypatch):
    random, (vectors, texts) = np.random.default_rng(0), synthetic(8000, seed=3)
    vectors[:500] = vectors[5000:5500] + random.standard_normal((500, 512)) * 0.004
    dataset, details = dataset_of(tmp_path, vectors, texts), "SELECT url, detail FROM rejects ORDER BY url"
    assert pairsift.select(dataset, tmp_path / "exact", dedup=True, cosine=0.98).rejects == {"near_duplicate": 500}
    monkeypatch.setattr(vector_search, "EXACT_UP_TO", 100)
    monkeypatch.setattr(image_groups, "IMAGES_IN_TASK", 100)
    monkeypatch.setattr(clustering, "COMPARISONS_IN_TASK", 1000)
    pairsift.select(dataset, tmp_path / "clustered", dedup=True, cosine=0.98)
    assert pairsift.sql(tmp_path / "clustered", details) == pairsift.sql(tmp_path / "exact", details)


def test_training_shards_are_even_shuffled_and_read_by_open_clip(dataset, tmp_path):
    def keys(folder):
        return [[name[:-4] for name in tarfile.open(path).getnames()[::3]] for path in sorted(folder.glob("*.tar"))]

    assert pairsift.export(dataset, tmp_path / "a", shard_size=4).pattern.endswith("{00000000..00000002}.tar")
    pairsift.export(dataset, tmp_path / "b", shard_size=4, seed=1)
    shards, pairs = keys(tmp_path / "a"), {row["key"]: row for row in table(dataset, "pairs")}
    order = [key for shard in shards for key in shard]
    assert sorted(order) == list(pairs) != order
    assert shards != keys(tmp_path / "b")
    assert list(json.loads((tmp_path / "a/sizes.json").read_text()).values()) == list(map(len, shards)) == [3, 3, 4]
    read = captions_in_open_clip_loader(tmp_path / "a/00000000.tar", 3)
    assert [text[:1] for text in read] == [pairs[key]["caption"][:1] for key in shards[0]]
    with pytest.raises(PairsiftError, match="another command, input or settings"):
        pairsift.export(dataset, tmp_path / "a", shard_size=5)


def test_datacomp_and_clip_retrieval_exports(large, tmp_path):
    pairs = pq.read_table(large / "pairs")
    pairsift.export(large, tmp_path / "subset.npy", format="datacomp")
    subset = np.load(tmp_path / "subset.npy")
    assert subset.dtype == np.dtype("u8,u8")
    assert [f"{high:016x}{low:016x}" for high, low in subset.tolist()] == sorted(pairs["uid"].to_pylist())
    pairsift.export(large, tmp_path / "folders", format="clip-retrieval")
    import_synthetic(tmp_path / "folders", tmp_path / "back")
    back = pq.read_table(tmp_path / "back/pairs")
    assert back["uid"] == pairs["uid"]
    assert np.allclose(back["similarity"], pairs["similarity"], atol=1e-3)


def test_hard_negatives_leave_out_positives_and_copies(dataset, tmp_path):
    pairs = {row["caption"]: row for row in table(dataset, "pairs")}
    rocket = pairs[CAPTIONS["rocket.jpg"]]
    further = write_list(
        tmp_path / "more.csv", [(pairs[CAT]["image_id"], rocket["caption_id"])], ("image_id", "caption_id")
    )
    pairsift.export(dataset, tmp_path / "out", format="negatives", negatives=9, positives=further)
    rows = {row["uid"]: row for row in pq.read_table(tmp_path / "out").to_pylist()}
    cat = rows[pairs[CAT]["uid"]]
    assert len(rows) == 10
    assert {hit["caption"] for hit in cat["negative_captions"]} == set(CAPTIONS.values()) - {
        CAT,
        rocket["caption"],
    }
    assert len(scores := [hit["score"] for hit in cat["negative_images"]]) == 5
    assert scores == sorted(scores, reverse=True)
    assert len(rows[rocket["uid"]]["negative_images"]) == 4


def test_the_report_is_self_contained_and_shows_images_only_on_request(dataset, tmp_path):
    pairsift.select(dataset, tmp_path / "subset", sample=10, seed=3)
    plain = pairsift.report(tmp_path / "subset", tmp_path / "plain.html")
    card, text = ((tmp_path / name).read_text() for name in ("plain-card.md", "plain.html"))
    assert "<img" not in text
    assert str(tmp_path.parent) not in text + card
    assert plain["card"].endswith("plain-card.md")
    assert "--shard-size 4" in card
    assert "pairsift select dataset -o DATASET --sample 10 --seed 3" in card
    with chromium() as browser, tab(browser) as page:
        page.goto(f"file://{pairsift.report(dataset, tmp_path / 'full.html', thumbnails=True)['report']}")
        assert page.locator("img").count() == 10
        assert page.locator("svg").count() == 2
        assert len(page.asked) == 1
        assert HOSTILE in page.locator("figcaption").all_text_contents()
        assert "file_missing" in page.inner_text("main")
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(PairsiftError, match="not a report"):
        pairsift.report(dataset, tmp_path / "mine.html")


def test_a_condition_whose_file_has_changed_is_not_called_complete(dataset, tmp_path):
    uids, chosen = [row["uid"] for row in table(dataset, "pairs")], tmp_path / "chosen.csv"
    rule = {"where": f"uid IN (SELECT uid FROM '{chosen}')"}
    chosen.write_text("\n".join(["uid", *uids[:3]]))
    assert pairsift.select(dataset, tmp_path / "out", **rule).kept == 3
    assert pairsift.select(dataset, tmp_path / "out", **rule).processed == 0
    chosen.write_text("\n".join(["uid", *uids[1:4]]))
    with pytest.raises(PairsiftError, match="reads a file that has changed"):
        pairsift.select(dataset, tmp_path / "out", **rule)
    assert [row["uid"] for row in table(tmp_path / "out", "pairs")] == uids[:3]
    assert pairsift.check(tmp_path / "out").ok


@pytest.mark.parametrize(("sample", "message"), [(1.0, "one pair or all"), ("1.00", "one pair or all"), (2.5, "whole")])
def test_an_ambiguous_sample_is_refused(dataset, tmp_path, sample, message):
    with pytest.raises(PairsiftError, match=message):
        pairsift.select(dataset, tmp_path / "out", sample=sample)
    assert pairsift.select(dataset, tmp_path / "out", sample="1").kept == 1


def test_the_cards_commands_make_the_dataset_again(web, tmp_path, monkeypatch, capsys):
    (lists := tmp_path / "lists").mkdir()
    rows = [(web.serve(f"/{name}", photo(name)), caption) for name, caption in CAPTIONS.items()]
    made = {"v1/data": rows, "a/test": rows[:1], "b/test": rows[1:2]}
    for number, (name, listed) in enumerate(made.items()):
        pairsift.curate(
            write_list(lists / f"{number}.csv", listed), tmp_path / name, allow_private_hosts=True, threshold=0.1
        )
    pairsift.select(tmp_path / "v1/data", tmp_path / "v2/data", exclude=[tmp_path / "a/test", tmp_path / "b/test"])
    pairsift.select(tmp_path / "v2/data", out := tmp_path / "out", where=["width > 0", "height > 0"], sample=3)
    (tmp_path / "gone.txt").write_text(table(out, "pairs")[0]["url"])
    pairsift.remove(out, tmp_path / "gone.txt", yes=True)
    assert list(json.loads((out / "manifest.json").read_text())["steps"][0]["options"]["exclude"]) == [
        "a/test",
        "b/test",
    ]

    card = Path(pairsift.report(out, tmp_path / "report")["card"]).read_text()
    shutil.copy(out / "takedowns.parquet", lists)
    monkeypatch.chdir(lists)
    for command in re.findall(r"^    pairsift (.*)", card, re.MULTILINE):
        assert run(capsys, *shlex.split(command))[0] == 0, command
    again, first = (
        [(row["uid"], row.get("reason")) for row in dataset_rows(each)] for each in (lists / "DATASET", out)
    )
    assert again == first
    assert str(tmp_path) not in card + (out / "manifest.json").read_text()


def test_an_empty_subset_is_not_blamed_on_its_parents_failed_downloads(web, tmp_path, capsys):
    rows = [(web.serve("/a", photo()), CAT), (closed_port_url(), CAT)]
    pairsift.curate(write_list(tmp_path / "list.csv", rows), tmp_path / "out", allow_private_hosts=True, retries=0)
    assert run(capsys, "select", tmp_path / "out", "-o", tmp_path / "none", "--where", "false")[0] == 0
