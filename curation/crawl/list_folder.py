"""The folder that `extract` writes: numbered lists, and a hidden record of what they came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pairsift.curation.io.atomic import atomic_write_text, move_files, temporary_files_in
from pairsift.curation.io.files import file_sizes, read_record, remove_tree
from pairsift.curation.planning.resuming import changed_settings, refuse_changes
from pairsift.curation.store.claims import require_own
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.locking import lock, require_lease
from pairsift.schemas.crawl import LISTS_VERSION, ExtractOptions, ExtractRecord
from pairsift.schemas.errors import PairsiftError


@dataclass(frozen=True)
class ListFolder:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / ".pairsift"

    @property
    def staging(self) -> Path:
        return self.state / "staging"

    @property
    def pairs_folder(self) -> Path:
        """It has a file for each crawl file that an unfinished run has read."""
        return self.staging / "pairs"

    def list_path(self, number: int) -> Path:
        return self.root / f"{shard_name(number)}.parquet"

    @contextmanager
    def resumed(self, options: ExtractOptions) -> Iterator[ExtractRecord]:
        require_own(self.root, self._read)
        with lock(self.state, self.root):
            record, wanted = self._read(), options.identity()
            # A run that read nothing has settled nothing.
            if record is None or not (record.files or file_sizes(self.pairs_folder)):
                self._write(record := ExtractRecord(settings=wanted))
            refuse_changes(changed_settings(record.settings, wanted))
            self._publish(record)
            yield record

    def commit(self, record: ExtractRecord, lists: list[Path]) -> None:
        """Writing the record commits the lists. A run that is killed after that leaves the next to move them."""
        require_lease(self.state)
        move_files((path, self._staged(number)) for number, path in enumerate(lists, record.lists))
        record.lists += len(lists)
        self._write(record)
        self._publish(record)

    def _staged(self, number: int) -> Path:
        return self.staging / "lists" / self.list_path(number).name

    def _publish(self, record: ExtractRecord) -> None:
        missing = file_sizes(self.staging / "lists").keys() - file_sizes(self.root).keys()
        move_files((self._staged(n), self.list_path(n)) for n in range(record.lists) if self._staged(n).name in missing)
        remove_tree(self.staging / "lists")
        for path in (*temporary_files_in(self.state), *temporary_files_in(self.pairs_folder)):
            path.unlink(missing_ok=True)
        present = file_sizes(self.root)
        if lost := next((path for path in map(self.list_path, range(record.lists)) if path.name not in present), None):
            raise PairsiftError(f"{lost} is missing. Restore it, or use a new folder.")

    def _read(self) -> ExtractRecord | None:
        try:
            record = ExtractRecord.model_validate_json(read_record(self.state / "extract.json"))
        except FileNotFoundError, NotADirectoryError:
            return None
        except ValueError:
            raise PairsiftError(f"{self.state / 'extract.json'} is damaged. Use a new folder.") from None
        if record.format_version > LISTS_VERSION:
            raise PairsiftError(f"{self.root} was written by a newer pairsift. Upgrade to add to it.")
        return record

    def _write(self, record: ExtractRecord) -> None:
        atomic_write_text(self.state / "extract.json", record.model_dump_json(indent=2))
