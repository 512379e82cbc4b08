"""Counting tokens, also for a model that is not here, without torch."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from posbias.errors import InputError, first_line
from posbias.models.families.config import model_file

_PIECE = re.compile(r"[A-Za-z]{1,7}|\d{1,3}|[^\sA-Za-z\d]{1,2}")


class Ruler(NamedTuple):
    count: Callable[[str], int]
    """The tokens of a bare text."""
    count_prompt: Callable[[str], int]
    """The tokens of the final prompt that a text becomes, as with a chat template."""
    before: int = 0
    """The tokens of a system message, where its place in the final prompt cannot be seen."""

    def after(self, system: str | None) -> "Ruler":
        before = self.count(system) if system else 0
        return Ruler(self.count, lambda text: before + self.count_prompt(text), before)


def estimated_tokens(text: str) -> int:
    """Words, groups of digits and marks: unlike a count of characters, this stays near on hex strings."""
    return len(_PIECE.findall(text))


def ruler_of(tokenizer: Any) -> Ruler:
    """For a Hub name, a folder, a `tokenizer.json`, a loaded tokenizer, or None to estimate."""
    if tokenizer is None:
        return Ruler(estimated_tokens, estimated_tokens)
    if isinstance(tokenizer, str | os.PathLike):
        from tokenizers import Tokenizer

        name = os.fspath(tokenizer)
        path = Path(name) if os.path.isfile(name) else model_file(name, "tokenizer.json", None)  # noqa: PTH113
        try:
            tokenizer = Tokenizer.from_file(str(path or Path(name, "tokenizer.json")))
        except Exception as error:  # the library raises a bare Exception
            raise InputError(
                f"Cannot read a tokenizer.json of {name} ({first_line(error)}). Check --tokenizer."
            ) from error
        tokenizer.no_truncation()
        tokenizer.no_padding()

    def count(text: str) -> int:
        return len(tokenizer.encode(text, add_special_tokens=False))

    return Ruler(count, count)
