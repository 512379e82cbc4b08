"""Ranking the candidates on the validation questions, in rounds that double while fewer and fewer stay in.

This tests nothing. It only finds those that are worth a proof.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from posbias.fixing import choice
from posbias.fixing.candidates import NO_CHANGE, Candidate
from posbias.fixing.choice import Comparison

_ROUNDS = {24: None, 48: None, 96: 4, 192: 3, 384: 2}
"""For the questions that a round ends at, this has the most candidates that take part in it."""
MOST_VALIDATION = max(_ROUNDS)


def most_racing(place: int) -> int | None:
    """Give the most candidates of one race that are asked the question at this place, or None for all."""
    return next(count for size, count in _ROUNDS.items() if place < size)


@dataclass(frozen=True)
class Race:
    grow: Callable[[Sequence[Candidate], int], int]
    """This brings the candidates to a number of questions, and gives how far it got."""
    comparison: Callable[[Candidate, Candidate], Comparison]
    """This sets the second against the first, on the questions that both have."""
    is_out: Callable[[Candidate], bool]

    def finalists(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Give the best, and then the best of the others that are clearly cheaper and not seen to be worse."""
        if not (best := self._winner(candidates, self.is_out)):
            return []

        def is_no_saving(one: Candidate) -> bool:
            if self.is_out(one):
                return True
            against_none = self.comparison(NO_CHANGE, one)
            return not against_none.is_cheaper or against_none.change[2] < 0

        cheaper = self._winner([one for one in candidates if one is not best and not is_no_saving(one)], is_no_saving)
        return [best, cheaper] if cheaper else [best]

    def _winner(self, candidates: Sequence[Candidate], is_out: Callable[[Candidate], bool]) -> Candidate | None:
        field = list(candidates)
        for size, most in _ROUNDS.items():
            field = field[:most]
            is_last = self.grow(field, size) < size
            field = sorted((one for one in field if not is_out(one)), key=self._standing, reverse=True)
            field = [one for one in field if one is field[0] or self._may_beat(one, field[0])]
            has_hope = any(one.shortens or self._may_beat(one, NO_CHANGE) for one in field)
            if is_last or len(field) < 2 or not has_hope:
                break
        return field[0] if field else None

    def _standing(self, candidate: Candidate) -> tuple[bool, float, float, float]:
        """Among equals, one that decides more questions is better, and then a cheaper one."""
        against_none = self.comparison(NO_CHANGE, candidate)
        order = against_none.steadiness
        decides_enough, decided = (order.decides_enough, order.decided.mean()) if order else (True, 1.0)
        return decides_enough, round(against_none.merit[0], 9), round(decided, 9), -against_none.cost

    def _may_beat(self, one: Candidate, other: Candidate) -> bool:
        return bool(self.comparison(other, one).merit[2] >= choice.GAIN_WORTH_HAVING)
