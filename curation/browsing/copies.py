"""Copies and near-copies, by the rule of `select --dedup`: those of one image, and every group."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from pairsift.curation.browsing.browser import Browser
from pairsift.curation.browsing.filters import text_literal
from pairsift.curation.index.exact import widened
from pairsift.curation.io.helper_process import HelperProcess, ProcessDied
from pairsift.curation.io.scratch import remove_abandoned_scratch
from pairsift.curation.io.shuffle import in_this_process
from pairsift.curation.store.column_cache import Ordinals
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets.duplicates import find_copies, near_copies_among
from pairsift.curation.subsets.near_copies import NearCopyRule, has_default_rule
from pairsift.schemas.errors import PairsiftError

_NEAREST, _MOST_COPIES = 48, 96


def copies_of(browser: Browser, key: str) -> Ordinals:
    """The first pair of each other image that is the same file, or a near-copy among this image's nearest."""
    dataset, cache, ordinal = browser.dataset, browser.cache, browser.ordinal_of(key)
    found = [np.array([ordinal])]
    if sha256 := cache.column("sha256")[ordinal].as_py():
        found.append(np.flatnonzero(cache.matching([f"sha256 = {text_literal(sha256)}"])))
    if has_default_rule(dataset):
        hits = browser.ranker.search(widened(browser.pairs.image_vector(key)), None, "images", "images", _NEAREST)[0]
        nearest = dataset.row_ids_of(cache.ordinals([hit["key"] for hit in hits]))
        cosines = np.array([hit["score"] for hit in hits], np.float32)
        found.append(dataset.ordinals_of(near_copies_among(dataset, dataset.row_ids_of(found[0])[0], nearest, cosines)))
    return browser.one_for_each_image(np.concatenate(found))[1 : _MOST_COPIES + 1]


class Groups(NamedTuple):
    # Of the dataset that was searched.
    digest: str
    # Each group's images, the largest group first. An image is its first pair, and a group's first image stays.
    ordinals: Ordinals
    starts: Ordinals

    def first(self, count: int) -> Sequence[Ordinals]:
        return np.split(self.ordinals, self.starts[1 : count + 1])[: min(count, len(self.starts))]


class GroupFinder:
    """Searches a whole dataset, which can take minutes, in a process that can be stopped."""

    def __init__(self) -> None:
        self._waiter, self._starting = ThreadPoolExecutor(1), threading.Lock()
        self._job: tuple[str, HelperProcess[Snapshot], Future[Groups]] | None = None

    def groups(self, dataset: Snapshot, seconds: float) -> Groups | None:
        """None if they are not found within that time. The search goes on."""
        if not dataset.pairs:
            return Groups(dataset.digest, *np.zeros((2, 0), np.int64))
        with self._starting:
            if self._job is None or self._job[0] != dataset.digest:
                self.stop()
                helper = HelperProcess(partial(Snapshot, dataset.root))
                self._job = dataset.digest, helper, self._waiter.submit(helper.call, _find_groups)
                self._job[2].add_done_callback(lambda _: helper.kill())
            job = self._job
        try:
            groups = job[2].result(seconds)
        except TimeoutError:
            return None
        except (ProcessDied, PairsiftError) as error:
            if job is not self._job:  # stopped for a newer state of the dataset
                return None
            self.stop()
            raise PairsiftError(str(error) or "The search for duplicates died. Check the free memory.") from None
        if groups.digest != dataset.digest:
            raise PairsiftError("The dataset changed during the search for duplicates. Try again.")
        return groups

    def stop(self) -> None:
        if job := self._job:
            self._job = None
            job[1].close()
            remove_abandoned_scratch()


def _find_groups(dataset: Snapshot) -> Groups:
    with open_views(dataset) as connection, in_this_process() as shuffler:
        rule = NearCopyRule.of(None, dataset) if has_default_rule(dataset) else None
        find_copies(shuffler, connection, dataset, "numbered_pairs", rule)
        found = connection.sql("""
            SELECT row_id, image_id = original AS stays
            FROM (SELECT image_id, original FROM copies UNION SELECT original, original FROM copies)
            JOIN images USING (image_id)
            ORDER BY count(*) OVER (PARTITION BY original) DESC, original, stays DESC, rank
        """).fetchnumpy()
    return Groups(dataset.digest, dataset.ordinals_of(np.asarray(found["row_id"])), np.flatnonzero(found["stays"]))
