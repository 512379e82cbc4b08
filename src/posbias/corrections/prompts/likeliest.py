"""The letter with the highest probability is taken, in place of the reply."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from posbias.corrections.prompts.base import OptionMethod, Practice
from posbias.corrections.prompts.voting import Ballot


class Likeliest(OptionMethod):
    @classmethod
    def find(cls, practice: Practice) -> Self:
        practice.letter_logs()  # which shows that the model gives them
        return cls(practice.labels, practice.by_text)

    def choose(self, options: Sequence[Any], ask: Callable[[list[Any]], Ballot]) -> int | None:
        logs = ask(list(options))
        return None if logs is None else int(np.argmax(logs))


METHOD = Likeliest
