"""The search of perceptual hashes, exhaustive and by bands."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pairsift.curation.images.perceptual import MIRROR
from pairsift.curation.subsets import hash_bands, hash_search
from tests.support.hashes import flipped, pairs_found, random_hashes


@pytest.fixture
def by_bands(monkeypatch):
    monkeypatch.setattr(hash_bands, "EXACT_UP_TO", 100)
    monkeypatch.setattr(hash_bands, "CELL_SIZE", 64)
    monkeypatch.setattr(hash_search, "ROWS_IN_BUCKET", 10_000)


@pytest.mark.parametrize("mirror", [0, MIRROR], ids=["as they are", "mirrored"])
def test_hashes_are_close_within_47_bits(mirror):
    hashes = random_hashes(1000)
    copies = np.concatenate([flipped(hashes[:500], 47), flipped(hashes[500:], 48)]) ^ mirror
    assert pairs_found(np.concatenate([hashes, copies]), 300) == {(n, n + 1000) for n in range(500)}


@pytest.mark.parametrize(("bits", "fewest"), [(20, 1000), (47, 980)])
def test_bands_find_nearly_all_pairs_even_at_the_limit(by_bands, bits, fewest):
    copies = flipped(hashes := random_hashes(1000), bits)
    copies[::2] ^= MIRROR
    found = pairs_found(np.concatenate([hashes, copies]), 300)
    assert found <= {(n, n + 1000) for n in range(1000)}
    assert len(found) >= fewest


def test_bands_link_all_of_a_crowd_of_equal_hashes(by_bands):
    ends = np.array(list(pairs_found(random_hashes(1).repeat(2000, axis=0), 300))).T
    assert connected_components(coo_array((np.ones(ends.shape[1]), ends), (2000, 2000)), directed=False)[0] == 1


def test_bands_find_the_copies_among_pictures_of_one_layout_and_propose_few_others(by_bands):
    cards = flipped(random_hashes(1).repeat(1000, axis=0), 10)
    found = pairs_found(np.concatenate([cards, flipped(cards, 2, seed=1)]), 300)
    assert found >= {(n, n + 1000) for n in range(1000)}
    assert len(found) <= 8 * 2000


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_hashes_for_a_pair(count):
    assert pairs_found(random_hashes(count)) == set()


def test_billions_of_hashes_have_distinct_cells_in_each_band():
    bands = hash_bands.choose_bands(5_000_000_000, hash_search.MOST_BITS)
    cells = hash_bands.cells_of(random_hashes(100), bands)
    assert (cells % len(bands) == np.arange(len(bands))[:, None]).all()
