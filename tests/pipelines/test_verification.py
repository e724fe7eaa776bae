"""Batches out and answers in. Every answer here comes from a simulated annotator."""

import csv
import html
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
from tests.support.annotators import Crowd, sheet_rows, write_answers
from tests.support.commands import run
from tests.support.data import HOSTILE, bytes_in
from tests.support.embeddings import dataset_of

PAIRS, ALIKE = 600, 3


def is_right(item):
    """The ground truth: each run of three pairs shows one thing."""
    return int(item["image_id"][1:]) // ALIKE == int(item["caption_id"][1:]) // ALIKE


@pytest.fixture(scope="module")
def proposers(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("proposers"), np.random.default_rng(0)
    meaning = chance.standard_normal((PAIRS // ALIKE, 512)).repeat(ALIKE, 0) + 0.3 * chance.standard_normal(
        (PAIRS, 512)
    )
    columns = {name: [f"{name[0]}{n}" for n in range(PAIRS)] for name in ("image_id", "caption_id")}
    columns["caption"] = [f"{HOSTILE}\n{n}" for n in range(PAIRS)]
    made = [
        dataset_of(folder / name, meaning, meaning + noise * chance.standard_normal(meaning.shape), **columns)
        for name, noise in (("sharp", 1), ("dull", 7))
    ]
    return [path.rename(folder / f"{path.parent.name}-model") for path in made]


@pytest.fixture(scope="module")
def batch(proposers):
    pairsift.verify_export(proposers, proposers[0].with_name("batch"), queries=150)
    return Batch(proposers[0].with_name("batch"))


def perfect(batch, tasks=None):
    return [(item["item"], 1 if is_right(item) else 4) for task in list(batch.tasks.values())[:tasks] for item in task]


def test_tasks_hide_one_known_pair_of_each_kind_among_merged_candidates(batch):
    for task in batch.tasks.values():
        roles = Counter(item["role"] for item in task)
        assert (len(task), roles["positive"], roles["negative"]) == (20, 1, 1)
    items = list(batch.items.values())
    candidates = [(item["image_id"][1:], item["caption_id"][1:]) for item in items if item["role"] == "candidate"]
    assert len(set(candidates)) == len(candidates) == batch.record.candidates
    assert all(a != b for a, b in candidates)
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
    assert json.loads((batch.public / "label-studio/tasks-1.json").read_text())[0]["data"]["caption_1"] == caption
    assert "HyperText" not in (batch.public / "label-studio/config.xml").read_text()
    with (batch.public / "mturk/tasks.csv").open(encoding="ascii") as file:
        task = next(csv.DictReader(file))
    assert not set(task["caption_1"]) & set('<"=$')
    assert html.unescape(task["caption_1"]) == caption.replace("\x1b", "")
    assert set(re.findall(r"\$\{(\w+)\}", (batch.public / "mturk/template.html").read_text())) < task.keys()


@pytest.mark.parametrize("aggregate", ["majority", "dawid-skene"])
def test_with_a_fifth_guessing_98_percent_of_labels_are_right(batch, tmp_path, aggregate):
    crowd, handout, out = Crowd(is_right), batch.public, tmp_path / "labels"
    for number, people in enumerate([3, 1, 1, 1, 1, 1]):
        sheet = write_answers(tmp_path / f"{number}.csv", crowd.answer(batch, handout, people))
        report, handout = pairsift.verify_import(batch.root, sheet, output=out, aggregate=aggregate), out / "again"
        labels = [row for row in pq.read_table(out / "labels.parquet").to_pylist() if row["lenient"] is not None]
        right = np.mean([row["lenient"] == is_right(row) for row in labels])
        # Until every task has its judgements there are ties, which Dawid-Skene labels and a majority does not.
        assert right >= 0.98 or aggregate == "dawid-skene"
        if not report["tasks_again"]:
            break
    assert right >= 0.98
    assert len(labels) > 0.99 * batch.record.candidates
    assert report["agreement"]["alpha"] > 0.6
    assert {row["annotator"] for row in report["annotators"] if not row["trusted"]} == {
        f"simulated {n}" for n in range(4)
    }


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


def test_strict_labels_and_a_known_pair_that_most_fail(batch, tmp_path):
    known = next(item["item"] for item in batch.items.values() if item["role"] == "positive")
    rows = [
        (name, item, 4 if item == known else answer + (answer == 1))
        for name in "abc"
        for item, answer in perfect(batch, 1)
    ]
    sheet = write_answers(tmp_path / "a.csv", rows)
    lenient, strict = (
        pairsift.verify_import(batch.root, sheet, output=tmp_path / "out", strict=how) for how in (False, True)
    )
    assert (lenient["known_pairs_set_aside"], lenient["tasks_set_aside"], lenient["labelled"]) == (1, 0, 18)
    assert lenient["positive"] > 0 == strict["positive"]
    assert lenient["tasks_again"] == batch.record.tasks - 1


def test_every_source_gives_the_same_answers(batch, tmp_path):
    answers, words = perfect(batch, 1), {1: "Fully yes", 4: "fully no"}
    data = json.loads((batch.public / "label-studio/tasks-1.json").read_text())[0]["data"]
    result = [
        {"from_name": f"answer_{n}", "value": {"choices": [f"{a} {words[a]}"]}} for n, (_, a) in enumerate(answers, 1)
    ]
    notes = [
        {"completed_by": {"id": 1}, "result": result},
        {"completed_by": 2, "result": result, "was_cancelled": True},
    ]
    (tmp_path / "studio.json").write_text(json.dumps([{"data": data, "annotations": notes}, {"data": data}]))
    turk = {f"Input.{name}": value for name, value in data.items()} | {
        f"Answer.answer_{n}": a for n, (_, a) in enumerate(answers, 1)
    }
    with (tmp_path / "turk.csv").open("w", newline="") as file:
        rows = [
            ["WorkerId", "AssignmentStatus", *turk],
            ["A", "Approved", *turk.values()],
            ["B", "Rejected", *turk.values()],
        ]
        csv.writer(file).writerows(rows)
    wide = {1: "１", 4: "4"}
    typed = "".join(
        f"{item.upper()}; {words[a] if n % 2 else f'{wide[a]},0'}\r\n;\r\n" for n, (item, a) in enumerate(answers)
    )
    (tmp_path / "Sam.csv").write_text(f"\ufeffMy answers\r\nItem;Answer\r\n{typed}")
    for name, annotator in {"studio.json": "label-studio:1", "turk.csv": "mturk:A", "Sam.csv": "sam"}.items():
        found = read_answers(tmp_path / name, batch.items, [])
        assert {key: answer for key, (answer, _) in found.items()} == {(annotator, item): a for item, a in answers}


def test_foreign_unknown_and_contradictory_answers_are_reported(batch, tmp_path):
    (first, _), (second, _), (third, _), *rest = perfect(batch, 1)
    odd = [("p0", 1), (first, "yes"), (second, 1), (second, 4), (third, "")]
    sheet = write_answers(tmp_path / "a.csv", [("a", *row) for row in odd + rest])
    report = pairsift.verify_import(batch.root, sheet, output=tmp_path / "out")
    assert report["answers"] == 17
    assert len(report["problems"]) == 3
    for path, message in [
        (write_answers(sheet, [("a", "p0", 1)]), "another batch"),
        (batch.public / "answers.csv", "no answers"),
    ]:
        with pytest.raises(PairsiftError, match=message):
            pairsift.verify_import(batch.root, path, output=tmp_path / "out")


PIECES = [
    "item,answer\n",
    "WorkerId,Input.item_1,Answer.answer_1\n",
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


def test_an_audit_finds_the_lowest_threshold_that_is_precise_enough(proposers, tmp_path, capsys):
    scores = {row["image_id"]: row["similarity"] for row in pq.read_table(proposers[0] / "pairs").to_pylist()}
    middle = np.median(list(scores.values()))
    pairsift.verify_export(proposers[0], tmp_path / "audit", audit=True, pairs=300, judgements=1)
    audit = Batch(tmp_path / "audit")
    crowd = Crowd(
        lambda item: item["role"] == "positive" or (item["role"] == "candidate" and scores[item["image_id"]] > middle),
        guessers=0,
        errors=0,
    )
    sheet = write_answers(tmp_path / "a.csv", crowd.answer(audit, audit.public, 1))
    threshold = pairsift.verify_import(audit.root, sheet, output=tmp_path / "out")["audit"]["threshold"]
    assert threshold == pytest.approx(middle, abs=0.011)
    assert "<svg" in (tmp_path / "out/audit.svg").read_text()
    assert f"{threshold} is the lowest" in run(capsys, "verify", "import", audit.root, sheet, "-o", tmp_path / "out")[1]
