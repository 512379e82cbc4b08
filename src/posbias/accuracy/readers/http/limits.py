"""The token limit of a server's replies. It rises for all requests once one reply shows that the model needs more."""

from functools import partial

from posbias.accuracy.tasks.base import Task
from posbias.runs.logbook import Logbook
from posbias.schema import Row
from posbias.scoring.room import ROOM_TO_THINK, more_room

_MOST_IN_VAIN = 8


class Limits:
    def __init__(self, logbook: Logbook, task: Task, first: int, grows: bool, is_chat: bool) -> None:
        self._logbook, self._first, self.grows = logbook, first, grows
        self._has_answered = partial(task.has_answered, is_chat=is_chat)
        self._ceilings: dict[int | None, int] = {}
        """For each length, the server rejects a request above this limit."""
        self._in_vain, self._has_finished = 0, False
        self._set_room(max(first, logbook.recall("reply_room", 0)) if grows else first)

    def _set_room(self, room: int) -> None:
        self._room = room
        self._logbook.note(reply_room=room)

    def of(self, prompt: Row) -> int:
        return min(self._room, self._ceilings.get(prompt["length"], self._room))

    def rise_for(self, prompt: Row, reply: Row) -> bool:
        """Whether `reply` was cut before its answer, and its prompt now gets more room."""
        self._has_finished |= reply["ended"] == "stop"
        self._in_vain += reply["ended"] == "cut_off" and reply["max_new_tokens"] >= ROOM_TO_THINK
        if self._in_vain >= _MOST_IN_VAIN and not self._has_finished:  # a model that never stops would cost a fortune
            self.grows = False
            self._set_room(self._first)
        if not self.grows or not (more := more_room(prompt, reply, partial(self._has_answered, prompt=prompt))):
            return False
        self._set_room(max(self._room, more))
        return bool(self.of(prompt) > reply["max_new_tokens"])

    def fall_for(self, prompt: Row, rejected: int) -> bool:
        """Whether the `rejected` limit was one that had risen, and the prompt now gets a lower one."""
        if rejected <= self._first:
            return False
        self._ceilings[prompt["length"]] = min(self.of(prompt), max(rejected // 2, self._first))
        return True
