"""Whether a reply that reached its token limit should be asked again, and with how much room."""

from collections.abc import Mapping
from typing import Any

from posbias.replies.picks import picked
from posbias.replies.reasoning import answer_of
from posbias.replies.scoring import words
from posbias.replies.statement import statement_of

AT_LIMIT = ("limit", "cut_off")
SOME_ROOM, ROOM_TO_WRITE, ROOM_TO_THINK = 512, 4096, 32_768
_PICKED_WITHIN, _LOOP = 60, 60
"""In characters. A pick that comes later may be part of weighing the options."""


def more_room(prompt: Mapping[str, Any], reply: Mapping[str, Any], *, chat: bool, opened: bool = False) -> int | None:
    """The next limit for a reply that was cut before it answered.

    A `chat` model would have stopped by itself. `opened` says that the prompt began a think block.
    """
    limit, answer = reply["max_new_tokens"], answer_of(reply["reply"], opened=opened).strip()
    if reply["ended"] not in AT_LIMIT or (limit >= SOME_ROOM and _goes_in_circles(reply["reply"], prompt["prompt"])):
        return None
    # A chat server's template may have opened a think block, which does not show until it is closed.
    may_think = not answer or reply["ended"] == "cut_off"
    if not may_think and _has_answered(answer, prompt, chat):
        return None
    limits = (SOME_ROOM, ROOM_TO_WRITE, ROOM_TO_THINK) if may_think else (SOME_ROOM, ROOM_TO_WRITE)
    return next((more for more in limits if more >= 2 * limit), None)


def _has_answered(answer: str, prompt: Mapping[str, Any], chat: bool) -> bool:
    if "labels" in prompt:
        return picked(answer[:_PICKED_WITHIN], prompt["labels"], prompt["options"]) is not None
    return words(answer, prompt["answers"]) or (not chat and statement_of(answer).is_complete)


def _goes_in_circles(reply: str, prompt: str) -> bool:
    """Greedy decoding does not leave a loop, and a model that copies the prompt goes on to its end."""
    ending = reply[-_LOOP:]
    return len(ending) == _LOOP and (reply.count(ending) > 2 or ending in prompt)
