"""What the page asks of the server: filters, histograms, ratings and duplicates."""

import datetime
import json
import shlex
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

import pairsift
from pairsift.curation.browsing.browser import Browser
from pairsift.curation.browsing.commands import select_command
from pairsift.curation.browsing.details import details_of
from pairsift.curation.browsing.rejects import examples_of
from pairsift.curation.browsing.teaching import labels_file
from pairsift.schemas.browsing import Filter, Mark
from pairsift.schemas.reasons import Reason
from tests.support.commands import serving
from tests.support.data import CAPTIONS, HOSTILE, table
from tests.support.embeddings import dataset_of, synthetic
from tests.support.galleries import UNRATED, UNSAFE, messy_dataset

COUNT = 300
_RANDOM = np.random.default_rng(0)
TEXTS = [HOSTILE, "it's", "a\nb", "--", "') OR true --", "50%", "İ", "\\", "", None]
COLUMNS = {
    "tiny": pa.array(_RANDOM.normal(size=COUNT) * 1e-9),
    "tenths": pa.array(_RANDOM.integers(10, size=COUNT) / 10, pa.float32()),
    "odd": pa.array([np.nan, np.inf, -np.inf, None, -2.5, 7.0] * 50),
    "order": pa.array(_RANDOM.lognormal(3, 3, COUNT).astype(int)),
    "same": pa.array([3] * COUNT),
    'a "price"': pa.array([Decimal(n) / 100 for n in range(COUNT)], pa.decimal128(6, 2)),
    "day": pa.array([datetime.date(1960, 1, 1) + datetime.timedelta(97 * n) for n in range(COUNT)]),
    "moment": pa.array(np.arange(COUNT) * 7, pa.timestamp("s", "UTC")),
    "nothing": pa.nulls(COUNT, pa.float64()),
    "words": pa.array(TEXTS * 30),
    "is_free": pa.array([True, False, None] * 100),
    "tags": pa.array([["a", "b"], [], None] * 100),
}


def browser_of(dataset):
    return Browser(pairsift.Gallery(dataset).ranker)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    return browser_of(dataset_of(tmp_path_factory.mktemp("kinds"), *synthetic(COUNT, seed=1), **COLUMNS))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return messy_dataset(tmp_path_factory.mktemp("messy"))


@pytest.fixture(scope="module")
def address(dataset):
    with serving("serve", dataset) as (url, _):
        yield url


def test_every_column_sorts_and_its_histogram_agrees_with_its_filters(browser):
    everything = browser.matching([])
    for name, column in browser.columns.items():
        histogram = browser.histogram(name, [])
        labels, counts = histogram["labels"], histogram["counts"]
        assert histogram["empty"] == browser.matching([Filter(name, "is empty")]).sum(), name
        if column.kind == "text":
            assert counts == [browser.matching([Filter(name, "=", label)]).sum() for label in labels], name
        elif labels:
            assert sum(counts) + histogram["empty"] == COUNT
            for edge in range(1, len(counts), 7):
                assert sum(counts[edge:]) == browser.matching([Filter(name, ">=", labels[edge])]).sum(), name
        cards = browser.cards_at(browser.first(everything, 5, "images", name, descending=True), [name])
        assert len(json.loads(json.dumps(cards, allow_nan=False))) == 5
    assert browser.columns.keys() >= COLUMNS.keys() | {"host"}
    assert details_of(browser, cards[0]["key"])["columns"].keys() >= COLUMNS.keys()


@settings(max_examples=40)
@given(st.sampled_from(TEXTS[:-1]) | st.text(max_size=8))
def test_a_value_is_only_ever_text_in_the_query_and_in_the_command(browser, value):
    filters = [Filter("words", "=", value)]
    assert browser.matching(filters).tolist() == [text == value for text in TEXTS * 30]
    assert (
        browser.matching([Filter("words", "contains", value)]) != browser.matching([Filter("words", "lacks", value)])
    ).all()
    command = select_command(browser, conditions := browser.conditions(filters))
    assert shlex.split(command)[-1] == conditions[0]
    assert not set(command) & set(map(chr, range(32)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('["stars > 1 --", ">=", 1]', "no column"),
        ('["stars", ">=", "1 OR true"]', "needs a number"),
        ('["stars", "IN", "(1)"]', "a column, a test and a value"),
        ('["taken", "<", "now()"]', "needs a date"),
        ("stars > 1", "a column, a test and a value"),
    ],
)
def test_no_filter_can_carry_sql(address, given, message):
    for route in ("search", "results", "histogram"):
        answer = requests.get(f"{address}api/{route}", {"text": "a cat", "column": "stars", "filter": given})
        assert (answer.status_code, message in answer.json()["error"]) == (400, True)
    assert requests.get(f"{address}api/results", {"sort": "random()"}).status_code == 400


def test_the_search_route_takes_filters(address):
    filters = ['["source_stars", "<", 3]', '["taken", ">=", "2024-01-15"]']
    hits = requests.get(f"{address}api/search", {"text": "a cat", "filter": filters}).json()
    assert {hit["url"] for hit in hits} == set(list(CAPTIONS)[1:3])


def test_clip_retrievals_safety_field_leaves_out_what_is_not_rated_safe(address):
    def found(safely):
        asked = {"text": "a rocket", "num_images": 100, "use_safety_model": safely}
        return {hit["url"] for hit in requests.post(f"{address}knn-service", json=asked).json()}

    assert found(False) - found(True) == {UNSAFE, UNRATED}


@pytest.mark.parametrize(
    "values",
    [["UNLIKELY", "UNSURE", "NSFW", ""], [False, True, True, None], [0, 1, 1, None], [0.49, 0.5, np.nan, None]],
)
def test_ratings_of_any_type(tmp_path, values):
    browser = browser_of(dataset_of(tmp_path, *synthetic(4, seed=1), NSFW=values))
    assert [card["blurred"] for card in browser.cards_at(np.arange(4))] == [None, "unsafe", "unsafe", "unrated"]


def test_the_groups_are_what_dedup_drops_and_its_rejects_show_the_image_that_stayed(address, dataset, tmp_path):
    while not (found := requests.get(f"{address}api/duplicates").json()):
        pass
    pairsift.select(dataset, tmp_path / "subset", dedup=True)
    dropped = {row["url"] for row in table(tmp_path / "subset", "rejects") if "duplicate" in row["reason"]}
    assert {card["url"] for group in found["groups"] for card in group["cards"][1:]} == dropped
    groups = examples_of(browser_of(tmp_path / "subset"), Reason.NEAR_DUPLICATE, 5)
    kept_for = {row["url"]: group["kept"]["url"] for group in groups for row in group["rows"]}
    assert kept_for["smaller.jpg"] == found["groups"][0]["cards"][0]["url"] == "chelsea.png"


def test_saved_labels_hold_no_formula_and_no_mark_of_another_pair(tmp_path):
    browser = browser_of(dataset_of(tmp_path, *synthetic(3, seed=1), uid=["=1+1", "b", "c"]))
    first, second, third = (Mark(**card, wanted=card["uid"] == "b") for card in browser.cards_at(np.arange(3)))
    assert labels_file(browser, [second, third.model_copy(update={"uid": "d"})]).split() == ["uid,label", "b,yes"]
    assert labels_file(browser, [first]).split() == ["key,label", f"{first.key},no"]
