"""The question is asked in each rotation of its options, and the replies vote."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from posbias.corrections.prompts.base import OptionMethod, Practice
from posbias.corrections.prompts.voting import Ballot, leaders, vote


class Vote(OptionMethod):
    needs_probabilities = False

    @classmethod
    def find(cls, practice: Practice) -> Self:
        return cls(practice.labels, practice.by_text)

    @property
    def requests(self) -> int:
        return len(self.labels)

    def is_by_lot(self, ballots: Sequence[Ballot]) -> bool:
        return len(leaders(ballots)) > 1

    def choose(self, options: Sequence[Any], ask: Callable[[list[Any]], Ballot]) -> int | None:
        ballots = [ask([*options[turn:], *options[:turn]]) for turn in range(len(options))]
        return vote(list(map(str, options)), ballots)


METHOD = Vote
