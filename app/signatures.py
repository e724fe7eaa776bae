"""Gives a function of the API one keyword parameter for each field of an options model."""

import difflib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter
from typing import Any

from pydantic.fields import FieldInfo

from pairsift.schemas.base import Options, accepted, flag, flags_as_keywords
from pairsift.schemas.errors import UnknownOption

_ARGS = re.compile(r"^Args:\n(?: .*\n)*", re.MULTILINE)


def takes_options[Output](
    model: type[Options], translate: Callable[[dict[str, Any]], dict[str, Any]] | None = None
) -> Callable[[Callable[..., Output]], Callable[..., Output]]:
    """Replace the function's `options` parameter by the model's fields, in its signature and under its `Args:`.

    `translate` turns the arguments that it knows by other names into ours.
    """
    fields = {name: field for group in model.by_subject().values() for name, field in group.items()}

    def decorate(function: Callable[..., Output]) -> Callable[..., Output]:
        inner = inspect.signature(function)
        own = inner.replace(parameters=[each for each in inner.parameters.values() if each.name != "options"])

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Output:
            named = {name: keywords.pop(name) for name in own.parameters if name in keywords}
            given = own.bind_partial(*arguments, **named).arguments | keywords
            given = translate(given) if translate else given
            _require_known(given, [*own.parameters, *fields], function.__qualname__.removesuffix(".__init__"))
            options = model.parse({name: given.pop(name) for name in fields if name in given})
            return function(**given, options=options)

        parameters = [*own.parameters.values(), *(_parameter(name, field) for name, field in fields.items())]
        parameters += [Parameter("aliases", Parameter.VAR_KEYWORD, annotation=object)] if translate else []
        call.options_model = model  # type: ignore[attr-defined]
        call.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters if each.name != "self"}
        call.__annotations__["return"] = own.return_annotation
        described = "".join(_described(name, field) for name, field in fields.items())
        call.__doc__ = _ARGS.sub(lambda found: found[0] + described, inspect.getdoc(function) or "", 1)
        return call

    return decorate


def _require_known(given: Iterable[str], known: list[str], function: str) -> None:
    for name in (name for name in given if name not in known):
        close = difflib.get_close_matches(name, known, 1)
        raise UnknownOption(
            f"{function}() has no keyword argument {name!r}." + "".join(f" Did you mean {it!r}?" for it in close),
            f"There is no option {flag(name)}." + "".join(f" Did you mean {flag(it)}?" for it in close),
        )


def _parameter(name: str, field: FieldInfo) -> Parameter:
    kind = accepted(field.rebuild_annotation()).python_type
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _described(name: str, field: FieldInfo) -> str:
    text = f"{name}: {flags_as_keywords(field.description or '')}"
    return textwrap.fill(text, 108, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"
