"""Checking the values of options. Each check returns the value in its plain form, or says what is wrong with it."""

import json
import math
import re
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from posbias.errors import InputError, brief


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as a whole number within bounds."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    count = int(value) if whole and isinstance(value, Integral) else None
    if count is None or count < least or (most is not None and count > most):
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {brief(value)}.")
    return count


def check_count_or(name: str, value: object, *words: str) -> int | str:
    """`value` as one of `words`, or else as a whole number, which a flag gives as text."""
    if isinstance(value, str) and value in words:
        return value
    return check_count(f"{name}, unless {' or '.join(words)},", _parsed(value, int))


def check_length(name: str, value: object, most: int | None = None, least: int = 2) -> int:
    """A number of tokens, also as text. As in the names of models, 4k is 4,096 and 1M is 1,048,576."""
    if isinstance(value, str) and (short := re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*([kKmM])\s*", value)):
        value = round(float(short[1]) * 1024 ** (1 + (short[2] in "mM")))
    return check_count(name, _parsed(value, int), least, most)


def check_number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a finite number within bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_moderate(value):
        raise InputError(f"{name} must be a finite number, not {brief(value)}.")
    if not least <= float(value) <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be {bounds}, not {float(value):g}.")
    return float(value)


def _is_moderate(value: Any) -> bool:
    return bool(abs(value) < 1e300)  # unlike math.isfinite, this takes integers of any size


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """`value` as one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {brief(value)}.")
    return value


def check_object(name: str, value: object) -> dict[str, Any]:
    """`value`, a dictionary or its JSON text, as a dictionary that JSON can hold. None gives an empty one."""
    try:
        found = json.loads(value if isinstance(value, str) else json.dumps({} if value is None else value))
    except (ValueError, TypeError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise InputError(f"""{name} must be a JSON object, such as '{{"name": false}}', with its names in quotes.""")
    return found


def listed(value: object) -> list[Any]:
    """The items of an option that takes one value, a list, or text with commas, as a flag gives it."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [] if value is None else [value]


def check_numbers(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> list[float]:
    """The `listed` items of `value` as finite numbers within bounds."""
    return [check_number(name, _parsed(item, float), least, most) for item in listed(value)]


def check_counts(name: str, value: object, least: int = 1, most: int | None = None) -> list[int]:
    """The `listed` items of `value` as whole numbers within bounds."""
    return [check_count(name, _parsed(item, int), least, most) for item in listed(value)]


def _parsed(item: object, kind: type[int] | type[float]) -> object:
    try:
        return kind(item) if isinstance(item, str) else item
    except ValueError:
        return item
