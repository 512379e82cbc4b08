"""How `--help` shows the docstrings. Lines that are shown as they stand fit a terminal of 80 columns."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

from posbias.signatures import Option, Signature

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
  tools   {"question": "Is it raining?", "tool": "weather",
           "tools": [{"name": "weather", "description": "Get the forecast."}]}
  chat    {"messages": [{"role": "user", "content": "Any chat as filler."},
           {"role": "assistant", "content": "Gladly."}]}
  kv      {"ordered_kv_records": [["a", "1"], ["b", "2"]], "key": "a",
           "value": "1"}
  needle  {"text": "Any text to hide the sentence in."}
The tasks kv, needle, chain and chat also run without --data.
"""
_PANELS = {
    "Data": "task data tools column columns labels encoding positions items length hops distances trials prompts pack "
    "precision",
    "Prompt and reply": "system template item_template chat_template template_options max_new_tokens scorer parser",
    "Other models": "writer writer_url writer_key_env grader grader_url grader_key_env",
    "Failing a build": "fail_under fail_gap fail_changed fail_on_regression",
    "Server": "base_url api_key_env concurrency timeout retries extra_body dry_run",
    "Model and machine": "seed tokenizer batch_size dtype device device_map correction revision trust_remote_code",
    "Output": "out overwrite json quiet",
}
"""An option that is not listed here comes first."""
_METAVARS = {"Sequence": "A,B", "dict": "JSON", "Data": "PATH", "os.PathLike": "PATH", "int": "N", "float": "X"}


def panel_of(command: str, option: Option) -> str | None:
    panel = next((title for title, names in _PANELS.items() if option.name in names.split()), None)
    return None if (command, panel) == ("predict", "Data") else panel


def metavar_of(option: Option) -> str:
    if option.name in ("system", "template", "item_template"):
        return "TEXT|PATH"
    members = {member.partition("[")[0] for member in option.types}
    return next((metavar for member, metavar in _METAVARS.items() if member in members), "TEXT")


def for_shell(text: str, options: Mapping[str, Option]) -> str:
    """Leave out the sentences that begin with "In Python", and turn the names of arguments into flags."""

    def plain(quoted: re.Match[str]) -> str:
        if option := options.get(quoted[1]):
            return f"--{option.flag}" if option.is_keyword else option.name.upper()
        return quoted[1].strip('"')

    paragraphs = []
    for paragraph in text.split("\n\n"):
        sentences = re.split(r"(?<=\.) (?=[A-Z`])", " ".join(paragraph.split()))
        paragraphs.append(" ".join(sentence for sentence in sentences if not sentence.startswith("In Python")))
    return re.sub(r"`([^`]+)`", plain, "\n\n".join(paragraphs)).replace("[", r"\[")  # a bracket would open a style


def epilog_of(signature: Signature) -> str:
    examples = f"Examples:\n{textwrap.indent(signature.examples.strip(), '  ')}\n"
    if "data" not in signature.options:
        return examples
    return f"{examples}\n{TASK_ROWS if 'task' in signature.options else TEXT_ROWS}"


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
