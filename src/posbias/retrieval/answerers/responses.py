"""What the body of a server's response says. Any of it may be missing, or of another type than it should be."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posbias.storage.rows import Row

_AT_LIMIT, _BROKEN, _FILTERED = ("length", "max_tokens"), ("error", "abort"), ("content_filter", "safety")
_MARKS = " \n([*.:)]"


@dataclass(frozen=True)
class Fault:
    """A request that gave no reply."""

    message: str
    status: int | None = None
    code: str = ""
    """The server's own word for the cause, or `unreachable`, `timeout`, `garbled`, or `foreign` for no completion."""
    wait: float | None = None
    """The seconds that the server asks for before another try."""

    @property
    def is_quota(self) -> bool:
        return self.status == 402 or "insufficient_quota" in self.code

    @property
    def is_passing(self) -> bool:
        """Whether another try may succeed."""
        if self.status is None:
            return self.code in ("unreachable", "timeout")
        return (self.status in (408, 409, 429) or self.status >= 500) and not self.is_quota


def fault_in(error: Any, status: int | None, wait: float | None = None) -> Fault:
    """From an `error` object. One that comes inside a 200 may have the real status as its code."""
    fields = error if isinstance(error, dict) else {"message": error}
    code, message = fields.get("code"), next((v for k in ("message", "detail") if (v := fields.get(k))), error)
    status = status or (code if isinstance(code, int) and 400 <= code < 600 else None)
    return Fault(f"{f'status {status}: ' if status else ''}{message}", status, f"{code} {fields.get('type')}", wait)


def read_response(content: bytes, *, chat: bool) -> Row | Fault:
    try:
        body = json.loads(content)
    except RecursionError:
        return Fault("the response is nested too deeply", code="garbled")
    except ValueError:
        return Fault("the response is not JSON", code="foreign")
    choices = _part(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if error := _part(body, "error") or _part(choice, "error"):
        return fault_in(error, None)
    if not isinstance(choice, dict) or not {"message" if chat else "text", "finish_reason"} & choice.keys():
        return Fault("the response is not a completion", code="foreign" if choices is None else "garbled")
    text = _text(_part(choice.get("message"), "content") if chat else choice.get("text"))
    reason = str(choice.get("finish_reason")).lower()
    if text is None or reason in _BROKEN:
        return Fault("the reply is not text" if text is None else f"the reply ended with {reason}", code="garbled")
    if reason in _AT_LIMIT:  # a base model never stops by itself, so its reply counts as it stands
        ended = "cut_off" if chat else "limit"
    else:
        ended = "filtered" if reason in _FILTERED else "stop" if text.strip() else "empty"
    read, written = (_count(_part(_part(body, "usage"), f"{part}_tokens")) for part in ("prompt", "completion"))
    row = {"reply": text, "ended": ended, "server_tokens": read, "server_reply_tokens": written}
    return {**row, "logprobs": choice["logprobs"]} if choice.get("logprobs") else row


def label_log_probabilities(logprobs: Any, labels: Sequence[str]) -> list[float] | None:
    """At the reply's first token that is a label. One that the server left out gets the lowest value that it gave."""
    try:
        if "content" in logprobs:
            tokens = [step["token"] for step in logprobs["content"]]
            others = [{o["token"]: o["logprob"] for o in step["top_logprobs"]} for step in logprobs["content"]]
        else:
            tokens, others = logprobs["tokens"], logprobs["top_logprobs"]
        for token, following, shown in zip(tokens, [*tokens[1:], ""], others, strict=True):
            is_article = token.strip() == "A" and re.match(r" (?!is\b|because)[a-z]", following)
            if token.strip(_MARKS) in labels and not is_article and len(shown) > 1:
                found = [
                    [v for t, v in shown.items() if t.strip(_MARKS) == label] or [min(shown.values())]
                    for label in labels
                ]
                values = np.maximum([np.logaddexp.reduce(one) for one in found], -1e4)
                return values.tolist() if np.isfinite(values).all() else None
    except (TypeError, KeyError, ValueError, AttributeError):
        pass
    return None


def _part(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _text(content: Any) -> str | None:
    """Of a list of parts, only those that are text: others hold the reasoning."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "" if content is None else None
    kept = [part for part in content if _part(part, "type") in ("text", "output_text", None)]
    texts = [part if isinstance(part, str) else _part(part, "text") for part in kept]
    return "".join(texts) if all(isinstance(text, str) for text in texts) else None


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 < value < 1 << 40 else None
