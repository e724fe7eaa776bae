"""A flag given twice. Left to itself, the parser keeps the last value and says nothing."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from pairsift.schemas.errors import given_twice


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [each for each in self.params if isinstance(each, TyperOption) and not each.multiple]
        collecting = TyperCommand(
            self.name, params=[_collecting(each) if each in single else each for each in self.params]
        )
        values = collecting.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(distinct := list(dict.fromkeys(values.get(option.name or "") or ()))) > 1:
                raise given_twice(option.opts[-1], *distinct[:2])
        return super().parse_args(ctx, args)


def _collecting(option: Any) -> Any:
    option = copy(option)
    option.multiple = True
    return option
