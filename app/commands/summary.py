"""What `curate` and `download` print when they end."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table

from pairsift.cli_text import printable
from pairsift.schemas.reasons import TRANSIENT, Reason
from pairsift.schemas.summary import Cause, Summary, nothing_fetched

_FILES_SHOWN = 3
_LIMITS = {
    Cause.HOST: "the rate limit for one host, {host}",
    Cause.NETWORK: "waiting for the network",
    Cause.FETCHING: "the CPU time of making requests",
    Cause.DECODING: "decoding and resizing images",
    Cause.MODEL: "the model",
    Cause.WRITING: "writing the output",
}


def finish_with(summary: Summary, as_json: bool) -> None:
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print_summary(summary)


def finish_after_fetching(summary: Summary, as_json: bool) -> None:
    finish_with(summary, as_json)
    if problem := nothing_fetched(summary):
        raise SystemExit(f"Error: {problem}")


def print_outcomes(kept: int, rejects: Mapping[str, int]) -> None:
    table, rows = Table(box=None, pad_edge=False), kept + sum(rejects.values())
    table.add_column("outcome")
    table.add_column("rows", justify="right")
    table.add_column("share", justify="right")
    for outcome, count in {"kept": kept, **rejects}.items():
        style = "green" if outcome == "kept" else "yellow" if outcome in TRANSIENT else ""
        table.add_row(outcome, f"{count:,}", f"{count / max(1, rows):.1%}", style=style)
    table.add_row("total", f"{rows:,}", style="bold")
    Console().print(table)


def print_summary(summary: Summary) -> None:
    print_outcomes(summary.kept, summary.rejects)
    if summary.processed:
        print(f"Wrote {summary.output} in {summary.seconds:,.1f} s.")
        if summary.limited_by:
            print(f"Its speed was limited by {_LIMITS[summary.limited_by].format(host=summary.limiting_host)}.")
    elif not summary.changes.gone:
        print(f"{summary.output} was already complete.")
    _print_inputs(summary)
    if summary.transient:
        print(f"{summary.transient:,} of the failures may be temporary. Add --retry-failed to try them again.")
    if Reason.PRIVATE_ADDRESS in summary.rejects:
        print("Private addresses were refused. If those servers are yours, add --allow-private-hosts.")


def _print_inputs(summary: Summary) -> None:
    if changes := [f"{count:,} {name}" for name, count in summary.changes if count and name != "gone"]:
        print(f"Since the last run: {', '.join(changes)}.")
    if gone := summary.changes.gone:
        print(f"Photos that have gone from their folder but are still in the output: {gone:,}. --prune drops them.")
    if summary.uncaptioned:
        print(f"Images with no caption: {summary.uncaptioned:,}.")
    for note in summary.notes:
        print(printable(note))
    if summary.unused:
        print("Not used:")
    for group in summary.unused:
        more = f" and {group.count - _FILES_SHOWN:,} more" if group.count > _FILES_SHOWN else ""
        print(f"  {printable(', '.join(group.files[:_FILES_SHOWN]))}{more}\n    {printable(group.advice)}")
