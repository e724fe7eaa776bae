"""What every options model shares. The flags, the Python keywords and their help are all made from its fields."""

import inspect
import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from pairsift.schemas.errors import OptionError

MAIN_SUBJECT = "Options"
# On the command line, such an option may be given several times.
REPEATABLE = "repeatable"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Accepts:
    """Annotates a field that takes more types than it stores."""

    python_type: Any
    metavar: str


def all_of(conditions: str | Sequence[str] | None) -> str | None:
    if not isinstance(conditions, list | tuple):
        return cast(str | None, conditions)
    if len(conditions) > 1:  # a line break ends any SQL comment
        return " AND ".join(f"({each}\n)" if "--" in str(each) else f"({each})" for each in conditions)
    return conditions[0] if conditions else None


# A path, or an s3:// or gs:// address, which Path would mangle.
Location = Annotated[str, BeforeValidator(str), Accepts(PathLike, "PATH")]
Locations = Annotated[
    list[Location],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Accepts(PathLike | Sequence[PathLike], "PATH"),
]
FilePath = Annotated[Path, Accepts(PathLike, "FILE")]
Column = Annotated[str, Accepts(str, "COLUMN")]
# One SQL condition, or several that must all hold.
Conditions = Annotated[str | None, BeforeValidator(all_of), REPEATABLE, Accepts(str | Sequence[str] | None, "SQL")]


_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] if value else [])
# The same, for a command that tells them apart.
ConditionList = Annotated[list[str], _AS_LIST, Accepts(str | Sequence[str] | None, "SQL")]
Names = Annotated[list[str], _AS_LIST, Accepts(str | Sequence[str], "NAME")]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_repeatable(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is list or REPEATABLE in field.metadata


def flags_as_keywords(text: str) -> str:
    """Text that names flags, for a reader who calls Python."""
    return re.sub(r"(?<![\w`-])--([a-z][a-z-]*)\b(?!=)", lambda found: found[1].replace("-", "_"), text)


def accepted(annotation: Any) -> Accepts:
    """What a user may give for a field."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((part for part in reversed(parts) if isinstance(part, Accepts)), None) or accepted(parts[0])
    if origin in (Union, UnionType):
        members = [accepted(part) for part in parts]
        return Accepts(reduce(operator.or_, (member.python_type for member in members)), members[0].metavar)
    if origin is Literal:
        return Accepts(annotation, "|".join(parts))
    return Accepts(annotation, {int: "N", float: "NUMBER"}.get(annotation, "TEXT"))


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    # The heading in `--help` of the fields that a class is the first to define.
    subject: ClassVar[str] = MAIN_SUBJECT

    @classmethod
    def by_subject(cls) -> dict[str, dict[str, FieldInfo]]:
        """The fields in the order in which help lists them."""
        groups: dict[str, dict[str, FieldInfo]] = {MAIN_SUBJECT: {}}
        for name, field in cls.model_fields.items():
            first = next(base for base in reversed(cls.__mro__) if name in inspect.get_annotations(base))
            groups.setdefault(vars(first).get("subject", MAIN_SUBJECT), {})[name] = field
        return groups

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise OptionError(message)
        name, value = str(problem["loc"][0]), problem["input"]
        if problem["type"] == "missing":
            about = cls.model_fields[name].description
            raise OptionError(f"{name} is required. {about}", f"{flag(name)} is required. {about}")
        raise OptionError(f"{name}={value!r}: {message}.", f"{flag(name)} {value}: {message}.")
