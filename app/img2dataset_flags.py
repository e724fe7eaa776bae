"""img2dataset's arguments, in its spelling, as options of `download`. docs/download.md lists them."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pairsift.schemas.base import flag, flags_as_keywords
from pairsift.schemas.errors import OptionError, PairsiftError, given_twice
from pairsift.schemas.inputs import TableInput

_RENAMED = {
    "url_list": "inputs",
    "output_folder": "output",
    "number_sample_per_shard": "shard_size",
    "min_image_size": "min_side",
    "max_aspect_ratio": "max_aspect",
    "max_image_area": "max_pixels",
    "disable_all_reencoding": "keep_original",
}
# Found from the input, always done, or chosen from the hardware.
_NOT_NEEDED = {"input_format", "compute_hash", "thread_count", "processes_count", "max_shard_retry", "wandb_project"}
# Accepted with the one value that says what `download` does anyway.
_FIXED: dict[str, tuple[object, str]] = {
    "enable_wandb": (False, "pairsift sends nothing anywhere; --json prints the counts"),
    "extract_exif": (False, "EXIF can hold a location and is not copied; --keep-original leaves it in the files"),
    "incremental_mode": ("incremental", "a second run always resumes and appends; use a new folder to start again"),
    "distributor": ("multiprocessing", "use --workers"),
    "oom_shard_count": (5, "shard names have five digits or more"),
    "ignore_ssl_certificate": (False, "TLS is always verified; SSL_CERT_FILE names your own authority"),
}
_UNSUPPORTED = {
    "disallowed_header_directives": "opt-outs are always honoured",
    "subjob_size": "it belongs to img2dataset's Spark distributor",
}


def set_once(options: dict[str, Any], name: str, value: object) -> None:
    """A value from the command line may be text in one spelling and a number in the other."""
    if (first := options.setdefault(name, value)) is not value and str(first) != str(value):
        raise given_twice("The input" if name == "inputs" else flag(name), options[name], value)


def translate(options: dict[str, Any]) -> dict[str, Any]:
    translated: dict[str, Any] = {}
    for name, value in options.items():
        if name in _UNSUPPORTED or (name in _FIXED and value != _FIXED[name][0]):
            why = _UNSUPPORTED.get(name) or _FIXED[name][1]
            raise OptionError(f"Leave out {name}: {flags_as_keywords(why)}.", f"Leave out --{name}: {why}.")
        if name == "verify_hash" and value:
            if len(value) != 2 or value[1] != "sha256":
                raise PairsiftError('--verify_hash takes ["COLUMN", "sha256"]. Other hashes are not checked.')
            set_once(translated, "hash_col", value[0])
        elif name not in {*_NOT_NEEDED, *_FIXED, "verify_hash"} and _is_given(value):
            set_once(translated, _RENAMED.get(name, name), value)
    return {"output": "images", "output_format": "files"} | translated if "url_list" in options else translated


def _is_given(value: object) -> bool:
    return isinstance(value, TableInput) or value not in (None, float("inf"), [], ())


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Inputs, and flags as img2dataset's command line takes them: `--a_b 1`, `--a_b=1` or a bare `--a_b`."""
    inputs, flags, rest = [], dict[str, Any](), list(arguments)
    while rest:
        argument = rest.pop(0)
        if not argument.startswith("--"):
            inputs.append(argument)
            continue
        name, equals, text = argument[2:].replace("-", "_", argument[2:].partition("=")[0].count("-")).partition("=")
        if not equals:
            text = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        is_text = name in ("url_list", "output_folder", "url_col", "caption_col")
        set_once(flags, name, text if is_text else _literal(text))
    return inputs, flags


def _literal(text: str) -> object:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    if text.startswith("["):  # [a,b] without quotes
        return [name.strip() for name in text.strip("[]").split(",")]
    return {"true": True, "false": False, "inf": float("inf")}.get(text, text)
