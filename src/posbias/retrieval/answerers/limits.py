"""The token limit of a server's replies. It rises for all requests once one reply shows that the model needs more."""

from posbias.replies.room import ROOM_TO_THINK, more_room
from posbias.runs.run import Run
from posbias.storage.rows import Row

_MOST_IN_VAIN = 8


class Limits:
    def __init__(self, run: Run, first: int) -> None:
        self._settings, self._first = run.settings, first
        self.grows = not run.settings["max_new_tokens_given"] and bool(run.settings["limit_field"])
        learnt = run.settings.get("reply_room", run.earlier.get("reply_room", 0))
        self._settings["reply_room"] = max(first, learnt) if self.grows else first
        self._ceilings: dict[int | None, int] = {}
        """For each length, the limit above which the server rejects a request."""
        self._in_vain, self._has_finished = 0, False

    def of(self, prompt: Row) -> int:
        room: int = self._settings["reply_room"]
        return min(room, self._ceilings.get(prompt["length"], room))

    def rise_for(self, prompt: Row, reply: Row) -> bool:
        """Whether `reply` was cut before its answer, and its prompt now gets more room."""
        self._has_finished |= reply["ended"] == "stop"
        self._in_vain += reply["ended"] == "cut_off" and reply["max_new_tokens"] >= ROOM_TO_THINK
        if self._in_vain >= _MOST_IN_VAIN and not self._has_finished:  # a model that never stops would cost a fortune
            self.grows, self._settings["reply_room"] = False, self._first
        if not self.grows or not (more := more_room(prompt, reply, chat=self._settings["chat_template"])):
            return False
        self._settings["reply_room"] = max(self._settings["reply_room"], more)
        return bool(self.of(prompt) > reply["max_new_tokens"])

    def fall_for(self, prompt: Row, rejected: int) -> bool:
        """Whether the `rejected` limit was one that had risen, and the prompt now gets a lower one."""
        if rejected <= self._first:
            return False
        self._ceilings[prompt["length"]] = min(self.of(prompt), max(rejected // 2, self._first))
        return True
