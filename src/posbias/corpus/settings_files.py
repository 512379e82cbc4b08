"""Checking the keys of a settings file."""

import difflib
from collections.abc import Collection
from typing import Any, NamedTuple

from posbias.errors import InputError, brief


class Given(NamedTuple):
    """A value, with the flag or field that a message about it should name."""

    value: Any
    name: str


def known_fields(value: object, name: str, allowed: Collection[str]) -> dict[str, Any]:
    """The section `name` with its keys in lower case and its nulls dropped. Unknown keys are refused."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a mapping of {', '.join(allowed)}, not {brief(value)}.")
    fields = {str(key).strip().lower(): item for key, item in value.items()}
    if len(fields) < len(value):
        raise InputError(f"{name} has a key twice, in two spellings. Keep one.")
    for key in fields:
        if key not in allowed:
            near = difflib.get_close_matches(key, allowed, n=1)
            remedy = f"Did you mean {near[0]}?" if near else f"Its keys are {', '.join(allowed)}."
            raise InputError(f"{name} has the unknown key {brief(key)}. {remedy}")
    return {key: item for key, item in fields.items() if item is not None}
