"""Adding columns to a dataset."""

from pairsift.calls import as_file, showing_progress
from pairsift.curation.io.files import location
from pairsift.schemas.base import PathLike
from pairsift.schemas.columns import ColumnSummary, JoinOptions, ScoreOptions
from pairsift.schemas.inputs import TableInput
from pairsift.signatures import takes_options


@takes_options(ScoreOptions)
def score(dataset: PathLike, name: str, options: ScoreOptions) -> ColumnSummary:
    """Add a column with a score for each pair. Calling it again computes only the rows that have none.

    Use a built-in signal, or give one of `model`, `caption`, `classifier`, `head`, `examples` and `function`.

    Args:
        dataset: The dataset's folder. Its images, embeddings and indices are not rewritten.
        name: The new column's name, or one of the built-in signals: contrast, nsfw and phash.

    Returns:
        The columns that were added and, for a probe, its cross-validated `quality`.

    Example:
        >>> pairsift.score("dataset", "contrast")
        >>> pairsift.score("dataset", "words", function=lambda caption: len(caption.split()))
    """
    with showing_progress() as progress, as_file(options.examples) as examples:
        from pairsift.pipelines import columns

        return columns.score(location(dataset), name, options.model_copy(update={"examples": examples}), progress)


@takes_options(JoinOptions)
def join(dataset: PathLike, table: PathLike | TableInput, options: JoinOptions) -> ColumnSummary:
    """Add the columns of a table to the pairs that its rows match. Other pairs get nulls.

    Args:
        dataset: The dataset's folder. Its images, embeddings and indices are not rewritten.
        table: A file, a pandas or Polars DataFrame, an Arrow table or a DuckDB relation.

    Returns:
        The columns that were added, and under `keys` the unmatched and repeated keys.

    Example:
        >>> print(pairsift.join("dataset", "new_captions.parquet", on="uid").keys.unmatched_keys)
    """
    with showing_progress("Matching the table") as progress, as_file(table) as path:
        from pairsift.pipelines import columns

        return columns.join(location(dataset), location(path), options, progress)
