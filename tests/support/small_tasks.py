"""Limits under which a small job has many tasks in every stage, and keeps a history of its keys."""

from contextlib import contextmanager

import pytest

_LIMITS = {
    "pipelines.extract.BYTES_IN_TASK": 1,
    "curation.crawl.mixing.BYTES_IN_TASK": 1,
    "curation.crawl.mixing.ROWS_IN_LIST": 100,
    "curation.planning.cutting.BYTES_IN_TASK": 1,
    "curation.io.shared_keys.ROWS_IN_TASK": 1000,
    "curation.io.key_history.FEWEST_ROWS": 1,
    "curation.subsets.image_groups.IMAGES_IN_TASK": 500,
    "curation.subsets.hash_bands.EXACT_UP_TO": 10,
    "curation.subsets.hash_bands.CELL_SIZE": 8,
    "curation.subsets.hash_search.ROWS_IN_BUCKET": 100,
    "curation.index.building.EXACT_UP_TO": 100,
    "curation.index.parts.PAIRS_IN_PART": 500,
    "curation.index.encoding.ITEMS_IN_FILE": 500,
}


@contextmanager
def small_tasks():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in _LIMITS.items():
            patch.setattr(f"pairsift.{name}", value)
        yield


def in_small_tasks(function, *arguments, **options):
    with small_tasks():
        return function(*arguments, **options)
