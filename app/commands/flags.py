"""Command-line flags made from the fields of an options model."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from pairsift.schemas.options import REPEATABLE, Options, flag

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help="Lists, folders, tars or globs.")]
DatasetFolder = Annotated[str, typer.Argument(metavar="DATASET", help="A folder made by curate or import.")]
DatasetFolders = Annotated[list[str], typer.Argument(metavar="DATASET...", help="The same pairs under each model.")]
Output = Annotated[str, typer.Option("-o", "--output", metavar="FOLDER", help="Folder to write or resume.")]
_FIRST = (
    "threshold",
    "recipe",
    "output_format",
    "image_size",
    "resize_mode",
    "keep_original",
)


def flags_from(model: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a command's `**options` into flags. Only those given are passed, as text for the model to check."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(**{name: value for name, value in values.items() if name in own or value not in (None, [])})

        own = {name: p for name, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_KEYWORD}
        fields = sorted(model.model_fields, key=lambda name: name not in model.__annotations__)  # its own come first
        names = sorted(fields, key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))
        parameters = [*own.values(), *(_parameter(name, model.model_fields[name]) for name in names)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())
    kind: Any = list[str] if get_origin(field.annotation) is list or REPEATABLE in field.metadata else str
    metavar = "|".join(choices) or ("N" if {int, float} & set(kinds) else "PATH" if Path in kinds else "TEXT")
    help_text, spelling = field.description or "", flag(name)
    if field.annotation is bool:
        kind, metavar = bool, ""
        spelling += f"/--no-{spelling[2:]}" if field.default else ""
    elif field.default and not field.is_required():
        help_text += f" [default: {field.default}]"
    option = typer.Option(spelling, help=help_text, metavar=metavar or None, show_default=False)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
