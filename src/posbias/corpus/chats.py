"""Conversations in a row, as the messages that a chat template takes."""

from typing import Any

from posbias.corpus.cells import structured

_SHAREGPT_ROLES = {"human": "user", **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant")}


def as_messages(cell: object) -> list[dict[str, Any]] | None:
    """From a list of `{role, content}` or of ShareGPT's `{from, value}`, also as text; None for anything else."""
    value = structured(cell)
    if not isinstance(value, list) or not value or not all(isinstance(message, dict) for message in value):
        return None
    if all("role" in message for message in value):
        return value
    if all("from" in message and "value" in message for message in value):
        return [
            {"role": _SHAREGPT_ROLES.get(role := str(m["from"]).lower(), role), "content": m["value"]} for m in value
        ]
    return None
