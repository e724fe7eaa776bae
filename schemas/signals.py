"""The interface of signals, built-in or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

IMAGE = "image"


class Signal(ABC):
    """Computes new columns from a dataset's rows, one Arrow batch at a time. Give it to `score` as `function`.

    It is pickled and sent to each worker, where several threads may call it at once.

    Attributes:
        reads: The columns that it needs. `image` is the stored image, as a file's bytes.
        writes: The names and types of the columns that it returns.
        fingerprint: Text that changes whenever its results would. Stored values are kept while it is the same.

    Example:
        >>> class Area(pairsift.Signal):
        ...     reads, writes, fingerprint = ["width", "height"], pa.schema({"area": pa.int32()}), "area 1"
        ...
        ...     def __call__(self, batch):
        ...         return pa.record_batch({"area": pc.multiply(batch["width"], batch["height"])})
        >>> pairsift.score("dataset", "area", function=Area())
    """

    reads: Sequence[str]
    writes: pa.Schema
    fingerprint: str
    # For a signal that runs a model: auto, cpu or cuda. There is then one worker for each GPU.
    device: str | None = None

    def setup(self, cores: int, number: int) -> None:  # noqa: B027
        """Load a model, for example. It is called once in each worker, with its cores and its number on its machine."""

    @abstractmethod
    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return one row of `writes` for each row of `batch`."""

    def close(self) -> None:  # noqa: B027
        """Release what `setup` made."""

    @staticmethod
    def vectors(column: pa.Array) -> NDArray[np.float32]:
        """An embedding column as a matrix, with zeros for a row that has none."""
        present = column.is_valid().to_numpy(zero_copy_only=False)
        values = column.flatten().cast(pa.float32()).to_numpy()
        if present.all():
            return np.asarray(values).reshape(len(column), -1)
        matrix = np.zeros((len(column), len(values) // max(1, present.sum())), np.float32)
        matrix[present] = values.reshape(present.sum(), matrix.shape[1])
        return matrix
