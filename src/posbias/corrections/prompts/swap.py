"""Two options are shown in both orders, and a disagreement is a tie (Zheng et al., arXiv 2306.05685)."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from posbias.corrections.prompts.base import OptionMethod, Practice
from posbias.corrections.prompts.voting import Ballot
from posbias.errors import NotApplicable


class Swap(OptionMethod):
    needs_probabilities = False
    only_withholds = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        if len(practice.labels) != 2:
            raise NotApplicable("there are more than two options")
        return cls(practice.labels, practice.by_text)

    @property
    def requests(self) -> int:
        return 2

    def choose(self, options: Sequence[Any], ask: Callable[[list[Any]], Ballot]) -> int | None:
        ballots = ask(list(options)), ask(list(reversed(options)))
        first, second = (int(np.argmax(one)) if isinstance(one, np.ndarray) else one for one in ballots)
        return first if {first, second} == {0, 1} else None


METHOD = Swap
