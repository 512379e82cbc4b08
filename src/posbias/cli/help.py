"""What the help of several commands shares. Lines that are shown as they stand fit a terminal of 80 columns."""

from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

TEXT_ROWS = """\
Rows of --data:
  {"text": "A whole document, such as an article."}
A CSV file or a workbook needs a column of text. A text file is one document.
"""
TASK_ROWS = """\
Rows of --data, as JSON Lines or as the columns of a table:
  qa      {"question": "Who built the mill?", "answers": ["the guild"],
           "documents": ["The guild built the mill.", "It rains."]}
  choice  {"question": "Which is a metal?", "choices": ["neon", "iron"],
           "answer": "B"}
  judge   {"input": "Name a metal.", "output_1": "Neon.", "output_2": "Iron.",
           "label": 2}
  kv      {"ordered_kv_records": [["a", "1"], ["b", "2"]], "key": "a",
           "value": "1"}
  needle  {"text": "Any text to hide the sentence in."}
The tasks kv, needle and chain also run without --data.
"""


def described(entries: Mapping[str, str]) -> str:
    """A sentence for each entry of a registry."""
    return " ".join(f"{name} {does}." for name, does in entries.items())


class _PlainHelp:
    epilog: str | None

    def get_params(self, ctx: Any) -> list[Any]:
        """A switch takes no value, so no type is shown for it."""
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """The examples are printed as they stand. Typer would wrap or join their lines, which spoils copying them."""
        examples, self.epilog = self.epilog, None
        super().format_help(ctx, formatter)  # type: ignore[misc]
        self.epilog = examples
        print(f"\n{examples}", end="")


class Command(_PlainHelp, TyperCommand):
    pass


class Program(_PlainHelp, TyperGroup):
    pass
