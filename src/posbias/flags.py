"""Messages are written with the command line's flags. A caller in Python gets the names of arguments instead."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from posbias.registry import CORRECTIONS, KERNELS, TASKS

# Only these are reworded, since a message may quote another program's flags, or the user's own text.
SWITCHES = """ablations alibi blank-out drop-sink dry-run fail-on-regression flatten no-chat-template no-rollout
overwrite pack rate trust-remote-code whole-prompts""".split()  # noqa: SIM905
OPTIONS = """api-key-env base-url batch-size blank-out-prompts column columns concurrency config correction data device
device-map distances dtype encoding every extra-body fail-gap fail-under figures half-life head-dim head-scales heads
hops influence-trials item-template items kernel labels last-token-weight layer-scales layer-types layers
learning-rate length lengths lora mask max-harm
max-new-tokens method mixing mixing-bounds mixing-from mixing-rule models out positions precision probes profile prompts
remedy retries rollout-rows rope-strength rope-theta scales scorer seed skip-first slope-bounds steps system
target-column task template template-options text timeout tokenizer trials weight window""".split()  # noqa: SIM905

_WORDS = "|".join(["auto", "cpu", r"b?float\d+", "all", "prompt", "gradient", *TASKS, *KERNELS, *CORRECTIONS])
_FLAG = re.compile(
    rf"""`[^`]*`  # a command to type stays as it is
    | (?<![\w/'"-]) -- (?: (?P<switch>{"|".join(SWITCHES)}) (?![\w-])
                         | (?P<option>{"|".join(OPTIONS)}) (?![\w-])
                           (?: \ (?: (?P<word>{_WORDS})\b | (?P<number>\d+(?:[.,]\d+)*) | (?P<json>'\{{.*?\}}') ) )? )
    """,
    re.VERBOSE,
)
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
    return message if _IN_SHELL.get() else _FLAG.sub(_as_argument, message)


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
