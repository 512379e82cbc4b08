"""Conversations in a row, as the messages that a chat template takes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from posbias.corpus.cells import folded, is_blank, structured, whole_characters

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


def chat_in(cell: object) -> list[dict[str, Any]]:
    """Give the messages of a cell that has one or several, each with its `role` and the text of its `content`."""
    value = structured(cell)
    messages = (
        as_messages([{folded(key): one for key, one in value.items()}] if isinstance(value, dict) else value) or ()
    )
    has_content = bool(messages) and all("content" in message for message in messages)
    return [{"role": folded(m["role"]), "content": _content(m["content"])} for m in messages if has_content]


def text_in(cell: object) -> str:
    """Give a cell as it can stand in a prompt. A chat of several turns says who speaks in each."""
    if messages := chat_in(cell):
        return transcript(messages)
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str) if cell else None
    return "" if is_blank(cell) else whole_characters(str(cell).strip())


def transcript(messages: Sequence[Mapping[str, Any]]) -> str:
    if len(messages) == 1:
        return str(messages[0]["content"])
    return "\n\n".join(f"{message['role'].capitalize()}: {message['content']}" for message in messages)


def _content(content: object) -> str:
    """It may be a list of parts, of which only the texts count."""
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(part for part in parts if isinstance(part, str))
    return "" if is_blank(content) else whole_characters(str(content).strip())
