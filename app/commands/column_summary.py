"""What `score` and `join` print when they end."""

from pairsift.cli_text import printable
from pairsift.commands.printing import print_json
from pairsift.schemas.columns import ColumnSummary


def print_columns(summary: ColumnSummary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    names = printable(", ".join(summary.columns))
    if summary.computed:
        print(f"Added {names} for {summary.computed:,} of {summary.pairs:,} pairs in {summary.seconds:,.1f} s.")
    else:
        print(f"{summary.dataset} already had {names} for all {summary.pairs:,} pairs.")
    if keys := summary.keys:
        print(
            f"By {printable(keys.on)}, "
            f"{keys.matched_pairs:,} pairs have a row in the table and {keys.unmatched_pairs:,} have none."
        )
        if keys.unmatched_keys:
            print(f"Keys that match no pair: {keys.unmatched_keys:,}, such as {_some(keys.unmatched_examples)}.")
        if keys.repeated_keys:
            print(f"Keys that are in several rows: {keys.repeated_keys:,}.")
        if keys.conflicting_keys:
            print(
                f"Of those, the rows of {keys.conflicting_keys:,} disagree and were not used, "
                f"such as {_some(keys.conflicting_examples)}."
            )
    if summary.skipped_columns:
        print(f"Not added, as the names are in use: {_some(summary.skipped_columns, None)}. --prefix renames them.")
    if quality := summary.quality:
        print(
            f"Cross-validated on {quality.positives:,} yes and {quality.negatives:,} no images: "
            f"AUC {quality.auc:.3f}, balanced accuracy {quality.balanced_accuracy:.1%}."
        )


def _some(texts: list[str], most: int | None = 3) -> str:
    return ", ".join(printable(text[:80]) for text in texts[:most])
