"""How every command parses its flags and prints its help."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from pairsift.schemas.errors import given_twice


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if not isinstance(each, TyperOption)]
        return [*(f"{each.metavar}" if each.required else f"[{each.metavar}]" for each in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """A section for each subject."""
        sections: dict[str, list[Any]] = {}
        for each in self.get_params(ctx):
            if isinstance(each, TyperOption):
                sections.setdefault(each.rich_help_panel or "Options", []).append(each.get_help_record(ctx))
            else:
                sections.setdefault("Arguments", []).append((each.metavar, getattr(each, "help", "")))
        for subject, records in sections.items():
            with formatter.section(subject):
                formatter.write_dl(records)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses a flag that is given twice. Left to itself, the parser keeps the last value and says nothing."""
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


def with_example(summary: str, example: str) -> dict[str, Any]:
    """The settings of a command whose help starts with an example."""
    return {"cls": Command, "help": f"{summary}\n\n\b\nExample:\n  pairsift {example}", "short_help": summary}
