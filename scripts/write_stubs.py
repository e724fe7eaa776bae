"""Writes app/__init__.pyi, from which editors learn the keywords that the API gets from the options models."""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pairsift

STUBS = Path(__file__).parents[1] / "app" / "__init__.pyi"
_QUALIFIED = re.compile(r"\b((?:collections|os|pairsift|pyarrow|typing)(?:\.\w+)*)\.(\w+)")
_TYPING = "from typing import Literal, Optional, Union"


def stubs() -> str:
    imports, definitions = {_TYPING}, []

    def shortened(name: re.Match[str]) -> str:
        imports.add(f"from {name[1].removesuffix('.lib')} import {name[2]}")
        return name[2]

    def definition(function: object) -> str:
        signature = _QUALIFIED.sub(shortened, str(inspect.signature(function))).replace("NoneType", "None")
        docstring = textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")
        return f"def {function.__name__}{signature}:\n{docstring}\n"

    for name in dir(pairsift):
        value = getattr(pairsift, name)
        if inspect.isfunction(value):
            definitions.append(definition(value))
        elif hasattr(value.__init__, "__signature__"):
            imports.add(f"from {value.__module__} import {name} as _{name}")
            body = textwrap.indent(f'"""{inspect.getdoc(value)}\n"""\n{definition(value.__init__)}', "    ")
            definitions.append(f"class {name}(_{name}):\n{body}")
        else:
            imports.add(f"from {value.__module__} import {name}")
    header = "# Written by `make stubs` from the API's docstrings and the options models. Do not edit."
    text = "\n".join([header, *sorted(imports), f"__all__ = {pairsift.__all__}", *definitions])
    for arguments in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", str(STUBS)]
        text = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return text


if __name__ == "__main__":
    STUBS.write_text(stubs())
