"""The most that a fix can ask, before any candidate is known."""

from collections.abc import Container, Sequence
from contextlib import suppress

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Reader
from posbias.errors import NotApplicable
from posbias.fixing.candidates import NO_CHANGE, Candidate, WeightChange
from posbias.fixing.casebook import Casebook
from posbias.fixing.options import FixOptions
from posbias.fixing.practice import Rehearsal
from posbias.fixing.race import most_racing
from posbias.fixing.splits import TEST, TRAIN, VALIDATION
from posbias.schema import Row
from posbias.stats.bootstrap import ENOUGH_UNITS


class Forecast:
    def __init__(self, book: Casebook, options: FixOptions, reader: Reader) -> None:
        self._book = book
        self._candidates: list[Candidate] = [WeightChange(name, None) for name in options.weight_methods]
        self.practice: list[Row] = []
        if options.prompt_methods:
            rehearsal = Rehearsal(reader, book.practice, book.documents)
            for name in options.prompt_methods:
                with suppress(NotApplicable):
                    self._candidates.append(rehearsal.candidate(name))
            self.practice = rehearsal.prompts
        self._cuts = [one for one in self._candidates if one.shortens]

    @property
    def longest(self) -> int:
        tokens = max(row["token_count"] for outlines in self._book.outlines.values() for own in outlines for row in own)
        return max(one.most_tokens(tokens) for one in (NO_CHANGE, *self._candidates))

    def most(self, count: int | None = None, answered: Container[tuple[str, int]] = ()) -> Load:
        """Give that of the practice and of the first `count` questions of the other splits, or of all.

        A question that is `answered` was asked without a change. Which candidates a later run asks it for is open.
        """
        loads = [Load.of(row for row in self.practice if (TRAIN, row["document"]) not in answered)]
        for split in (VALIDATION, TEST):
            for place, prompts in enumerate(self._book.outlines[split][:count]):
                dearest, cuts = (most_racing(place), len(self._cuts)) if split == VALIDATION else (1, 1)
                loads += (self._load(row, dearest, cuts) for row in prompts)
                if (split, self._book.questions[split][place].number) not in answered:
                    loads.append(Load.of(prompts))
        return total(loads)

    def least(self) -> Load:
        return self.most(ENOUGH_UNITS)

    def _load(self, prompt: Row, dearest: int | None, cuts: int) -> Load:
        """Give that of the `dearest` candidates, and of so many of the others that are `cuts`."""
        tokens = prompt["token_count"]
        ranked = sorted(self._candidates, key=lambda one: (-one.most_tokens(tokens), one.shortens))
        asked: Sequence[Candidate] = ranked[:dearest]
        asked = [*asked, *[one for one in self._cuts if one not in asked][:cuts]]
        return total(Load(1, size) for one in asked if (size := one.most_tokens(tokens)))
