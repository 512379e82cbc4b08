"""The names under which tools are sent. Servers take only letters, digits, `_` and `-`, and at most 64 of them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from zlib import crc32

_LONGEST = 64


def safe_names(prompt: Mapping[str, Any]) -> dict[str, str]:
    """Give the new name of each tool that needs one. It does not depend on their order, and no two share one."""
    names = [tool["function"]["name"] for tool in prompt.get("tools", ())]
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST] for name in names}
    counts = Counter(plain.values())
    return {
        name: safe if counts[safe] == 1 else f"{safe[: _LONGEST - 9]}_{crc32(name.encode(errors='replace')):08x}"
        for name, safe in plain.items()
        if safe != name
    }


def tools_to_send(prompt: Mapping[str, Any]) -> list[dict[str, Any]]:
    safe, functions = safe_names(prompt), (tool["function"] for tool in prompt["tools"])
    return [{"type": "function", "function": {**one, "name": safe.get(one["name"], one["name"])}} for one in functions]


def with_own_names(reply: str, prompt: Mapping[str, Any]) -> str:
    own = {safe: name for name, safe in safe_names(prompt).items()}
    return re.sub(r"[A-Za-z0-9_-]+", lambda word: own.get(word[0], word[0]), reply) if own else reply
