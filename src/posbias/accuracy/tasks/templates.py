"""The user's wording of a prompt: its template, the template of each item, and the system message."""

import os
import re
import string
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

from posbias.corpus.cells import field, folded, is_blank, listed_names, whole_characters
from posbias.corpus.files import Warn, read_small
from posbias.errors import InputError, brief

TextOrFile: TypeAlias = str | os.PathLike[str]

_PLACEHOLDER = re.compile(r"\{([^\W\d][\w -]*)\}")
_COUNTERS = ("number", "letter")


def read_wording(flag: str, given: TextOrFile, warn: Warn) -> str:
    """Given as text, or as a file."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{flag} must be a text or a file, not {brief(given)}.")
    if isinstance(given, os.PathLike) or os.path.isfile(given):  # noqa: PTH113 - Path.is_file raises on long names
        return whole_characters(read_small(Path(given), warn, 1_000_000).rstrip("\n"))
    if re.fullmatch(r"\S+\.(txt|md|j2|jinja|prompt)", given):
        raise InputError(f"{flag} names the file {brief(given)}, which does not exist. Check the path.")
    if "\\n" in given and "\n" not in given:
        warn(f"In {flag}, \\n stays a backslash and an n. For a line break, use a file, or $'…\\n…' in the shell.")
    return whole_characters(given)


def read_template(given: TextOrFile, warn: Warn) -> str:
    text = read_wording("--template", given, warn)
    if (found := re.findall(r"\{(context|question)\}", text)).count("context") != 1 or "question" not in found:
        raise InputError("--template must be a text, or a file that exists, with {context} once and with {question}.")
    return text


def read_item_template(given: TextOrFile, warn: Warn) -> str:
    text = read_wording("--item-template", given, warn)
    if not fields_in(text):
        raise InputError("--item-template must be a text, or a file that exists, with a field such as {text}.")
    return text


def fields_in(template: str | None) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template or "") if name not in _COUNTERS]


def check_fields(wanted: Iterable[str], known: Collection[str]) -> None:
    """A field that only some items lack stays empty in those. One that all lack is a mistake."""
    if unknown := [name for name in wanted if folded(name) not in set(map(folded, known))]:
        raise InputError(
            f"--item-template names {{{unknown[0]}}}, which no item has. They have: number, {listed_names(known)}."
        )


def letter(number: int) -> str:
    """A for 1, and on past Z as the columns of a spreadsheet."""
    return letter((number - 1) // 26) + string.ascii_uppercase[(number - 1) % 26] if number else ""


def filled(template: str, number: int, item: str) -> str:
    """In one pass, so that braces in an item stay text."""
    fields = getattr(item, "fields", {"text": item})
    counters = {"number": number, "letter": letter(number)}

    def value(match: re.Match[str]) -> str:
        found = counters[match[1]] if match[1] in counters else field(fields, match[1])
        return "" if is_blank(found) else ", ".join(map(str, found)) if isinstance(found, list) else str(found)

    return whole_characters(_PLACEHOLDER.sub(value, template))
