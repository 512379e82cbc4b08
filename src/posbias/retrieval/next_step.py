"""The `fix` command that goes on from a call of `retrieve`, with the same model, task and prompt."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from posbias.retrieval.answerers.dialect import LIMIT_FIELDS
from posbias.values import check_object, listed

_CARRIED = """base_url api_key_env extra_body revision trust_remote_code task data column columns encoding positions
items length hops distances system template item_template chat_template template_options scorer max_new_tokens
tokenizer""".split()  # noqa: SIM905
_LISTS = ("columns", "distances")


def fix_command(arguments: Mapping[str, Any], defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """For the shell; or for Python, if an argument is an object that only Python can give."""
    given = {"model": arguments["model"], **{name: arguments[name] for name in _CARRIED}}
    given["length"] = given["length"] and max(settings["lengths"])  # `fix` takes only one
    if "base_url" in settings:
        given.update(_without_secrets(arguments, settings))
    given = {name: _plain(name, value) for name, value in given.items() if not _is_default(value, defaults.get(name))}
    if None in given.values():
        shown = [f"{name}={name if value is None else repr(value)}" for name, value in given.items()]
        return f"posbias.fix({', '.join(shown)}, out='fixed')"
    words = [str(given.pop("model"))] if "model" in given else []
    for name, value in given.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(["posbias", "fix", *words, "--out", "fixed"])


def _without_secrets(arguments: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """An address that is not recorded whole is left for the user to fill in."""
    body = dict(settings["extra_body"])
    variables = body.pop("chat_template_kwargs", None) if arguments["template_options"] else None
    limits = check_object("--extra-body", arguments["extra_body"]).items()
    body.update({name: value for name, value in limits if name in LIMIT_FIELDS})
    return {
        "base_url": settings["base_url"] if settings["base_url"] == arguments["base_url"].strip() else "URL",
        "api_key_env": arguments["api_key_env"] if (arguments["api_key_env"] or "") in os.environ else None,
        "extra_body": body or None,
        "template_options": variables,
    }


def _is_default(value: object, default: object) -> bool:
    return value is None or (isinstance(value, str | int) and value == default)


def _plain(name: str, value: Any) -> str | int | None:
    """As a flag takes it, or None if no flag does."""
    if isinstance(value, str | int | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if name in _LISTS:
        return ",".join(map("=".join, value.items()) if isinstance(value, Mapping) else map(str, listed(value)))
    if name in ("extra_body", "template_options"):
        return json.dumps(value)
    return int(value) if hasattr(value, "__index__") else None
