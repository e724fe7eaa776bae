from typing import Annotated, Any

import typer

from pairsift.api import verification
from pairsift.cli_text import printable
from pairsift.commands.flags import DatasetFolders, Json, Output, flags_from
from pairsift.commands.printing import announcer, print_json, print_table
from pairsift.commands.repeats import StrictCommand
from pairsift.schemas.gallery_options import ListenOptions
from pairsift.schemas.verification import TASK_SIZE, AnswerOptions, BatchOptions

BatchFolder = Annotated[str, typer.Argument(metavar="BATCH", help="A folder made by verify export.")]
group = typer.Typer(no_args_is_help=True)
_ANNOTATORS_SHOWN = 15


@group.command("export", cls=StrictCommand, help="Write tasks for people from what several models propose.")
@flags_from(BatchOptions)
def export(datasets: DatasetFolders, output: Output, as_json: Json = False, **options: Any) -> None:
    record = verification.verify_export(datasets, output, **options)
    if as_json:
        print_json(record)
        return
    print(f"{record.candidates:,} pairs in {record.tasks:,} tasks of {TASK_SIZE}.", end=" ")
    print(f"Judged {record.judgements}× each, that is about {record.hours:,.1f} hours of work.")
    print(f"Hand out {output}/for-annotators and never key/, or run: pairsift verify serve {output}")


@group.command("serve", cls=StrictCommand, help="Answer a batch in a browser.")
@flags_from(ListenOptions)
def serve(batch: BatchFolder, as_json: Json = False, **options: Any) -> None:
    verification.verify_serve(batch, announcer(as_json), **options)


@group.command("import", cls=StrictCommand, help="Turn answers into labels.")
@flags_from(AnswerOptions)
def import_answers(
    batch: BatchFolder,
    output: Output,
    answers: Annotated[
        list[str] | None, typer.Argument(help="Submissions and exports. The page's are always read.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    report = verification.verify_import(batch, answers or [], output=output, **options)
    if as_json:
        print_json(report)
        return
    if worst := sorted(report["annotators"], key=lambda row: -row["tasks_set_aside"])[:_ANNOTATORS_SHOWN]:
        print_table((name.replace("_", " ") for name in worst[0]), (row.values() for row in worst))
    print(
        f"\n{report['labelled']:,} of {report['candidates']:,} pairs have a label; {report['positive']:,} are positive."
    )
    if (alpha := report["agreement"]["alpha"]) is not None:
        print(
            f"Two answers agree {report['agreement']['pairwise']:.0%} of the time (Krippendorff's alpha {alpha:.2f})."
        )
    (_print_audit if "audit" in report else _print_bias)(report, output)
    if report["tasks_again"]:
        print(f"{report['tasks_again']:,} tasks need more judgements. They are in {output}/again and on the page.")
    for problem in report["problems"]:
        print(f"Note: {printable(problem)}")


def _print_audit(report: dict[str, Any], output: str) -> None:
    audit = report["audit"]
    if not audit["points"]:
        print("No pair with a high score has a label yet, so precision cannot be estimated.")
        return
    names = ("precision", "low", "high", "yield")
    print_table(
        ("threshold", *names),
        ([point["threshold"], *(f"{point[name]:.1%}" for name in names)] for point in audit["points"]),
    )
    lowest = "No threshold" if audit["threshold"] is None else f"{audit['threshold']} is the lowest threshold that"
    print(f"{lowest} is shown to reach {audit['target']:.0%} precision. The plot is {output}/audit.svg")


def _print_bias(report: dict[str, Any], output: str) -> None:
    rows = (
        [row["proposer"], row["only_its_own"], *(f"{row[way]['map@r']:.1f}" for way in ("with", "without"))]
        for row in report["bias"]
    )
    print_table(("proposer", "positives only it proposed", "mAP@R", "without those"), rows)
    print(f"Evaluate on the expanded labels with: pairsift eval DATASET --positives {output}")
