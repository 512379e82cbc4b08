"""The user's own chats, as exchanges of a message and its reply."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from posbias.corpus.chats import chat_in, text_in
from posbias.corpus.files import Reading
from posbias.corpus.roles import first_filled
from posbias.corpus.sources import Data, source_tables

_CHATS = ("messages", "conversations", "conversation", "chat", "turns", "dialogue")
_SAID, _REPLIED = ("prompt", "user", "instruction", "question", "input"), ("response", "assistant", "output", "answer")


def exchanges_of(data: Data, column: str | None, reading: Reading) -> Iterator[tuple[str, str]]:
    """A row is a chat, or a prompt with its response, or one message of a chat that goes through the file."""
    for table in source_tables(data, Reading(reading.warn, reading.encoding, [column] if column else _CHATS)):
        chats = (_chat(record.value, column) for record in table)
        for is_one_message, run in groupby(chats, key=lambda chat: len(chat) == 1):
            for chat in [[one for own in run for one in own]] if is_one_message else run:
                yield from _exchanges(chat)


def _chat(row: Any, column: str | None) -> list[dict[str, Any]]:
    if messages := chat_in(first_filled(row, [column] if column else _CHATS)) or ([] if column else chat_in(row)):
        return messages
    said, replied = (text_in(first_filled(row, names)) for names in (_SAID, _REPLIED))
    is_pair = said and replied and not column
    return [{"role": "user", "content": said}, {"role": "assistant", "content": replied}] if is_pair else []


def _exchanges(chat: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Many chat templates need the two roles to take turns, so messages of the system and of tools are left out."""
    spoken = (one for one in chat if one["role"] in ("user", "human", "assistant") and one["content"])
    turns = groupby(spoken, key=lambda one: one["role"] == "assistant")
    joined = [(is_reply, "\n\n".join(one["content"] for one in own)) for is_reply, own in turns]
    return ((said, replied) for (_, said), (is_reply, replied) in pairwise(joined) if is_reply)
