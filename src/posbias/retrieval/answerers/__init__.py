"""Whatever answers the prompts: a local model, a server or a function, one a file."""

from collections.abc import Sequence
from typing import Protocol

from posbias.retrieval.counting import Ruler
from posbias.storage.rows import Row

REPLY_FIELDS = (
    *("reply", "ended", "error", "status", "log_probability", "label_log_probabilities"),
    *("server_tokens", "server_reply_tokens", "fewest_tokens", "prompt_cut", "max_new_tokens"),
)


def after_system(system: str | None, text: str) -> str:
    """The one text for a model that takes no messages."""
    return f"{system}\n\n{text}" if system else text


class Answerer(Protocol):
    """Made for one run, in whose settings it records what its replies depend on. It never scores."""

    ruler: Ruler
    margin: int
    """How many tokens a reply should be allowed beyond those of its answer."""

    def prepared(self, prompt: Row) -> Row:
        """The prompt with whatever else is needed to ask it."""

    def room(self, prompts: Sequence[Row]) -> int | None:
        """The most tokens that can follow the longest prompt, if that is known."""

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        """Give each row of the run that lacks one a `reply`, and how that `ended`.

        It ends by itself (`stop`), at a token limit (`limit`, or `cut_off` for a chat server, whose model should have
        stopped), or is `empty`, `refused`, `filtered`, or `failed` with an `error`. Where a prompt has `labels`, the
        row also gets their `label_log_probabilities`, if those can be had.
        """

    def recheck(self, saved: Sequence[Row], *, is_gate: bool = False) -> None:
        """Refuse the `saved` replies unless they would be the same now. Their prompts have been `prepared`."""
