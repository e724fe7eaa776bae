"""The shuffle, and finding shared keys with it, against plain Python."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.curation.io import key_history, shared_keys, shuffle
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shuffle import BUCKET, Shuffler, in_this_process


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(0, 1000), max_size=30), min_size=1, max_size=12), st.integers(1, 11), st.booleans()
)
def test_every_row_reaches_its_bucket_once_and_in_order(tasks, count, in_two_steps):
    def rows(numbers):
        return pa.table(
            {"n": pa.array(numbers, pa.int64()), BUCKET: pa.array([n % count for n in numbers], pa.int32())}
        )

    with in_this_process() as shuffler, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "MOST_READS", 0 if in_two_steps else 1000)
        found = [bucket.read()["n"].to_pylist() for bucket in shuffler.shuffle(rows, tasks, count)]
    assert found == [[n for task in tasks for n in task if n % count == bucket] for bucket in range(count)]


def keyed(texts, read, shards):
    read += shards
    sql = f"SELECT {shared_keys.key_columns('text')}, shard, position FROM rows"
    return shared_keys.query_shards(sql, lambda shard: pa.table({"text": texts[shard]}), shards)


def test_appends_find_the_same_shared_keys_without_reading_earlier_shards(tmp_path, monkeypatch):
    for module, name, value in [
        (key_history, "FEWEST_ROWS", 300),
        (key_history, "ROWS_IN_GROUP", 16),
        (shared_keys, "_ROWS_IN_BUCKET", 200),
    ]:
        monkeypatch.setattr(module, name, value)
    texts = np.random.default_rng(0).integers(3000, size=(30, 100)).astype(str)

    def append(stop):
        history, read = KeyHistory(tmp_path / "keys"), []
        groups = shared_keys.shard_groups(range(history.stop, stop), lambda _: 100, 1000)
        arguments = 100, partial(keyed, texts, read), lambda rows: rows, history
        buckets = shared_keys.judge_shared_keys(Shuffler(tmp_path / "shuffle"), groups, *arguments)
        found = [texts[row["shard"], row["position"]] for bucket in buckets for row in bucket.read().to_pylist()]
        counts = Counter(texts[:stop].ravel())
        assert Counter(found) == {text: counts[text] for text in texts[read].ravel() if counts[text] > 1}
        history.commit()
        return read[0]

    assert [append(stop) for stop in (12, 13, 14, 18, 19)] == [0, 12, 12, 12, 18]
    (tmp_path / "keys" / KeyHistory(tmp_path / "keys").runs[1].name / "0.parquet").unlink()
    assert [append(stop) for stop in (29, 30)] == [12, 29]
    assert len(list((tmp_path / "keys").iterdir())) == 3
