import sys
from typing import Annotated, Any

import typer

from pairsift.api import datasets
from pairsift.cli_text import printable
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.schemas.dataset_options import RemovalSummary, RemoveOptions


@flags_from(RemoveOptions)
def command(
    dataset: DatasetFolder,
    takedowns: Annotated[str, typer.Argument(metavar="LIST", help="A file of uids, URLs, domains or hashes.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    def confirm(found: RemovalSummary) -> bool:
        if not as_json:
            _show(found)
        can_ask = sys.stdin.isatty() and not (as_json or dry_run or options.get("yes"))
        return can_ask and typer.confirm("Remove them for good, and block the list from now on?")

    removal = datasets.remove(dataset, takedowns, confirm, **options | ({"yes": False} if dry_run else {}))
    if as_json:
        print_json(removal)
    elif removal.applied and not removal.rows:
        print("Nothing was removed, as no row matches. The dataset keeps the list, and will refuse any row that does.")
    elif removal.applied:
        print("Removed. Copies, subsets, exports and batches made earlier still hold those rows.")
    if not removal.applied and not dry_run:
        raise SystemExit("Nothing was removed. Add --yes to remove them.")


def _show(found: RemovalSummary) -> None:
    if found.examples:
        print_table(found.examples[0], ([(value or "")[:80] for value in row.values()] for row in found.examples))
    print(f"The list covers {found.pairs:,} pairs and {found.rejects:,} rejects.")
    if found.unfinished_rows:
        print(f"It also covers {found.unfinished_rows:,} rows of unfinished shards.")
    if found.same_image:
        print(f"{found.same_image:,} of those only share an image with a listed row. --only-listed keeps them.")
    if found.unmatched:
        examples = ", ".join(printable(text[:80]) for text in found.unmatched_examples[:3])
        print(f"{found.unmatched:,} of the list's entries match no row, such as: {examples}")
