"""Whose answers count, and how many are asked for. Every answer here comes from a simulated annotator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pairsift
from pairsift import PairsiftError
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.voting import still_wanted
from pairsift.curation.verification.work_queue import HELD_SECONDS, WorkQueue
from pairsift.schemas.verification import AnnotationOptions
from tests.support.annotators import (
    Crowd,
    accuracy_of,
    copy_to_serve,
    is_right,
    sheet_rows,
    simulated_proposers,
    write_answers,
)
from tests.support.commands import run


@pytest.fixture(scope="module")
def proposers(tmp_path_factory):
    return simulated_proposers(tmp_path_factory.mktemp("proposers"))


def exported(proposers, name, **options):
    pairsift.verify_export(proposers, proposers[0].with_name(name), **options)
    return Batch(proposers[0].with_name(name))


@pytest.fixture(scope="module")
def batch(proposers):
    return exported(proposers, "batch", queries=50)


@pytest.fixture
def small(proposers, tmp_path):
    return copy_to_serve(exported(proposers, "small", queries=2, judgements=1), tmp_path / "small")


def imported(batch, rows, folder, **options):
    return pairsift.verify_import(
        batch.root, write_answers(folder / "a.csv", rows), output=folder / "labels", **options
    )


def trusted(report):
    return {row["annotator"] for row in report["annotators"] if row["trusted"]}


def honestly(batch, item):
    return 1 if is_right(batch.items[item]) else 4


@pytest.mark.parametrize("others", [["yes"] * 2, ["no"] * 9, ["random"] * 9, ["copier"] * 9])
def test_constant_and_random_annotators_gain_nothing_by_their_number(batch, tmp_path, others):
    crowd = Crowd([1.0, *others])
    report = imported(batch, crowd.fill_in(batch, batch.public, len(crowd.members)), tmp_path)
    assert trusted(report) == crowd.honest
    assert accuracy_of(tmp_path / "labels") == (1, batch.record.candidates)
    assert report["answers_set_aside"] == len(others) * len(batch.items)


def test_with_nobody_honest_there_are_no_labels_until_the_researcher_overrules(batch, tmp_path, capsys):
    sheet = write_answers(
        tmp_path / "a.csv", Crowd(["yes", "no", "random", "copier"] * 3).fill_in(batch, batch.public, 3)
    )
    command = ["verify", "import", batch.root, sheet, "-o", out := tmp_path / "labels"]
    assert run(capsys, *command, "--trust", "YES 0")[0] == 0
    status, printed = run(capsys, *command)
    assert status == 1
    assert all(
        words in printed for words in ("there are no labels", "says yes to", "no better than guessing", "--trust")
    )
    assert accuracy_of(out)[1] == 0
    assert not list(out.glob("eccv*"))
    with pytest.raises(PairsiftError, match="Nobody called 'ann'"):
        pairsift.verify_import(batch.root, output=out, answers=sheet, distrust="Ann")


@pytest.mark.parametrize("role", ["positive", "negative"])
@pytest.mark.parametrize("tasks", [1, 2])
def test_a_sole_annotator_who_differs_on_a_known_pair_keeps_every_label(batch, tmp_path, role, tasks):
    items = [item for task in list(batch.tasks.values())[:tasks] for item in task]
    odd = next(item for item in items if item["role"] == role)
    report = imported(batch, [("a", own["item"], 1 if is_right(own) != (own is odd) else 4) for own in items], tmp_path)
    assert report["labelled"] == len(items) - 2 * tasks
    assert not imported(batch, [("a", odd["item"], 1)], tmp_path, distrust="a")["labelled"]


def test_strict_labels_and_a_known_pair_that_all_contradict(batch, tmp_path):
    items = [item["item"] for item in next(iter(batch.tasks.values()))]
    odd = next(item for item in items if batch.items[item]["role"] == "positive")
    rows = [(name, item, 4 if item == odd else max(2, honestly(batch, item))) for name in "abc" for item in items]
    lenient, strict = (imported(batch, rows, tmp_path, strict=how) for how in (False, True))
    assert ([item["item"] for item in lenient["arguable"]], lenient["labelled"]) == ([odd], len(items) - 2)
    assert lenient["positive"] > 0 == strict["positive"]
    assert odd not in {row["item"] for row in sheet_rows(tmp_path / "labels/again")}


@pytest.mark.parametrize("aggregate", ["majority", "dawid-skene"])
def test_rounds_of_sheets_ask_only_about_doubtful_pairs_and_reach_98_percent(batch, tmp_path, aggregate):
    crowd, handout = Crowd([0.9] * 10 + ["yes", "random"] * 5), batch.public
    for people in [2] + [1] * 40:
        report = imported(batch, crowd.fill_in(batch, handout, people), tmp_path, aggregate=aggregate)
        if report["in_doubt"] < 5:
            break
        handout = tmp_path / "labels/again"
        asked = [batch.items[row["item"]] for row in sheet_rows(handout)]
        assert sum(item["role"] == "candidate" for item in asked) == report["in_doubt"]
    assert trusted(report) == crowd.honest
    assert accuracy_of(tmp_path / "labels")[0] >= 0.98


@pytest.mark.parametrize("others", [[], ["yes", "no", "random", "copier"] * 3])
def test_the_queue_reaches_98_percent_with_fewer_than_three_judgements(batch, tmp_path, others):
    served, crowd = copy_to_serve(batch, tmp_path / "batch"), Crowd([0.9] * 10 + others)
    states = crowd.work_through(served, WorkQueue(served, AnnotationOptions(), seed=0))
    assert {name for name, state in states.items() if state["status"] != "stopped"} == crowd.honest
    report = pairsift.verify_import(served.root, output=tmp_path / "labels")
    accuracy, labelled = accuracy_of(tmp_path / "labels")
    assert (accuracy >= 0.98, labelled, report["in_doubt"]) == (True, batch.record.candidates, 0)
    assert sum(states[name]["answered"] for name in crowd.honest) <= 0.85 * 3 * len(batch.items)


@given(st.integers(1, 9), st.lists(st.sampled_from([1, -1]), min_size=30, max_size=30))
def test_asking_ends_and_an_early_stop_agrees_with_the_full_vote(judgements, votes):
    margins = np.cumsum([0, *votes])
    asked = int(np.flatnonzero(still_wanted(margins, np.arange(31), judgements) == 0)[0])
    assert margins[asked]
    assert asked <= 2 * judgements + 1
    assert asked > judgements or margins[asked] * margins[judgements] > 0


def test_a_late_return_adds_no_tie_and_nobody_is_sent_away_while_work_is_held(small, tmp_path):
    now = [0]
    queue = WorkQueue(small, AnnotationOptions(), clock=lambda: now[0], seed=0)
    held = [item["item"] for item in queue.work("late")["items"] if small.items[item["item"]]["role"] == "candidate"]
    assert Crowd([1.0]).work_through(small, queue)["1.0 0"]["status"] == "waiting"
    now[0] += HELD_SECONDS
    state = Crowd([1.0]).work_through(small, queue)["1.0 0"]
    assert (state["status"], state["left"]) == ("done", 0)
    assert "no longer yours" in queue.answer("late", held[0], 5 - honestly(small, held[0]))["notice"]
    pairsift.verify_import(small.root, output=tmp_path / "labels")
    assert accuracy_of(tmp_path / "labels") == (1, small.record.candidates)


def test_a_stale_tab_changes_nothing_and_a_restart_keeps_undo(small):
    queue = WorkQueue(small, AnnotationOptions())
    first, second, third, *_ = (item["item"] for item in queue.work("Ann")["items"])
    for item in (first, second, second):
        assert queue.answer("ann", item, 1)["notice"] is None
    assert "another tab" in queue.answer("ann", first, 4)["notice"]
    assert "nothing was undone" in queue.undo("ann", first)["notice"]
    with small.log.open("a") as log:
        log.write('\n{"annotator": "ann", "it')
    queue = WorkQueue(small, AnnotationOptions())
    assert queue.work("ann")["items"][0]["item"] == third
    assert queue.answer("ann", third, 2)["answered"] == 3
    for item in (third, second):
        state = queue.undo("ann", item)
    assert (state["answered"], state["last"], state["items"][0]["item"]) == (1, first, second)


def test_an_overrule_lets_someone_go_on_and_reaches_the_import(small, tmp_path):
    queue, crowd = WorkQueue(small, AnnotationOptions(), seed=0), Crowd(["no"])
    assert crowd.work_through(small, queue)["no 0"]["status"] == "stopped"
    queue.overrule("no 0", True)
    assert crowd.work_through(small, queue)["no 0"]["status"] == "done"
    (record,) = pairsift.verify_import(small.root, output=tmp_path / "labels")["annotators"]
    assert (record["trusted"], record["why"].startswith("your decision")) == (True, True)
