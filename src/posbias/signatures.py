"""The options of each command, as its function's signature and docstring declare them.

They are read from the source, since importing a command can take seconds and `--help` must not.
"""

import ast
import re
import textwrap
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from posbias.registry import CHOICES, COMMANDS, described

_INHERITS = re.compile(r"The\s+other\s+arguments\s+are\s+those\s+of\s+`(\w+)`\.")


@dataclass(frozen=True)
class Option:
    name: str
    types: set[str]
    """The members of its annotation, without None."""
    default: Any
    """It is `...` if the option is required."""
    is_keyword: bool
    help: str

    @property
    def flag(self) -> str:
        return self.name.replace("_", "-")

    @property
    def is_switch(self) -> bool:
        return self.types == {"bool"}


@dataclass(frozen=True)
class Signature:
    description: str
    examples: str
    options: dict[str, Option]


def section(docstring: str, title: str) -> str:
    """Give the indented lines under a title such as `Args:`."""
    block = re.search(rf"^{title}:\n((?: .*\n?)*)", docstring, flags=re.M)
    return textwrap.dedent(block[1]) if block else ""


def entries(docstring: str, title: str) -> dict[str, str]:
    """Give the names that a section lists, each with its text."""
    pairs = re.findall(r"^(\S+): (.*(?:\n .*)*)", section(docstring, title), flags=re.M)
    return {name: " ".join(text.split()) for name, text in pairs}


def prose(docstring: str) -> str:
    """Give what comes before the first section."""
    return re.split(r"^\w+:$", docstring, flags=re.M)[0].strip()


@cache
def signature_of(command: str) -> Signature:
    source = files("posbias").joinpath(COMMANDS[command].replace(".", "/") + ".py").read_text("utf-8")
    (function,) = (
        node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == command
    )
    docstring, arguments = ast.get_docstring(function) or "", function.args
    helps = entries(docstring, "Args")
    for name in helps.keys() & CHOICES.keys():
        helps[name] += f" {described(CHOICES[name])}"
    if parent := _INHERITS.search(docstring):
        helps = {**_helps(parent[1]), **helps}

    def option(argument: ast.arg, default: ast.expr | None, *, is_keyword: bool) -> Option:
        types = set(_members(argument.annotation)) - {"None"}
        value = ... if default is None else ast.literal_eval(default)
        return Option(argument.arg, types, value, is_keyword, helps[argument.arg])

    first = arguments.args[0] if arguments.args else arguments.vararg
    assert first, "each command takes one argument by position"
    options = [option(first, next(iter(arguments.defaults), None), is_keyword=False)]
    options += [
        option(*pair, is_keyword=True) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    ]
    description = _INHERITS.sub("", prose(docstring)).strip()
    return Signature(description, section(docstring, "Examples"), {one.name: one for one in options})


def _helps(command: str) -> dict[str, str]:
    return {name: option.help for name, option in signature_of(command).options.items()}


def _members(annotation: ast.expr | None) -> list[str]:
    if isinstance(annotation, ast.BinOp):
        return [*_members(annotation.left), *_members(annotation.right)]
    return [ast.unparse(annotation)] if annotation else []
