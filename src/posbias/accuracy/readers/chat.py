"""Putting a prompt through a local model's chat template, in the forms that templates come in."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from posbias.accuracy.readers.base import after_system
from posbias.accuracy.tasks.dialogue import Message, fields_of, messages_of
from posbias.errors import InputError, first_line
from posbias.models.families.config import model_file, read_config
from posbias.scoring import reasoning

_PROBE = "Where is the probe?"
_OUR_OPTIONS = ("conversation", "messages", "tokenize", "add_generation_prompt", "chat_template")
_WITH_TOOLS = (
    "You can call these tools:\n<tools>\nTOOLS</tools>\n\nAnswer each request with one call, in this form:\n"
    '<tool_call>{"name": "NAME", "arguments": {...}}</tool_call>'
)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""")


def template_of(tokenizer: Any, revision: str | None) -> str | None:
    """The tokenizer's template, or the one that a multimodal model keeps for its processor."""
    if getattr(tokenizer, "chat_template", None):
        return str(tokenizer.get_chat_template())
    try:
        path = model_file(name, "chat_template.json", revision) if (name := tokenizer.name_or_path) else None
    except InputError:  # a tokenizer that was built in code, or is cached and offline
        return None
    return read_config(path).get("chat_template") if path else None


def shows_date(template: str) -> bool:
    return bool(_CLOCK.search(template))


def at_time(template: str, time: datetime) -> str:
    """The template with its clock stopped, since a saved run's prompts must not change from day to day."""
    return _CLOCK.sub(lambda call: json.dumps(time.strftime(call[2]), ensure_ascii=False), template)


class Chat:
    def __init__(self, tokenizer: Any, template: str, options: dict[str, Any], system: str | None = None) -> None:
        if taken := [name for name in options if name in _OUR_OPTIONS]:
            raise InputError(f"posbias sets {taken[0]} itself. Leave it out of --template-options.")
        self._tokenizer, self._options = tokenizer, {**options, "chat_template": template}
        self._system: str | None = None
        self._find_form(template)
        if system:
            self._take(system)

    def _take(self, system: str) -> None:
        self._system = system
        try:
            cause = None if system.strip() in self(_PROBE) else "it leaves that out"
        except Exception as error:  # a template can raise anything
            cause = first_line(error)
        if cause:
            raise InputError(
                f"The chat template takes no system message ({cause}). Put the text of --system into --template."
            )

    def _find_form(self, template: str) -> None:
        cause = "it leaves out the user's message"
        for in_parts in (False, True):
            self._in_parts = in_parts
            try:
                _, found, added = self(_PROBE).rpartition(_PROBE)
            except Exception as error:  # a template can raise anything
                cause = first_line(error)
                continue
            if found:
                self.opens_reasoning = reasoning.leaves_open(added)
                self.may_reason = reasoning.may_reason(template, added)
                return
        raise InputError(
            f"The chat template cannot be used ({cause}). Check --template-options, or pass --no-chat-template."
        )

    @cached_property
    def takes_tools(self) -> bool:
        parameters = {"type": "object", "properties": {"place": {"type": "string", "description": "A place."}}}
        tool = {
            "type": "function",
            "function": {"name": "find_probe", "description": "Find.", "parameters": parameters},
        }
        try:
            return "find_probe" in self._applied([{"role": "user", "content": _PROBE}], tools=[tool])
        except Exception:  # a template can raise anything
            return False

    def __call__(self, text: str) -> str:
        prompt = {"prompt": text, **fields_of(text)}
        if "tools" not in prompt:
            return self._applied(messages_of(prompt, self._system))
        if self.takes_tools:
            return self._applied(messages_of(prompt, self._system), tools=prompt["tools"])
        listed = "".join(json.dumps(tool["function"], ensure_ascii=False) + "\n" for tool in prompt["tools"])
        return self._applied(messages_of(prompt, after_system(self._system, _WITH_TOOLS.replace("TOOLS", listed))))

    def _applied(self, messages: Sequence[Message], **more: Any) -> str:
        if self._in_parts:
            messages = [{**one, "content": [{"type": "text", "text": one["content"]}]} for one in messages]
        options = {**self._options, **more}
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options))
