"""A candidate is no change, a change of the prompt, or a change of the weights."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posbias.accuracy.columns import PLAIN, Column
from posbias.accuracy.picks import verdict_in
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.scores import score_of
from posbias.corrections.prompts.base import DocumentMethod, OptionMethod
from posbias.corrections.prompts.voting import Ballot
from posbias.fixing.cases import Case
from posbias.schema import Row

if TYPE_CHECKING:
    from posbias.corrections.weights.correction import Correction

_MERGES = 16


@dataclass(frozen=True)
class Candidate:
    """By itself, this changes nothing."""

    name: str

    @property
    def column(self) -> Column:
        """Its replies go here. Candidates that leave the model alone share one, and so share their equal prompts."""
        return PLAIN

    @property
    def requests(self) -> int:
        """One question takes so many."""
        return 1

    @property
    def shortens(self) -> bool:
        """Whether it leaves documents out, and so can be cheaper than no change."""
        return False

    @property
    def only_withholds(self) -> bool:
        """Whether it gives either the unchanged model's verdict or a tie."""
        return False

    def applied(self, model: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def prompt(self, case: Case, reader: Reader, attention: Sequence[float] | None) -> Row:
        return case.prompt

    def most_tokens(self, tokens: int) -> int:
        """Give the most tokens that it adds to what is asked, for a case of so many."""
        return tokens if self.column != PLAIN or self is NO_CHANGE else 0

    def judged(self, case: Case, row: Row, others: Sequence[Row]) -> Row:
        """Give its `score` and any `pick` and `tie`, from its scored `row` and the `others` of that question."""
        return {"score": score_of(row), **{name: row[name] for name in ("pick", "tie") if name in row}}


NO_CHANGE = Candidate("none")


@dataclass(frozen=True)
class WeightChange(Candidate):
    correction: "Correction | None"
    """It is None for a checkpoint that has the change in its weights."""

    @property
    def column(self) -> Column:
        return Column(self.name)

    def applied(self, model: Any) -> AbstractContextManager[object]:
        return self.correction(model) if self.correction else nullcontext()


@dataclass(frozen=True)
class DocumentChange(Candidate):
    method: DocumentMethod

    @property
    def requests(self) -> int:
        return self.method.requests

    @property
    def shortens(self) -> bool:
        return self.method.shortens

    def prompt(self, case: Case, reader: Reader, attention: Sequence[float] | None) -> Row:
        question, scores = case.question, attention if self.method.reads_attention else None
        if self.method.reads_question:
            scores = self.method.matches(question.trial.question, case.documents)
        ranks = self.method.ranked(len(case.documents), scores)
        context = question.task.wording.context([case.documents[rank] for rank in ranks])
        return case.changed(ranks, self.method.opening(question.trial.question, context), reader)

    def most_tokens(self, tokens: int) -> int:
        """A lead is no longer than the prompt, and another order changes only how a few tokens merge."""
        return (2 * tokens if self.method.opening("?", "") else tokens) + _MERGES


@dataclass(frozen=True)
class OptionChange(Candidate):
    """Every rotation of a question is asked anyway, so this needs no prompts of its own."""

    method: OptionMethod

    @property
    def requests(self) -> int:
        return self.method.requests

    @property
    def only_withholds(self) -> bool:
        return self.method.only_withholds

    def judged(self, case: Case, row: Row, others: Sequence[Row]) -> Row:
        options, ballots = case.question.trial.ranking, list[Ballot]()
        by_order = {tuple(options[index] for index in other["order"]): other for other in others}

        def ask(shown: list[str]) -> Ballot:
            asked = by_order[tuple(shown)]
            if (logs := asked.get("label_log_probabilities")) and not self.only_withholds:
                ballots.append(np.array(logs))
            else:
                ballots.append(None if self.method.needs_probabilities else asked["pick"])
            return ballots[-1]

        pick = self.method.choose(case.documents, ask)
        heard = [row] if self.requests == 1 else others
        is_withheld = pick is None and all(verdict_in(one) is not None for one in heard)
        is_tie = (is_withheld and (self.requests > 1 or row["tie"])) or self.method.is_by_lot(ballots)
        return {"score": None if score_of(row) is None else float(pick == row["slot"]), "pick": pick, "tie": is_tie}
