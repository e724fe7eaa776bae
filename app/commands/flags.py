"""Command-line flags made from the fields of an options model."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from pairsift.schemas.base import Options, accepted, flag, is_repeatable

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
InputFiles = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Lists of URLs or paths, folders of images, tars, zips or globs."),
]
DatasetFolder = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's folder, as made by curate.")]
DatasetFolders = Annotated[
    list[str],
    typer.Argument(metavar="DATASET...", help="One dataset, or several with the same pairs under different models."),
]
OUTPUT = typer.Option("-o", "--output", metavar="FOLDER", help="The folder to write. An unfinished one is resumed.")
Destination = Annotated[str, OUTPUT]


def flags_from(model: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a command's `**options` into flags. Only those given are passed, as text for the model to check."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(**{name: value for name, value in values.items() if name in own or value not in (None, [])})

        own = {name: p for name, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_KEYWORD}
        flags = [_flag(*each, subject) for subject, group in model.by_subject().items() for each in group.items()]
        parameters = [*own.values(), *flags]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _flag(name: str, field: FieldInfo, subject: str) -> inspect.Parameter:
    kind: Any = list[str] if is_repeatable(field) else str
    help_text, spelling, metavar = field.description or "", flag(name), accepted(field.rebuild_annotation()).metavar
    if field.annotation is bool:
        kind, metavar = bool, ""
        spelling += f"/--no-{spelling[2:]}" if field.default else ""
    if field.is_required():
        help_text += " [required]"
    elif field.default:
        help_text += f" [default: {'on' if field.default is True else field.default}]"
    option = typer.Option(
        spelling, help=help_text, metavar=metavar or None, show_default=False, rich_help_panel=subject
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
