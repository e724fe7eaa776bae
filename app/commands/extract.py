from typing import Annotated, Any

import typer

from pairsift.api import crawls
from pairsift.cli_text import printable
from pairsift.commands.flags import Destination, Json, flags_from
from pairsift.commands.summary import print_outcomes
from pairsift.schemas.crawl import ExtractOptions, ExtractSummary


@flags_from(ExtractOptions)
def command(
    inputs: Annotated[
        list[str], typer.Argument(metavar="CRAWL_FILE...", help="WAT or WARC files, or a crawl's wat.paths.gz.")
    ],
    output: Destination,
    as_json: Json = False,
    **options: Any,
) -> None:
    summary = crawls.extract(inputs, output, **options)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        _print(summary)
    if summary.problem:
        raise SystemExit(f"Error: {summary.problem}")


def _print(summary: ExtractSummary) -> None:
    print_outcomes(summary.kept, summary.rejects)
    print(f"Crawl files: {summary.files:,}. Records: {summary.records:,}. Lists: {summary.lists:,}.")
    if summary.damaged_records:
        files = printable(", ".join(summary.damaged_files[:3]))
        print(f"Damaged records that were skipped: {summary.damaged_records:,}, such as in {files}.")
    if not summary.new_files:
        print(f"{summary.output} was already complete.")
    elif summary.lists:
        print(f"Wrote {summary.output} in {summary.seconds:,.1f} s. `pairsift curate` takes that folder as its input.")
