"""Messages are written with the command line's flags. A caller in Python gets the names of arguments instead."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from posbias.registry import COMMANDS, KERNELS, METHODS, TASKS
from posbias.signatures import signature_of

_IN_SHELL = ContextVar("in_shell", default=False)


@contextmanager
def in_shell() -> Iterator[None]:
    """Within this, the caller is the command line."""
    token = _IN_SHELL.set(True)
    try:
        yield
    finally:
        _IN_SHELL.reset(token)


def for_caller(message: str) -> str:
    return message if _IN_SHELL.get() or "--" not in message else _our_flags().sub(_as_argument, message)


@cache
def _our_flags() -> re.Pattern[str]:
    """Only these are reworded, since a message may quote another program's flags, or the user's own text."""
    options = [option for name in COMMANDS for option in signature_of(name).options.values() if option.is_keyword]
    switches = "|".join({option.flag for option in options if option.is_switch})
    others = "|".join({option.flag for option in options if not option.is_switch})
    words = "|".join(["auto", "cpu", r"b?float\d+", "all", "prompt", "gradient", "similar", *TASKS, *KERNELS, *METHODS])
    value = rf"""(?P<word>{words})\b | (?P<number>\d+(?:[.,]\d+)*) | (?P<json>'\{{.*?\}}')"""
    return re.compile(
        rf"""`[^`]*`  # a command to type stays as it is
        | (?<![\w/'"-]) -- (?: (?P<switch>(?:no-)?(?:{switches})) (?![\w-])
                             | (?P<option>{others}) (?![\w-]) (?: \ (?: {value} ) )? )""",
        re.VERBOSE,
    )


def _as_argument(match: re.Match[str]) -> str:
    if switch := match["switch"]:
        return f"`{switch.removeprefix('no-').replace('-', '_')}={not switch.startswith('no-')}`"
    if not match["option"]:
        return match[0]
    number = match["number"] and (f"[{match['number']}]" if "," in match["number"] else match["number"])
    value = f'"{match["word"]}"' if match["word"] else number or match["json"]
    return f"`{match['option'].replace('-', '_')}{f'={value}' if value else ''}`"


def setting(flag: str, text: str) -> str:
    """An option with a text as its value, as the caller would type it."""
    return f"--{flag} {shlex.quote(text)}" if _IN_SHELL.get() else f"{flag.replace('-', '_')}={text!r}"
