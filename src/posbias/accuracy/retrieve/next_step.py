"""The `fix` command that goes on from a call of `retrieve`, with the same model, task and prompt."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from posbias.accuracy.authoring.helpers import Helpers
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import TaskOptions
from posbias.signatures import signature_of
from posbias.values import listed

_OF_THE_READER = """model system chat_template template_options max_new_tokens base_url api_key_env extra_body tokenizer
revision trust_remote_code""".split()  # noqa: SIM905
_LISTS = ("columns", "labels", "distances", "price")


def fix_command(task: TaskOptions, lengths: Sequence[int], reader: Reader, scorer: object, helpers: Helpers) -> str:
    """It is for the shell; or for Python, if an argument is an object that only Python can give."""
    given = {"model": reader.options.model, **vars(task), "scorer": scorer, "seed": None, **helpers.shown()}
    del given["holds"]
    given["length"] = task.length and max(lengths)  # `fix` takes only one
    given.update({name: getattr(reader.options, name) for name in _OF_THE_READER}, **reader.without_secrets())
    budget = reader.options.budget
    given.update(token_budget=budget.tokens, price=budget.price, max_cost=budget.most_cost)
    defaults = {name: option.default for name, option in signature_of("retrieve").options.items()}
    given = {name: _plain(name, value) for name, value in given.items() if not _is_default(value, defaults[name])}
    if None in given.values():
        shown = [f"{name}={name if value is None else repr(value)}" for name, value in given.items()]
        return f"posbias.fix({', '.join(shown)}, out='fixed')"
    words = [str(given.pop("model"))] if "model" in given else []
    for name, value in given.items():
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(["posbias", "fix", *words, "--out", "fixed"])


def _is_default(value: object, default: object) -> bool:
    return value is None or (isinstance(value, str | int) and value == default)


def _plain(name: str, value: Any) -> str | float | None:
    """As a flag takes it, or None if no flag does."""
    if isinstance(value, str | int | float | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if name in _LISTS:
        return ",".join(map("=".join, value.items()) if isinstance(value, Mapping) else map(str, listed(value)))
    if name in ("extra_body", "template_options"):
        return json.dumps(value)
    return int(value) if hasattr(value, "__index__") else None
