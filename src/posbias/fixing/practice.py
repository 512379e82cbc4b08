"""Finding the options of the corrections of a prompt, from the training questions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from statistics import median_low

import numpy as np

from posbias.accuracy.readers.base import Reader
from posbias.accuracy.retrieve.summary import summarise
from posbias.accuracy.tasks.base import Task
from posbias.corrections.prompts.base import DocumentMethod, OptionMethod
from posbias.corrections.prompts.correction import METHODS
from posbias.corrections.prompts.ordering import Curve, retrieval_curve
from posbias.errors import NotApplicable
from posbias.fixing.candidates import DocumentChange, OptionChange
from posbias.fixing.cases import Case
from posbias.fixing.examiner import Examiner, check_replies
from posbias.schema import Row
from posbias.stats.distances import Floats

_NO_PROBABILITIES = "the replies do not come with the letters' log-probabilities"


class Rehearsal:
    """This is a `Practice` that asks nothing. It makes its findings up, and notes the prompts that those would take."""

    def __init__(self, reader: Reader, cases: Sequence[Case], documents: int) -> None:
        self._reader, self._cases, self.documents = reader, cases, documents
        task, trial = cases[0].question.task, cases[0].question.trial
        self.is_ranked, self.builds_prompt = task.is_ranked, reader.builds_prompt
        self.labels, self.by_text = task.slot_labels(trial), task.by_text
        self.prompts: list[Row] = []

    def candidate(self, name: str) -> DocumentChange | OptionChange:
        """Raise `NotApplicable` if the method does not apply."""
        method = METHODS[name].find(self)
        if isinstance(method, DocumentMethod):
            return DocumentChange(name, method)
        assert isinstance(method, OptionMethod)
        parser = self._cases[0].question.task.parser
        return OptionChange(name, replace(method, parser=parser.text if parser else None))

    def curve(self) -> Curve | None:
        self.prompts = self._sweep
        return Curve(np.array([0.0, 1.0]), np.array([1.0, 0.0]))

    def letter_logs(self) -> Floats:
        if not self._reader.has_limit:
            raise NotApplicable(_NO_PROBABILITIES)
        self.prompts = [case.prompt for case in self._cases]
        return np.zeros((1, len(self.labels), len(self.labels)))

    def check_attention(self) -> None:
        if not self._reader.has_weights:
            raise NotApplicable("it needs a local model")

    @cached_property
    def _sweep(self) -> list[Row]:
        """These are the questions at every slot, with as many documents as their cases have."""
        sized = []
        for case in self._cases:
            context = case.question.context(self._reader.ruler)
            if others := context.take(max(len(case.documents) - len(context.trial.relevant), 0)):
                sized.append((case, context, others))
        if not sized:
            return []
        positions = min(self._cases[0].question.task.positions, median_low(others for *_, others in sized) + 1)
        prompts = []
        for case, context, others in (one for one in sized if one[2] + 1 >= positions):
            question, task = case.question, replace(case.question.task, positions=positions)
            is_shared = question.trial.seat and positions == question.task.positions
            number, ruler = question.number, self._reader.ruler
            for row in (
                task.prompts(number, question.trial, ruler) if is_shared else task.sweep(number, context, others)
            ):
                prompts.append(self._reader.prepared({**row, "part": question.split, "length": case.prompt["length"]}))
        return prompts


class RealPractice(Rehearsal):
    def __init__(self, examiner: Examiner, cases: Sequence[Case], documents: int, *, is_settled: bool) -> None:
        """If it `is_settled`, an earlier run has decided on these replies, and failed requests are not sent again."""
        super().__init__(examiner.asker.reader, cases, documents)
        self._examiner, self._is_settled = examiner, is_settled

    @cached_property
    def _scored(self) -> list[Row]:
        indices = self._examiner.rows.place(self.prompts)
        self._examiner.ask(indices, is_bare=False, settled=indices if self._is_settled else ())
        rows = self._examiner.score(indices, self._cases)
        check_replies(rows)
        return rows

    def curve(self) -> Curve | None:
        super().curve()
        own = self._cases[0].question.task
        plain = Task(own.trials, own.wording)  # the sweep has only slots, whatever else the task varies
        return retrieval_curve(summarise(self._scored, plain, self._examiner.seed)) if self.prompts else None

    def letter_logs(self) -> Floats:
        super().letter_logs()
        by_question = groupby(self._scored, key=lambda row: row["document"])
        questions = [[row.get("label_log_probabilities") for row in rows] for _, rows in by_question]
        if 2 * len(whole := [logs for logs in questions if all(logs)]) <= len(questions):
            raise NotApplicable(_NO_PROBABILITIES)
        return np.array(whole)

    def check_attention(self) -> None:
        with self._reader.attention() as paid:
            paid(self._cases[0].question.trial.question, self._cases[0].documents)
