"""The fields of a request, as this server takes them. They are learnt from what it refuses."""

import re
from typing import Any

from posbias.accuracy.readers.base import LIMIT_FIELDS, after_system
from posbias.accuracy.readers.http.responses import REJECTED, Fault
from posbias.accuracy.readers.http.tool_names import tools_to_send
from posbias.accuracy.tasks.dialogue import messages_of
from posbias.errors import InputError
from posbias.runs.logbook import Logbook
from posbias.schema import Row

_ALTERNATIVES, _FEW_ALTERNATIVES = 20, 5
"""The most log-probabilities that OpenAI gives for a token of a chat, and that it and many others give otherwise."""
_ABOUT_ITS_SIZE = re.compile(r"too |at (most|least)|exceed|context|(less|greater) than|was reached", re.IGNORECASE)


class Dialect:
    def __init__(
        self, logbook: Logbook, model: str, system: str | None, extra_body: dict[str, Any], *, is_chat: bool
    ) -> None:
        if taken := [name for name in ("messages", "prompt", "stream") if extra_body.get(name) not in (None, False)]:
            raise InputError(
                f"--extra-body cannot set {taken[0]}: posbias sends its own prompt, and reads the reply whole. "
                "Leave it out; --template and --system change the wording."
            )
        self._logbook, self.model, self._system, self.is_chat = logbook, model, system, is_chat
        self._extra = {name: value for name, value in extra_body.items() if name not in LIMIT_FIELDS}
        self._gave_logprobs = self._took_limit = False
        named = [name for name in LIMIT_FIELDS if extra_body.get(name) is not None]
        usual = None if extra_body.get("max_tokens", 0) is None else logbook.recall("limit_field", "max_tokens")
        self.limit_field: str | None = named[-1] if named else usual
        self.is_greedy: bool = logbook.recall("greedy", True) and extra_body.get("temperature", 0) == 0
        self._alternatives: int = logbook.recall("top_logprobs", _ALTERNATIVES if is_chat else _FEW_ALTERNATIVES)
        self._note()

    def _note(self) -> None:
        self._logbook.note(limit_field=self.limit_field, greedy=self.is_greedy, top_logprobs=self._alternatives)

    def body(self, prompt: Row, limit: int) -> dict[str, Any]:
        fields: dict[str, Any] = {"model": self.model, "temperature": 0 if self.is_greedy else None}
        if self.limit_field:
            fields[self.limit_field] = limit
        if "labels" in prompt and (count := self._alternatives) and "logprobs" not in self._extra:
            fields.update({"logprobs": True, "top_logprobs": count} if self.is_chat else {"logprobs": count})
        body = {name: value for name, value in {**fields, **self._extra}.items() if value is not None}
        if not self.is_chat:
            return {**body, "prompt": after_system(self._system, prompt["prompt"])}
        tools = {"tools": tools_to_send(prompt)} if "tools" in prompt else {}
        return {**body, "messages": messages_of(prompt, self._system), **tools}

    def accept(self, body: dict[str, Any]) -> None:
        """Note that the server answered `body`. A later refusal is then not for one of these fields."""
        self._took_limit |= "max_tokens" in body
        self._gave_logprobs |= "logprobs" in body

    def adapt(self, body: dict[str, Any], fault: Fault) -> bool:
        """Change a field for which the server may have refused `body`. Returns whether there was one."""
        has_changed = self._adapt(body, fault)
        self._note()
        return has_changed

    def _adapt(self, body: dict[str, Any], fault: Fault) -> bool:
        def is_named(field: str) -> bool:
            is_ours = field in body and field not in self._extra and fault.status in REJECTED
            return is_ours and (fault.field == field if fault.field in body else field in fault.message.lower())

        if fault.is_quota or fault.is_filtered:
            return False
        if is_named("max_tokens") and not self._took_limit and not _ABOUT_ITS_SIZE.search(fault.message):
            self.limit_field = "max_completion_tokens"
            return True
        if is_named("temperature"):
            self.is_greedy = False
            return True
        # Many servers refuse log-probabilities without saying that this is what they refuse.
        if "logprobs" in body and "logprobs" not in self._extra and fault.status in (*REJECTED, 403, 500, 501):
            asked = body.get("top_logprobs", body["logprobs"])
            if not self._gave_logprobs:
                fewer = _FEW_ALTERNATIVES if asked > _FEW_ALTERNATIVES and "top_logprobs" not in self._extra else 0
                self._alternatives = min(self._alternatives, fewer)
            return bool(self._alternatives < asked)
        return False
