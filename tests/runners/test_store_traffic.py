"""What is fetched from a real S3 server, what is kept of it, and what happens when it says to try again."""

import errno
import random
import uuid
from contextlib import contextmanager
from tempfile import TemporaryFile

import pytest
import s3fs
from huggingface_hub.constants import HF_HOME
from hypothesis import given
from hypothesis import strategies as st

import pairsift
from pairsift.curation.images.exif import date_and_camera
from pairsift.curation.io.atomic import create_once
from pairsift.curation.io.files import location, open_file, read_spans
from pairsift.curation.io.read_cache import ReadCache
from pairsift.curation.sources.local_files import read_within
from pairsift.curation.sources.payloads import LocalFile
from pairsift.curation.store import snapshot
from pairsift.schemas.reasons import Rejected
from tests.support.cluster import free_port, relay, s3_environment, s3_server
from tests.support.data import bytes_in, photo
from tests.support.embeddings import import_synthetic, synthetic, write_part


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    with s3_server() as target, relay(port := free_port(), target) as count, pytest.MonkeyPatch.context() as patch:
        cache = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "HF_HOME": HF_HOME}
        for name, value in (s3_environment(port) | cache).items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # an instance remembers its server
        s3fs.S3FileSystem().mkdir("bucket")
        yield count
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(sent):
    return location(f"s3://bucket/{uuid.uuid4().hex}")


def test_parts_of_a_dataset_are_fetched_alone(sent, bucket, tmp_path):
    def fetched(function, *arguments, **options):
        before = sent()
        function(*arguments, **options)
        return sent() - before

    import_synthetic(write_part(tmp_path / "given", 0, *synthetic(3000, seed=0)), bucket)
    size = (bucket / "pairs/00000.parquet").stat().st_size
    assert fetched(pairsift.sql, bucket, "SELECT max(similarity) FROM pairs") < size / 20
    assert fetched(pairsift.export, bucket, tmp_path / "negatives", format="negatives") < 1.2 * size


def test_a_small_subset_fetches_only_its_own_images(sent, bucket, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number in range(30):
        (photos / f"{number}.png").write_bytes(photo() + bytes(number))
    pairsift.curate(photos, bucket)
    before = sent()
    pairsift.select(bucket, tmp_path / "subset", sample=3)
    assert sent() - before < (bucket / "images/00000.tar").stat().st_size / 3
    assert pairsift.check(tmp_path / "subset").ok


def test_any_reads_give_the_files_bytes(bucket):
    chance = random.Random(0)
    (path := bucket / "file").write_bytes(content := chance.randbytes(5000))
    with open_file(path) as file:
        for _ in range(150):
            start = file.seek(chance.randrange(5200)) if chance.random() < 0.2 else file.tell()
            assert file.read(length := chance.randrange(400)) == content[start : start + length]
    spans = [(0, 5), (5, 9), (20, 30), (30, 31), (2, 7), (4990, None)]
    assert list(read_spans(path, spans)) == [content[start:stop] for start, stop in spans]


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100))), st.sampled_from([0, 30, 1000]))
def test_the_cache_gives_the_right_bytes_and_fetches_each_once(ranges, room):
    def fetch(start, stop):
        fetched.extend(range(start, stop))
        return content[start:stop]

    content, fetched = bytes(range(100)), []
    with TemporaryFile() as file:
        cache = ReadCache(file, room)
        assert all(cache.read("file", fetch, start, stop) == content[start:stop] for start, stop in ranges)
    assert room < 100 or len(fetched) == len(set(fetched))


def test_a_gallery_reloads_only_after_a_change_and_another_machine_forgets_a_takedown(bucket, tmp_path, monkeypatch):
    images, texts = synthetic(300, seed=0)
    import_synthetic(write_part(tmp_path / "given", 0, images, texts), bucket)
    pairsift.index(bucket, only="images")
    monkeypatch.setattr(snapshot, "SECONDS_BETWEEN_REMOTE_LOOKS", 0)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_CACHE_HOME", str(other := tmp_path / "another machine"))
        gallery = pairsift.Gallery(bucket)
        assert gallery.search_vectors(images[77], "images")[0][0]["caption"] == "caption 0/77"
    assert (opened := gallery.dataset) is gallery.dataset
    assert b"caption 0/77" in bytes_in(other)
    (tmp_path / "list.txt").write_text("http://a.test/0/77")
    pairsift.remove(bucket, tmp_path / "list.txt", yes=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(other))
    assert gallery.dataset is not opened
    assert b"caption 0/77" not in bytes_in(other)


@pytest.mark.parametrize("other_writer_wins", [True, False])
def test_a_conflict_on_a_conditional_write_is_waited_out(bucket, monkeypatch, other_writer_wins):
    """moto never answers 409, so this is the error that s3fs makes of one."""

    def conflict_twice(name, content, mode, real=bucket.fs.pipe_file):
        tries.append(name)
        if len(tries) == 2 and other_writer_wins:
            real(name, b"theirs")
        if len(tries) <= 2:
            raise OSError(errno.EIO, "A conflicting conditional operation is currently in progress")
        return real(name, content, mode=mode)

    tries = []
    monkeypatch.setattr(bucket.fs, "pipe_file", conflict_twice)
    assert create_once(bucket / "once", "ours") != other_writer_wins
    assert (bucket / "once").read_text() == ("theirs" if other_writer_wins else "ours")


@contextmanager
def refusing(store, monkeypatch, operation, suffix):
    """moto's credentials never expire, so this raises what s3fs does once they have."""

    real = type(store)._call_s3

    async def call(self, method, *arguments, **options):
        if method == operation and options.get("Key", "").endswith(suffix):
            raise PermissionError("The provided token has expired.")
        return await real(self, method, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(type(store), "_call_s3", call)
        yield


@pytest.mark.parametrize(
    ("operation", "suffix"), [("head_object", ".png"), *(("get_object", own) for own in (".png", ".txt", ".csv"))]
)
def test_a_store_that_fails_stops_the_run_and_costs_no_row(bucket, tmp_path, monkeypatch, operation, suffix):
    files = {"a.png": photo(), "a.txt": b"a cat", "b/b.png": photo(), "b/captions.csv": b"file,caption\nb.png,a cat"}
    for name, content in files.items():
        (bucket / name).write_bytes(content)
    name = next(name for name in files if name.endswith(suffix))
    with refusing(bucket.fs, monkeypatch, operation, suffix):
        with pytest.raises(pairsift.PairsiftError, match="token has expired"):
            pairsift.download(bucket, tmp_path / "out")
        with pytest.raises(pairsift.PairsiftError, match="token has expired"):
            LocalFile(bucket, name).read(10**7)
        with pytest.raises(pairsift.PairsiftError, match="token has expired"):
            read_within(date_and_camera, bucket, name)
    summary = pairsift.download(bucket, tmp_path / "out")
    assert (summary.kept, summary.rejects, summary.uncaptioned) == (2, {}, 0)
    with pytest.raises(Rejected, match="no such file"):
        LocalFile(bucket, "gone.png").read(10**7)


def test_check_records_no_damage_for_a_store_that_fails(bucket, tmp_path, monkeypatch):
    import_synthetic(write_part(tmp_path / "given", 0, *synthetic(10, seed=0)), bucket)
    failing = refusing(bucket.fs, monkeypatch, "head_object", "rejects/00000.parquet")
    with failing, pytest.raises(pairsift.PairsiftError, match="token has expired"):
        pairsift.check(bucket)
    assert not (bucket / "commits/damaged.json").exists()
