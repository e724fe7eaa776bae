import pytest

from pairsift.curation.images.decoders import decoder_pool


@pytest.fixture(scope="session")
def decoder_pools():
    pools = {}
    yield pools
    for pool in pools.values():
        type(pool).close(pool)


@pytest.fixture(autouse=True)
def shared_decoders(decoder_pools, monkeypatch):
    """These tests make hundreds of tiny runs, which share real decoder processes rather than each start some."""

    def shared(cores):
        if cores not in decoder_pools:
            decoder_pools[cores] = decoder_pool(cores)
            decoder_pools[cores].close = lambda: None
        return decoder_pools[cores]

    monkeypatch.setattr("pairsift.curation.shards.stages.decoder_pool", shared)
