"""A message of OpenAI or LangChain that a caller's function returns, as a reply."""

from collections.abc import Mapping
from typing import Any

from posbias.accuracy.readers.http.responses import Fault, read_completion
from posbias.errors import InputError, brief
from posbias.schema import Row


def reply_from(value: Any) -> Row:
    fields = value.model_dump() if hasattr(value, "model_dump") else getattr(value, "__dict__", value)
    if isinstance(fields, Mapping) and "choices" not in fields and {"content", "tool_calls"} & fields.keys():
        reason = (fields.get("response_metadata") or {}).get("finish_reason")
        fields = {"choices": [{"message": dict(fields), "finish_reason": reason}]}
    if isinstance(reply := read_completion(fields, chat=True), Fault):
        raise InputError(
            f"The model function must return text or None, or a message of OpenAI or LangChain, not {brief(value)}."
        )
    return {"reply": reply["reply"], "ended": reply["ended"]}
