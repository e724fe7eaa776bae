import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift import PairsiftError
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.samples import member_header


def commit(folder, text, generation=0, names=("a", "b")):
    with folder.attempt(0) as attempt:
        for name in names:
            (attempt / name).write_text(text)
        folder.commit(
            attempt, list(names), shard=0, generation=generation, counts={}, threshold=None, exact=True, seconds={}
        )


def published(folder):
    return {path.name: path.read_text() for path in folder.root.iterdir() if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    return OutputFolder(tmp_path, tmp_path / ".state")


def test_one_of_two_attempts_wins_whole(folder):
    commit(folder, "first")
    commit(folder, "second")
    assert published(folder) == {"a": "first", "b": "first"}
    assert len(list(folder.latest_commits())) == 1
    assert not any(folder.staging.iterdir())


def test_whoever_comes_next_finishes_publishing(folder, monkeypatch):
    def die_halfway(self, record):
        (self.staging / record.attempt / "a").replace(self.root / "a")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OutputFolder, "publish", die_halfway)
        commit(folder, "first")
    commit(folder, "second")
    assert published(folder) == {"a": "first", "b": "first"}


def test_a_late_attempt_cannot_undo_a_newer_generation(folder):
    commit(folder, "old")
    (folder.root / "mine").write_text("the user's")
    commit(folder, "new", generation=1, names=("a",))
    commit(folder, "late")
    assert published(folder) == {"a": "new", "mine": "the user's"}


def test_a_second_run_on_one_folder_is_refused(folder):
    with folder.exclusive(), pytest.raises(PairsiftError, match="Another run"), folder.exclusive():
        pass


def test_a_commit_record_cannot_name_files_outside_the_folder(folder):
    commit(folder, "first")
    (path,) = (folder.state / "commits").iterdir()
    path.write_text(path.read_text().replace('"a"', '"../a"'))
    with pytest.raises(PairsiftError, match="damaged"):
        list(folder.latest_commits())


def test_a_newer_format_is_refused(folder):
    folder.state.mkdir()
    (folder.state / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(PairsiftError, match="newer pairsift"):
        folder.read_manifest()


@given(st.from_regex(r"[0-9]{6,20}\.(jpg|webp|json|txt)", fullmatch=True), st.integers(0, 8**11 - 1))
def test_a_samples_header_is_the_one_that_tarfile_writes(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    assert member_header(name, size) == member.tobuf(tarfile.USTAR_FORMAT)
