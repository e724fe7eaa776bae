import json

import pytest

from pairsift import PairsiftError
from pairsift.curation.store.folder import OutputFolder, seal
from pairsift.schemas.manifest import Commit


def staged(folder, text, generation=0, names=("a", "b")):
    attempt = folder.new_attempt(0)
    for name in names:
        (attempt / name).write_text(text)
    files = seal(attempt, list(names))
    return Commit(
        shard=0,
        generation=generation,
        attempt=attempt.name,
        files=files,
        counts={},
        threshold=None,
        exact=True,
        seconds={},
    )


def published(folder):
    return {path.name: path.read_text() for path in folder.root.iterdir() if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    return OutputFolder(tmp_path, tmp_path / ".state")


def test_one_of_two_attempts_wins_whole(folder):
    first, second = staged(folder, "first"), staged(folder, "second")
    folder.commit(first)
    folder.commit(second)
    assert published(folder) == {"a": "first", "b": "first"}
    assert list(folder.latest_commits()) == [first] and not any(folder.staging.iterdir())


def test_whoever_comes_next_finishes_publishing(folder, monkeypatch):
    def die_halfway(self, record):
        (self.staging / record.attempt / "a").replace(self.root / "a")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OutputFolder, "publish", die_halfway)
        folder.commit(staged(folder, "first"))
    folder.commit(staged(folder, "second"))
    assert published(folder) == {"a": "first", "b": "first"}


def test_a_late_attempt_cannot_undo_a_newer_generation(folder):
    late = staged(folder, "late")
    folder.commit(staged(folder, "old"))
    (folder.root / "mine").write_text("the user's")
    folder.commit(staged(folder, "new", generation=1, names=("a",)))
    folder.commit(late)
    assert published(folder) == {"a": "new", "mine": "the user's"}


def test_a_second_run_on_one_folder_is_refused(folder):
    with folder.exclusive(), pytest.raises(PairsiftError, match="Another run"), folder.exclusive():
        pass


def test_a_commit_record_cannot_name_files_outside_the_folder(folder):
    folder.commit(staged(folder, "first"))
    (path,) = (folder.state / "commits").iterdir()
    path.write_text(path.read_text().replace('"a"', '"../a"'))
    with pytest.raises(PairsiftError, match="damaged"):
        list(folder.latest_commits())


def test_a_newer_format_is_refused(folder):
    folder.state.mkdir()
    (folder.state / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(PairsiftError, match="newer pairsift"):
        folder.read_manifest()
