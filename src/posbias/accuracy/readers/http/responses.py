"""What the body of a server's response says. Any of it may be missing, or of another type than it should be."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from posbias.schema import Row
from posbias.scoring.calls import written

# A server that gives no reason is taken to have stopped. Any reason that is not known here is a failure.
_STOPPED = re.compile(
    r"|none|stop(ped)?|stop_(sequence|word)|eos(_token)?|end(_turn)?|completed?|(tool|function)_calls?"
)
_AT_LIMIT = re.compile(r"(model_)?length|max_(output_|completion_)?tokens|token_limit|model_context_window_exceeded")
_FILTERED = re.compile(r"content_filter|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail|moderation")
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|credits?|balance|funds)|(credit|account|your) balance|billing[ _]hard[ _]limit|arrearage"
    r"|budget (has been |is )?exceeded|budget_exceeded|(out of|no|any|more|enough) credits|spending limit|usage limits?"
    r"|credits? (is |are |has been |have been )?(exhausted|used up|spent|depleted)|payment required",
    re.IGNORECASE,
)
_NEEDS_ROOM = re.compile(r"limit was reached|max_\w*tokens\W* (must be (greater|at least)|is too (low|small))")
_DELAY = re.compile(r"""(?:retry_?delay["']?: ?["']?|(?:try again|retry) (?:in|after) )(\d+(?:\.\d+)?) ?(ms|s)""", re.I)
_LONGEST_WAIT, _LONGEST_ERROR = 120.0, 20_000
REJECTED = (400, 405, 413, 422)


@dataclass(frozen=True)
class Fault:
    """A request that gave no reply."""

    message: str
    status: int | None = None
    code: str = ""
    """The server's word for the cause, or `unreachable`, `timeout`, `redirect`, `broken`, `garbled` or `foreign`."""
    wait: float | None = None
    """The seconds that the server asks for before another try."""
    field: str | None = None
    """The field of the request that the server objects to."""

    @property
    def is_quota(self) -> bool:
        """Whether the credit is spent, which servers report under many statuses."""
        if self.status == 402 or "insufficient_quota" in self.code:
            return True
        if self.status == 429:
            return not self.wait and bool(_NO_CREDIT.search(self.message))
        is_refusal = self.status in (None, 400, 401, 403)
        return is_refusal and bool(_NO_CREDIT.search(f"{self.code} {self.message}") or "quota" in self.message.lower())

    @property
    def needs_room(self) -> bool:
        """Whether the limit on the reply is too low for a model that thinks."""
        return self.status in REJECTED and bool(_NEEDS_ROOM.search(self.message))

    @property
    def is_filtered(self) -> bool:
        return bool(_FILTERED.search(self.code))

    @property
    def is_passing(self) -> bool:
        """Whether another try may succeed."""
        if self.status is None:
            return self.code in ("unreachable", "timeout", "broken")
        return (self.status in (408, 409, 429) or self.status >= 500) and not self.is_quota


def read_error(content: bytes, status: int, wait: float | None) -> Fault:
    body: Any = content[:_LONGEST_ERROR].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        body = json.loads(body)
    return _fault_in(_error_in(body) or body, status, wait)


def _error_in(body: Any) -> Any:
    """Google puts its error into a list."""
    return _part(body[0] if isinstance(body, list) and body else body, "error")


def _fault_in(error: Any, status: int | None, wait: float | None = None) -> Fault:
    """From an `error` object. One that comes inside a 200 may have the real status as its code."""
    fields = error if isinstance(error, dict) else {"message": error}
    code, message = fields.get("code"), next((v for k in ("message", "detail") if (v := fields.get(k))), error)
    status = status or (code if isinstance(code, int) and 400 <= code < 600 else None)
    if wait is None and (delay := _DELAY.search(str(error))):
        wait = float(delay[1]) / (1000 if delay[2].lower() == "ms" else 1)
    return Fault(
        f"status {status}: {message}" if status else str(message),
        status,
        f"{code} {fields.get('type')}",
        min(wait, _LONGEST_WAIT) if wait and wait > 0 else None,
        field if isinstance(field := fields.get("param"), str) else None,
    )


def read_response(content: bytes, *, chat: bool) -> Row | Fault:
    try:
        body = json.loads(content)
    except RecursionError:
        return Fault("the response is nested too deeply", code="garbled")
    except ValueError:
        return Fault("the response is not JSON", code="foreign")
    return read_completion(body, chat=chat)


def read_completion(body: Any, *, chat: bool) -> Row | Fault:
    choices = _part(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if error := _error_in(body) or _part(choice, "error"):
        return _fault_in(error, None)
    if not isinstance(choice, dict) or not {"message" if chat else "text", "finish_reason"} & choice.keys():
        return Fault("the response is not a completion", code="foreign" if choices is None else "garbled")
    text = _text(_part(choice.get("message"), "content") if chat else choice.get("text"))
    if text is None:
        return Fault("the reply is not text", code="garbled")
    text = "\n".join(filter(None, [text, *_calls_in(choice.get("message"))]))
    reason, refusal = str(choice.get("finish_reason")).lower(), _refusal_in(choice.get("message"))
    if _FILTERED.search(reason):
        ended = "filtered"
    elif refusal or reason == "refusal":
        text, ended = text or refusal, "refused"
    elif _AT_LIMIT.fullmatch(reason):  # a base model never stops by itself
        ended = "cut_off" if chat else "limit"
    elif _STOPPED.fullmatch(reason):
        ended = "stop" if text.strip() else "empty"
    else:
        return Fault(f"the reply ended with {reason}", code="broken")
    read, new = (_count(_part(_part(body, "usage"), f"{part}_tokens")) for part in ("prompt", "completion"))
    row = {"reply": text, "ended": ended, "server_tokens": read, "server_reply_tokens": new}
    return {**row, "logprobs": choice["logprobs"]} if choice.get("logprobs") else row


def _calls_in(message: Any) -> Iterator[str]:
    """They are in OpenAI's form, or in LangChain's."""
    calls = _part(message, "tool_calls") or [_part(message, "function_call")]
    for call in calls if isinstance(calls, list) else ():
        if isinstance(name := _part(function := _part(call, "function") or call, "name"), str):
            yield written(name, _part(function, "arguments") or _part(function, "args"))


def _refusal_in(message: Any) -> str:
    content = _part(message, "content")
    refusals = [_part(part, "refusal") for part in (message, *(content if isinstance(content, list) else ()))]
    return next((refusal for refusal in refusals if refusal and isinstance(refusal, str)), "")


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
