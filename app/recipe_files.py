"""A recipe file: pairsift commands as a shell would take them, but run by no shell."""

import argparse
import inspect
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from pairsift.curation.io.errors import reading
from pairsift.schemas.base import flag, is_repeatable
from pairsift.schemas.errors import PairsiftError, given_twice

MAX_RECIPE_BYTES = 1_000_000
_FENCE = re.compile(r"^(?:```|~~~).*\n?", re.MULTILINE)
_COMMAND = re.compile(r"^[ \t]*(?:\$ )?pairsift ", re.MULTILINE)
# One command: to the end of a line that is outside quotes and has no backslash before it.
_WORDS = re.compile(r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|(?<=[ \t])#.*?(?=\n|\Z)|[^\n'"\\])*+""", re.DOTALL)


def read_commands(path: Path) -> list[list[str]]:
    """In Markdown, only code blocks count. In any other file, so does every line but comments."""
    with reading(path):
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise PairsiftError(f"{path} is over {MAX_RECIPE_BYTES:,} bytes. Is it a recipe?")
        text = path.read_text("utf-8-sig")
    if path.suffix.lower() == ".md":
        parts = _FENCE.split(text)
        text = "\n".join(
            part if n % 2 else "".join(re.findall(r"(?m)^(?:    |\t)(.*\n?)", part)) for n, part in enumerate(parts)
        )
    commands, position, text = [], 0, f"{text}\n"
    while position < len(text):
        line = text[position : text.index("\n", position)]
        if not line.strip() or line.lstrip().startswith("#"):
            position += len(line) + 1
            continue
        start = _COMMAND.match(text, position)
        words = start and _WORDS.match(text, start.end())
        if not words or text[words.end() : words.end() + 1] not in ("", "\n"):
            fault = "a no-break space" if not start and "\xa0" in line else "an open quote"
            raise PairsiftError(f"{path} has a line that is no pairsift command, or has {fault}: {line[:80]}")
        commands.append(_split(words[0]))
        position = words.end() + 1
    if not commands:
        raise PairsiftError(f"{path} has no commands. Write one on each line, starting with `pairsift`.")
    return commands


def _split(text: str) -> list[str]:
    """shlex knows no joined lines, and takes a # inside a word for a comment."""
    pieces = re.findall(r"""(?s)'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|(?<=[ \t])#[^\n]*+|.""", text)
    return shlex.split(
        "".join(piece for piece in pieces if piece != "\\\n" and not (piece[0] == "#" and len(piece) > 1))
    )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PairsiftError(f"{message}.")


def keywords_for(function: Callable[..., object], words: list[str]) -> dict[str, Any]:
    """A command's words as the arguments of its function, with the options checked."""
    parser, model = (
        _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS),
        getattr(function, "options_model", None),
    )
    fields = model.model_fields if model else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "output":
            parser.add_argument("-o", "--output", required=parameter.default is parameter.empty)
        elif name in fields:
            parser.add_argument(
                flag(name), action=argparse.BooleanOptionalAction if fields[name].annotation is bool else "append"
            )
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            parser.add_argument(name, nargs="+" if name in ("inputs", "datasets") else None)
    given = vars(parser.parse_intermixed_args(words))
    for name in given.keys() & fields.keys():
        if isinstance(given[name], list) and not is_repeatable(fields[name]):
            if len(values := list(dict.fromkeys(given[name]))) > 1:
                raise given_twice(flag(name), *values[:2])
            given[name] = values[0]
    if model:
        model.parse({name: value for name, value in given.items() if name in fields})
    return given
