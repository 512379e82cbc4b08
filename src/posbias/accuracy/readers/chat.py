"""Putting a prompt through a local model's chat template, in the forms that templates come in."""

import json
import re
from datetime import datetime
from typing import Any

from posbias.errors import InputError, first_line
from posbias.models.families.config import model_file, read_config
from posbias.scoring import reasoning

_PROBE = "Where is the probe?"
_OUR_OPTIONS = ("conversation", "messages", "tokenize", "add_generation_prompt", "chat_template")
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

    def __call__(self, text: str) -> str:
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if self._in_parts else said}
            for role, said in (("system", self._system), ("user", text))
            if said is not None
        ]
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **self._options)
        )
