"""A prompt that is sent as real messages, and perhaps with tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from posbias.accuracy.tasks.wording import Wording
from posbias.schema import Row

Message: TypeAlias = dict[str, Any]


class Dialogue(str):
    """Its text stands for it wherever there are no messages: in a report, in a count, and for a base model."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    """These are in OpenAI's form."""
    without_item: "Dialogue | None" = None
    """What a chat template makes of this shows where it puts the relevant item."""

    @classmethod
    def of(cls, text: str, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()) -> Self:
        dialogue = cls(text)
        dialogue.messages, dialogue.tools = list(messages), list(tools)
        return dialogue


def fields_of(text: str) -> Row:
    """Give what a prompt's row has besides its text."""
    if not isinstance(text, Dialogue):
        return {}
    return {"messages": text.messages, **({"tools": text.tools} if text.tools else {})}


def messages_of(prompt: Mapping[str, Any], system: str | None) -> list[Message]:
    """Many templates take only one system message, so `system` joins any that the prompt begins with."""
    first, *rest = prompt.get("messages") or [{"role": "user", "content": prompt["prompt"]}]
    if not system:
        return [first, *rest]
    if first["role"] == "system":
        return [{**first, "content": f"{system}\n\n{first['content']}"}, *rest]
    return [{"role": "system", "content": system}, first, *rest]


@dataclass(frozen=True)
class Spoken(Wording):
    """The texts of this wording are dialogues. A subclass defines `dialogue`."""

    def dialogue(self, text: str, question: str, items: Sequence[str], lead: str) -> Dialogue:
        raise NotImplementedError

    def text(self, question: str, items: Sequence[str]) -> str:
        return self.dialogue(super().text(question, items), question, items, "")

    def marked(
        self, question: str, items: Sequence[str], places: Sequence[int], lead: str = ""
    ) -> tuple[str, list[int]]:
        text, span = super().marked(question, items, places, lead)
        dialogue = self.dialogue(text, question, items, lead)
        dialogue.without_item = self.dialogue("", question, [*items[: places[0]], *items[places[-1] + 1 :]], lead)
        return dialogue, span
