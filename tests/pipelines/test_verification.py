"""Batches out and answers in. Every answer here comes from a simulated annotator."""

import json
import re
from collections import Counter

import eccv_caption
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pairsift
from pairsift import PairsiftError
from pairsift.curation.verification.answers import read_answers
from pairsift.curation.verification.audit import precision_by_threshold
from pairsift.curation.verification.batch import Batch
from pairsift.schemas.verification import Stratum
from tests.support.annotators import Crowd, is_right, sheet_rows, simulated_proposers, write_answers
from tests.support.commands import run
from tests.support.data import CAPTIONS, HOSTILE, bytes_in, lay, photo, table


@pytest.fixture(scope="module")
def proposers(tmp_path_factory):
    return simulated_proposers(tmp_path_factory.mktemp("proposers"))


@pytest.fixture(scope="module")
def batch(proposers):
    pairsift.verify_export(proposers, proposers[0].with_name("batch"), queries=150)
    return Batch(proposers[0].with_name("batch"))


def perfect(batch, tasks=None):
    return [(item["item"], 1 if is_right(item) else 4) for task in list(batch.tasks.values())[:tasks] for item in task]


def test_tasks_hide_one_known_pair_of_each_kind_among_merged_candidates(batch):
    for task in batch.tasks.values():
        roles = Counter(item["role"] for item in task)
        assert (len(task) in (19, 20), roles["positive"], roles["negative"]) == (True, 1, 1)
    items = list(batch.items.values())
    candidates = [(item["image_id"][1:], item["caption_id"][1:]) for item in items if item["role"] == "candidate"]
    assert len(set(candidates)) == len(candidates) == batch.record.candidates
    assert all(a != b for a, b in candidates)
    assert len({(item["image_id"], item["caption_id"]) for item in items}) == len(items)
    assert not any(is_right(item) for item in items if item["role"] == "negative")
    assert len({number % 20 for number, item in enumerate(items) if item["role"] == "positive"}) == 20
    assert max(len(item["proposals"] or ()) for item in items) > 1
    assert all(is_right(item) for item in items if item["role"] == "positive")
    assert not re.search(rb"positive|negative|candidate|sharp|dull|\b[ic]\d+\b", bytes_in(batch.public))


def test_the_same_seed_gives_the_same_batch(proposers, batch, tmp_path):
    pairsift.verify_export(proposers, tmp_path / "again", queries=150)
    assert sheet_rows(tmp_path / "again/for-annotators") == sheet_rows(batch.public)
    with pytest.raises(PairsiftError, match="Choose a new folder"):
        pairsift.verify_export(proposers, tmp_path / "again", queries=150, seed=1)
    assert pairsift.verify_export(proposers[0], tmp_path / "rankers", hubness="nnn").proposers == [
        "sharp-model",
        "sharp-model+nnn",
    ]


def test_captions_stay_text_in_every_format(batch):
    caption = next(iter(batch.items.values()))["caption"]
    assert caption.startswith(HOSTILE)
    assert sheet_rows(batch.public)[0]["caption"] == f"'{caption}"
    assert json.loads((batch.public / "label-studio/person-1.json").read_text())[0]["data"]["caption_1"] == caption
    assert "HyperText" not in (batch.public / "label-studio/config.xml").read_text()


def test_expanded_labels_are_read_by_eval_by_the_package_and_by_the_next_batch(proposers, batch, tmp_path, capsys):
    sheet, out = write_answers(tmp_path / "a.csv", [("a", *row) for row in perfect(batch)]), tmp_path / "labels"
    report = pairsift.verify_import(batch.root, sheet, output=out)
    before = bytes_in(out)
    assert "positives only it proposed" in run(capsys, "verify", "import", batch.root, sheet, "-o", out)[1]
    assert len(bytes_in(out)) == len(before)
    assert json.loads((out / "report.json").read_text()) == report
    sharp = report["bias"][0]
    assert sharp["only_its_own"] > 0
    assert report["positive"] == sum(pq.read_table(out / "positives.parquet")["added"].to_pylist())
    ours = pairsift.eval(proposers[0], positives=out)
    assert (ours["t2i"]["map@r"] + ours["i2t"]["map@r"]) / 2 == pytest.approx(sharp["with"]["map@r"], abs=0.1)

    numbers = {
        kind: {name: int(n) for n, name in own.items()}
        for kind, own in json.loads((out / "ids.json").read_text()).items()
    }
    package = eccv_caption.Metrics()
    package.set_eccv_gts(out / "eccv_image_to_caption.json", out / "eccv_caption_to_image.json")
    queries = [query for query in batch.queries if query["kind"] == "captions"]
    ranked = {
        numbers["captions"][q["query"]]: [numbers["images"].get(name, -1) for name in q["rankings"][0]] for q in queries
    }
    assert 100 * package.eccv_metrics({"t2i": ranked}, "t2i")["eccv_map_at_r"]["t2i"] == pytest.approx(
        ours["t2i"]["map@r"], abs=0.1
    )

    pairsift.verify_export(proposers, tmp_path / "next", queries=150, top=6, known=out)
    asked = [
        {(i["image_id"], i["caption_id"]) for i in each.items.values() if i["role"] == "candidate"}
        for each in (batch, Batch(tmp_path / "next"))
    ]
    assert asked[1]
    assert not asked[0] & asked[1]


def test_every_source_gives_the_same_answers(batch, tmp_path):
    answers, words = perfect(batch, 1), {1: "Fully yes", 4: "fully no"}
    data = {f"item_{n}": item for n, (item, _) in enumerate(answers, 1)}  # a first-version batch had 20 in a task
    result = [
        {"from_name": f"answer_{n}", "value": {"choices": [f"{a} {words[a]}"]}} for n, (_, a) in enumerate(answers, 1)
    ]
    notes = [
        {"completed_by": {"id": 1}, "result": result},
        {"completed_by": 2, "result": result, "was_cancelled": True},
    ]
    (tmp_path / "studio.json").write_text(json.dumps([{"data": data, "annotations": notes}, {"data": data}]))
    wide = {1: "１", 4: "4"}
    typed = "".join(
        f"{item.upper()}; {words[a] if n % 2 else f'{wide[a]},0'}\r\n;\r\n" for n, (item, a) in enumerate(answers)
    )
    (tmp_path / "Sam.csv").write_text(f"\ufeffMy answers\r\nItem;Answer\r\n{typed}")
    for name, annotator in {"studio.json": "label-studio:1", "Sam.csv": "sam"}.items():
        found = read_answers(tmp_path / name, batch.items, [])
        assert {key: answer for key, (answer, _) in found.items()} == {(annotator, item): a for item, a in answers}


def test_foreign_unknown_and_contradictory_answers_are_reported(batch, tmp_path):
    (first, _), (second, _), (third, _), *rest = perfect(batch, 1)
    odd = [("p0", 1), (first, "yes"), (second, 1), (second, 4), (third, "")]
    sheet = write_answers(tmp_path / "a.csv", [("a", *row) for row in odd + rest])
    report = pairsift.verify_import(batch.root, sheet, output=tmp_path / "out")
    assert report["answers"] == len(rest)
    assert len(report["problems"]) == 3
    for path, message in [
        (write_answers(sheet, [("a", "p0", 1)]), "another batch"),
        (batch.public / "answers.csv", "no answers"),
    ]:
        with pytest.raises(PairsiftError, match=message):
            pairsift.verify_import(batch.root, path, output=tmp_path / "out")


PIECES = [
    "item,answer\n",
    "p1",
    "1",
    "5",
    ",",
    ";",
    '"',
    "\n",
    "\r",
    "\0",
    "é",
    " ",
]
KEYS = st.sampled_from(
    ["data", "annotations", "result", "value", "choices", "from_name", "completed_by", "item_1", "id"]
)
JSON = st.recursive(
    st.sampled_from([None, 1, "answer_1", "p1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
)


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), JSON)
def test_any_file_gives_valid_answers_or_a_clear_error(tmp_path_factory, text, value):
    export = [
        {
            "data": {"item_1": "p1"},
            "annotations": [{"completed_by": 1, "result": [{"from_name": "answer_1", "value": value}]}],
        }
    ]
    for name, content in (("a.csv", text), ("a.json", json.dumps(value)), ("b.json", json.dumps(export))):
        (path := tmp_path_factory.getbasetemp() / name).write_text(content)
        try:
            assert all(
                item == "p1" and answer == 1 for (_, item), (answer, _) in read_answers(path, {"p1"}, []).items()
            )
        except PairsiftError as error:
            assert "\n" not in str(error)


def test_the_audits_intervals_cover_the_true_precision_95_times_in_100():
    chance, sizes = np.random.default_rng(0), [5000] * 20
    truth = [chance.random(size) < 1 / (1 + np.exp(4 - 0.4 * band)) for band, size in enumerate(sizes)]
    strata, exact = (
        [Stratum(threshold=n, pairs=size) for n, size in enumerate(sizes)],
        [np.mean(truth[n:]) for n in range(20)],
    )
    trials = [
        precision_by_threshold(strata, [chance.choice(band, 50, replace=False) for band in truth]) for _ in range(400)
    ]
    covered = np.array(
        [[p["low"] <= true <= p["high"] for p, true in zip(points, exact, strict=True)] for points in trials]
    )
    assert 0.935 <= covered.mean() <= 0.965
    assert covered.mean(axis=0).min() > 0.9


def audit_answers(audit, is_good, folder):
    crowd = Crowd(
        [1.0], truth=lambda item: is_good(item) if item["role"] == "candidate" else item["role"] == "positive"
    )
    return write_answers(folder / "a.csv", crowd.fill_in(audit, audit.public, 1))


def test_an_audit_finds_the_lowest_threshold_that_is_precise_enough(proposers, tmp_path, capsys):
    scores = {row["image_id"]: row["similarity"] for row in pq.read_table(proposers[0] / "pairs").to_pylist()}
    middle = np.median(list(scores.values()))
    pairsift.verify_export(proposers[0], tmp_path / "audit", audit=True, pairs=300, judgements=1)
    audit = Batch(tmp_path / "audit")
    sheet = audit_answers(audit, lambda item: scores[item["image_id"]] > middle, tmp_path)
    threshold = pairsift.verify_import(audit.root, sheet, output=tmp_path / "out")["audit"]["threshold"]
    assert threshold == pytest.approx(middle, abs=0.011)
    assert "<svg" in (tmp_path / "out/audit.svg").read_text()
    assert f"{threshold} is the lowest" in run(capsys, "verify", "import", audit.root, sheet, "-o", tmp_path / "out")[1]


def test_an_audit_of_any_column_on_a_subset_comes_back_as_examples(proposers, tmp_path):
    pairsift.select(proposers[0], pool := tmp_path / "pool", top_fraction=0.9)
    pairsift.verify_export(
        pool, tmp_path / "audit", audit=True, by="-number", where="number % 2 = 0", pairs=200, judgements=1
    )
    sheet = audit_answers(audit := Batch(tmp_path / "audit"), lambda item: int(item["image_id"][1:]) <= 300, tmp_path)
    found = pairsift.verify_import(audit.root, sheet, output=tmp_path / "out")["audit"]
    assert (found["by"], found["threshold"]) == ("-number", pytest.approx(-300, abs=40))
    rows, point = pairsift.open(pool), found["points"][3]
    kept = len(rows.to_table("key", f"number % 2 = 0 AND -number >= {point['threshold']}"))
    assert point["yield"] == pytest.approx(kept / len(rows.to_table("key", "number % 2 = 0")))
    assert pairsift.join(pool, examples := tmp_path / "out/examples.parquet").keys.matched_pairs == 200
    assert not rows.to_table("key", "label != (number <= 300) OR (label IS NOT NULL AND number % 2 = 1)")
    assert pairsift.score(pool, "good", examples=examples).quality.positives > 50


def test_a_slice_is_all_that_is_proposed_and_evaluated(proposers, tmp_path):
    pairsift.verify_export(proposers, tmp_path / "batch", queries=30, where=["number < 300", "similarity > 0.69"])
    batch, chosen = (
        Batch(tmp_path / "batch"),
        pairsift.open(proposers[0]).to_table(where="number < 300 AND similarity > 0.69"),
    )
    candidates = [item for item in batch.items.values() if item["role"] == "candidate"]
    assert {item[name] for item in candidates for name in ("image_uid", "caption_uid")} <= set(
        chosen["uid"].to_pylist()
    )
    sheet = write_answers(tmp_path / "a.csv", [("a", *row) for row in perfect(batch)])
    report = pairsift.verify_import(batch.root, sheet, output=tmp_path / "labels")
    for dataset, bias in zip(proposers, report["bias"], strict=True):
        result = pairsift.eval(dataset, positives=tmp_path / "labels")
        assert result["benchmarks"]["pairs"]["t2i"]["queries"] == len(chosen)
        assert (result["t2i"]["map@r"] + result["i2t"]["map@r"]) / 2 == pytest.approx(bias["with"]["map@r"], abs=0.1)


def test_own_queries_on_photos_without_captions(tmp_path):
    photos = lay(tmp_path / "photos", {name: photo(name) for name in CAPTIONS} | {"copy.png": photo()})
    pairsift.curate(photos, gallery := tmp_path / "gallery")
    (queries := tmp_path / "queries.txt").write_text("\ufeffa cat\r\n\r\nA hot  drink!\r\na cat\r\nrocket launch\r\n")
    truth = {"query: a cat": {"chelsea.png", "copy.png"}, "query: A hot drink!": {"coffee.png"}}
    urls = {row["uid"]: row["url"] for row in table(gallery, "pairs")}
    assert pairsift.verify_export(gallery, tmp_path / "batch", queries=queries, top=3).queries == 3
    batch = Batch(tmp_path / "batch")
    shown = [(row["image"], row["caption"]) for row in sheet_rows(batch.public)]
    assert len(set(shown)) == len(shown) < len(batch.items)
    crowd = Crowd([1.0], truth=lambda item: urls[item["uid"]] in truth.get(item["caption_id"], ()))
    sheet = write_answers(tmp_path / "a.csv", crowd.fill_in(batch, batch.public, 1))
    assert pairsift.verify_import(batch.root, sheet, output=tmp_path / "labels")["positive"] == 3
    result = pairsift.eval(gallery, positives=tmp_path / "labels")
    assert (result["t2i"]["queries"], result["t2i"]["map@r"], result["i2t"]) == (2, 100, None)
    assert pairsift.join(gallery, tmp_path / "labels/examples.parquet").columns == [
        "a_cat",
        "a_hot_drink",
        "rocket_launch",
    ]
    assert set(pairsift.open(gallery).to_table("url", "a_cat")[0].to_pylist()) == truth["query: a cat"]
    with pytest.raises(PairsiftError, match="no captions to verify"):
        pairsift.verify_export(gallery, tmp_path / "other")


def test_each_person_has_their_own_label_studio_tasks(batch):
    files = sorted((batch.public / "label-studio").glob("*.json"))
    assert [path.name for path in files] == ["person-1.json", "person-2.json", "person-3.json"]
    assert all([task["data"]["item_1"] for task in json.loads(path.read_text())] == list(batch.items) for path in files)
