"""The task `qa` on a log without answers. A reply is set against the model's own from the relevant passage alone."""

from collections.abc import Sequence
from dataclasses import replace

from posbias.accuracy.schema import TaskFigures
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Source
from posbias.corpus.files import Warn
from posbias.corpus.questions import BOILERPLATE
from posbias.schema import Row
from posbias.scoring.agreement import agrees
from posbias.scoring.copies import without_copies
from posbias.scoring.reasoning import answer_of
from posbias.scoring.statement import statement_of


class Agreement(Task):
    rules = ("agreement",)
    measure = "agreement"

    def source(self, options: TaskOptions, warn: Warn, tell: Warn, *, has_own_scorer: bool) -> Source:
        return replace(
            super().source(options, warn, tell, has_own_scorer=True), has_free_answers=True, has_references=True
        )

    def _accepts(self, rule: str, answer: str, row: Row) -> bool:
        return agrees(without_copies(answer, row), row["answers"][0], row["question"], row.get(BOILERPLATE, ()))

    def has_answered(self, answer: str, prompt: Row, *, is_chat: bool) -> bool:
        """A reply gets as much room as its reference took, and no more."""
        return len(answer) >= len(prompt["answers"][0]) or statement_of(answer).is_complete

    def is_roughly_right(self, row: Row) -> bool:
        return self._accepts("agreement", answer_of(row["reply"]), row)

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        return {"measure": "agreement"}
