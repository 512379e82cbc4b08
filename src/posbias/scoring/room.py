"""Whether a reply that reached its token limit should be asked again, and with how much room."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from posbias.scoring.reasoning import answer_of

AT_LIMIT = ("limit", "cut_off")
SOME_ROOM, ROOM_TO_WRITE, ROOM_TO_THINK = 512, 4096, 32_768
_LOOP = 60  # characters
_MOST_COMPRESSION = 4
"""Prose shrinks to about half under zlib, and a list that drifts on without end to under a quarter."""


def more_room(
    prompt: Mapping[str, Any],
    reply: Mapping[str, Any],
    has_answered: Callable[[str], bool],
    *,
    opened: bool = False,
    goes_on: bool = False,
) -> int | None:
    """Give the next limit for a reply that was cut before it answered. `opened` says that it began in a think block.

    A reply that `goes_on` from where it was cut gets small steps. One that must be paid for anew gets few large ones.
    """
    limit, answer = reply["max_new_tokens"], answer_of(reply["reply"], opened=opened).strip()
    if reply["ended"] not in AT_LIMIT or _goes_in_circles(reply["reply"]):
        return None
    if limit >= SOME_ROOM and _copies(reply["reply"], prompt["prompt"]):
        return None
    # A chat server's template may have opened a think block, which does not show until it is closed.
    may_think = not answer or reply["ended"] == "cut_off"
    if not may_think and (has_answered(answer) or (limit >= SOME_ROOM and _rambles(answer))):
        return None
    most = ROOM_TO_THINK if may_think else ROOM_TO_WRITE
    if goes_on:
        return min(2 ** limit.bit_length(), most) if limit < most else None
    return next((more for more in (SOME_ROOM, ROOM_TO_WRITE, ROOM_TO_THINK) if 2 * limit <= more <= most), None)


def _goes_in_circles(reply: str) -> bool:
    """Greedy decoding does not leave a loop."""
    return reply.count(reply[-_LOOP:]) > 2


def _copies(reply: str, prompt: str) -> bool:
    """A model that copies the prompt goes on to its end."""
    return len(reply) >= _LOOP and reply[-_LOOP:] in prompt


def _rambles(reply: str) -> bool:
    text = re.sub(r"\d+", "0", reply).encode(errors="replace")
    return len(text) > _MOST_COMPRESSION * len(zlib.compress(text))
