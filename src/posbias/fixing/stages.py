"""Bringing a split to more questions, within the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from posbias.fixing.candidates import NO_CHANGE, Candidate
from posbias.fixing.casebook import Casebook
from posbias.fixing.examiner import Examiner, check_replies
from posbias.fixing.splits import TEST
from posbias.stats.bootstrap import ENOUGH_UNITS


@dataclass(frozen=True)
class Stage:
    examiner: Examiner
    book: Casebook
    split: str
    share: float
    """It may go on until the run has used this share of its budget."""
    is_bare: bool
    settled: int = 0
    """An earlier run has decided on so many of its questions, whose failed requests are not sent again."""
    open_for: Callable[[Candidate], None] | None = None

    def grow(self, candidates: Sequence[Candidate], size: int) -> int:
        """Examine these and no change on the first `size` questions, and give how many of them all now have."""
        examiner, book, split = self.examiner, self.book, self.split
        everyone, size = [NO_CHANGE, *candidates], min(size, len(book.outlines[split]))
        first = min(size, *(examiner.scores.trials(split, one.name) for one in everyone))

        def ask(start: int, stop: int) -> None:
            for one in everyone:
                begin = max(first + start, examiner.scores.trials(split, one.name))
                if cases := book.cases(split, begin, first + stop):
                    settled = len(book.cases(split, begin, self.settled))
                    if self.open_for:
                        self.open_for(one)
                    examiner.examine(cases, [one], is_bare=self.is_bare, settled=settled)
                # In the validation, a candidate whose own prompts fail is only ruled out.
                if split == TEST or one is NO_CHANGE:
                    check_replies(examiner.scores.records(split, one.name))

        loads = [examiner.unanswered(book.cases(split, place, place + 1), everyone) for place in range(first, size)]
        with examiner.asker.reader.meter.up_to(self.share, is_first_look=size <= book.sure[split]):
            return first + examiner.asker.purse.in_steps(loads, ask, least=ENOUGH_UNITS - first)
