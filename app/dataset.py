"""Reading a dataset from Python."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from PIL import Image

from pairsift.calls import user_errors
from pairsift.curation.store.following import Following
from pairsift.curation.store.lookup import PairLookup
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import decode_stored
from pairsift.schemas.base import all_of
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.manifest import KEPT


class Dataset:
    """A dataset's rows and images. Get one from `pairsift.open`.

    It follows the folder: rows that are appended or removed later show in the next call. You can pass it to any
    function that takes a dataset's path.

    Example:
        >>> dataset = pairsift.open("dataset")
        >>> for batch in dataset.scan(["key", "caption"], where="similarity > 0.3"):
        ...     images = [dataset.image(key) for key in batch["key"].to_pylist()]
    """

    def __init__(self, root: Path, options: QueryModelOptions) -> None:
        self._root, self._options, self._pairs = root, options, Following(root, PairLookup)

    @property
    def path(self) -> str:
        """The dataset's folder."""
        return str(self._root)

    @property
    def model(self) -> str:
        """The name of the model that made the embeddings."""
        return self._snapshot.model.name

    @property
    def threshold(self) -> float | None:
        """The lowest score that was kept, if there was a threshold."""
        return self._snapshot.manifest.threshold

    @property
    def rejects(self) -> dict[str, int]:
        """The number of rejected rows for each reason."""
        return {reason: count for reason, count in self._snapshot.counts.most_common() if reason != KEPT}

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the pairs' columns, as `scan` returns them."""
        return self.scan(where="false").schema

    def scan(
        self,
        columns: Sequence[str] | None = None,
        where: str | Sequence[str] | None = None,
        *,
        rejects: bool = False,
    ) -> pa.RecordBatchReader:
        """Stream the pairs as Arrow batches, in their stored order.

        Args:
            columns: The columns to read, or all of them. Leaving out the embeddings makes a scan much faster.
            where: An SQL condition, or several that must all hold.
            rejects: Read the rejected rows instead of the pairs.

        Example:
            >>> for batch in dataset.scan(["url", "caption"], where="width >= 256"):
            ...     print(batch.num_rows)
        """
        from pairsift.curation.subsets.querying import scan_rows

        columns, part = [columns] if isinstance(columns, str) else columns, "rejects" if rejects else "pairs"
        with user_errors():
            return scan_rows(self._snapshot, part, columns, all_of(where), self._options)

    def to_table(
        self,
        columns: Sequence[str] | None = None,
        where: str | Sequence[str] | None = None,
        *,
        rejects: bool = False,
    ) -> pa.Table:
        """Read the pairs into memory as one Arrow table.

        Args:
            columns: The columns to read, or all of them.
            where: An SQL condition, or several that must all hold.
            rejects: Read the rejected rows instead of the pairs.

        Example:
            >>> dataset.to_table(["url", "reason", "detail"], rejects=True).to_pylist()
        """
        return self.scan(columns, where, rejects=rejects).read_all()

    def sql(self, query: str) -> pa.Table:
        """Run a DuckDB query, and return the result as an Arrow table.

        Args:
            query: SQL on the views `pairs` and `rejects`. `score(image_embedding, 'a phrase')` gives a CLIP score.

        Example:
            >>> dataset.sql("SELECT url FROM pairs ORDER BY score(image_embedding, 'a map') DESC LIMIT 5")
        """
        from pairsift.curation.subsets.querying import run_query

        with user_errors(), run_query(self._snapshot, query, self._options) as rows:
            return rows.read_all()

    def image(self, key: str) -> Image.Image:
        """Read and decode a pair's stored image.

        Args:
            key: The pair's `key` column, which search hits have too.

        Raises:
            KeyError: If no pair has this key.

        Example:
            >>> dataset.image("000000001").save("second.png")
        """
        return decode_stored(self.image_bytes(key))

    def image_bytes(self, key: str) -> bytes:
        """Read a pair's stored image as a file's bytes: a JPEG, unless the dataset has another `encode_format`.

        Args:
            key: The pair's `key` column, which search hits have too.

        Raises:
            KeyError: If no pair has this key.

        Example:
            >>> Path("second.jpg").write_bytes(dataset.image_bytes("000000001"))
        """
        self._snapshot.require_images()
        with user_errors():
            return self._pairs.read(lambda pairs: pairs.image(key))

    def __len__(self) -> int:
        """The number of pairs, which does not count the rejects."""
        return self._snapshot.pairs

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"<Dataset {self.path}: {len(self):,} pairs, embedded by {self.model}>"

    @property
    def _snapshot(self) -> Snapshot:
        return self._pairs.latest().dataset
