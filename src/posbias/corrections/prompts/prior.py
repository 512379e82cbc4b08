"""The likeliest letter is taken, after each letter's own appeal is subtracted (Zheng et al., arXiv 2309.03882)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posbias.corrections.prompts.base import OptionMethod, Practice
from posbias.corrections.prompts.voting import Ballot, letter_prior


@dataclass(frozen=True)
class Prior(OptionMethod):
    prior: list[float]

    @classmethod
    def find(cls, practice: Practice) -> Self:
        return cls(practice.labels, practice.by_text, letter_prior(practice.letter_logs()).tolist())

    def choose(self, options: Sequence[Any], ask: Callable[[list[Any]], Ballot]) -> int | None:
        logs = ask(list(options))
        return None if logs is None else int(np.argmax(np.subtract(logs, self.prior)))


METHOD = Prior
