"""A probe that is learnt from the page's marks. It is the one that `score --examples` learns from the saved labels."""

import csv
import io
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.index.exact import widened
from pairsift.curation.index.filtering import first_pairs
from pairsift.curation.signals.probes import FEWEST_OF_EACH, cross_validated, fit_layer
from pairsift.curation.sources.sheets import as_cell
from pairsift.curation.store.column_cache import Mask, Ordinals
from pairsift.schemas.browsing import Card, Mark

_DOUBTFUL = 6


class Lesson(TypedDict, total=False):
    """Only the first three are there until an image of each kind is marked."""

    wanted: list[Card]
    unwanted: list[Card]
    fewest_of_each: int
    # Images that are not marked, each with its probability as its `score`.
    ranking: list[Card]
    doubtful: list[Card]
    # The pairs with a probability of one half or more.
    passing: int
    auc: float


def teach(browser: Browser, marks: Sequence[Mark], mask: Mask, count: int, descending: bool) -> Lesson:
    marked = _marked(browser, marks)
    wanted, unwanted = ([card for card, label in marked if label == kind] for kind in (True, False))
    lesson = Lesson(wanted=wanted, unwanted=unwanted, fewest_of_each=FEWEST_OF_EACH)
    if not wanted or not unwanted:
        return lesson
    marked.sort(key=lambda entry: entry[0]["image_id"])  # as `score` does, so that the folds are the same
    keys, labels = [card["key"] for card, _ in marked], np.array([label for _, label in marked])
    vectors = widened(np.concatenate([browser.pairs.image_vector(key) for key in keys]))
    (weight,), (bias,) = fit_layer(vectors, labels)
    images = browser.cache.item_numbers("images")
    margins = browser.ranker.searcher("images").inner_products(weight, images) + bias
    firsts = first_pairs(images, mask)
    firsts[images[browser.cache.ordinals(keys)]] = -1
    firsts, own = firsts[firsts >= 0], margins[firsts >= 0]

    def cards(chosen: Ordinals) -> list[Card]:
        found = zip(browser.cards_at(firsts[chosen]), expit(own[chosen]).tolist(), strict=True)
        return [{**card, "score": probability} for card, probability in found]

    lesson["ranking"], lesson["doubtful"] = (
        cards(_least(-own if descending else own, count)),
        cards(_least(abs(own), _DOUBTFUL)),
    )
    lesson["passing"] = int((mask & (margins >= 0)[images]).sum())
    if min(len(wanted), len(unwanted)) >= FEWEST_OF_EACH:
        lesson["auc"] = cross_validated(vectors, labels).auc
    return lesson


def labels_file(browser: Browser, marks: Sequence[Mark]) -> str:
    """A CSV file for `score --examples`. It has keys for uids if a spreadsheet would take one for a formula."""
    marked, text = _marked(browser, marks), io.StringIO()
    by_uid = all(as_cell(card["uid"]) == card["uid"] for card, _ in marked)
    rows = ((card["uid"] if by_uid else card["key"], "yes" if label else "no") for card, label in marked)
    csv.writer(text).writerows([("uid" if by_uid else "key", "label"), *rows])
    return text.getvalue()


def _marked(browser: Browser, marks: Sequence[Mark]) -> list[tuple[Card, bool]]:
    """Each image once, less those that have gone since they were marked."""
    labels = {(mark.key, mark.uid): mark.wanted for mark in marks}
    ordinals = browser.cache.ordinals([key for key, _ in labels])
    cards = (card for card in browser.cards_at(ordinals[ordinals >= 0]) if (card["key"], card["uid"]) in labels)
    return list({card["image_id"]: (card, labels[card["key"], card["uid"]]) for card in cards}.values())


def _least(values: NDArray[np.float32], count: int) -> Ordinals:
    """The positions of the smallest, in order."""
    chosen = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
    return chosen[np.lexsort((chosen, values[chosen]))]
