"""Asking and scoring the cases of a split, for any candidates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from posbias.accuracy import replies
from posbias.accuracy.asking import Asker
from posbias.accuracy.columns import PLAIN, Column
from posbias.accuracy.grading import Grader
from posbias.accuracy.scores import Scores
from posbias.errors import PosbiasError
from posbias.fixing.candidates import Candidate, DocumentChange
from posbias.fixing.cases import Case
from posbias.fixing.choice import has_too_many_lost
from posbias.fixing.rows import Rows
from posbias.runs.storage.rows import Measured
from posbias.schema import Row


@dataclass
class Examiner:
    asker: Asker
    rows: Rows
    grader: Grader
    seed: int
    scores: Scores = field(default_factory=Scores)
    _is_rechecked: bool = False

    def examine(
        self, cases: Sequence[Case], candidates: Sequence[Candidate], *, is_bare: bool, settled: int = 0
    ) -> None:
        """Add each candidate's scores. The failed requests of the first `settled` cases are not sent again."""
        reader, attention = self.asker.reader, self._attention(cases, candidates)
        for column in dict.fromkeys(candidate.column for candidate in candidates):
            group = [candidate for candidate in candidates if candidate.column == column]
            pairs = [(case, paid, one) for case, paid in zip(cases, attention, strict=True) for one in group]
            indices = self.rows.place([one.prompt(case, reader, paid) for case, paid, one in pairs])
            with group[0].applied(reader.model):
                self.ask(indices, column, is_bare=is_bare, settled=indices[: settled * len(group)])
            scored = {row["index"]: row for row in self.score(indices, cases, column)}
            by_question = defaultdict(list)
            for row in scored.values():
                by_question[row["document"]].append(row)
            for (case, _, one), index in zip(pairs, indices, strict=True):
                question, row = case.question, scored[index]
                judged = one.judged(case, row, by_question[question.number])
                self.rows.judge(index, one.name, judged)
                self.scores.add(question.split, one.name, question.number, case.cell, {**row, **judged})

    def ask(
        self, indices: Sequence[int], column: Column = PLAIN, *, is_bare: bool, settled: Sequence[int] = ()
    ) -> None:
        asker, rows = self.asker, self.rows.at(indices)
        if not self._is_rechecked and any("reply" in row for row in rows.values()):
            asker.reader.recheck(list(rows.values()), self.seed)
            self._is_rechecked = True
        asker = replace(asker, decoding=replace(asker.decoding, is_bare=is_bare))
        asker.forget(settled, column, failures=False)
        asker.forget(rows.keys() - set(settled), column, failures=True)
        label = ", ".join(filter(None, [column.name, rows[indices[0]]["part"]]))
        asker.ask(self.rows.at(indices), column, label=f"Asking ({label})")

    def score(self, indices: Sequence[int], cases: Sequence[Case], column: Column = PLAIN) -> list[Row]:
        """The user's scorer is for the user's task. A built-in one is scored by its own first rule."""
        task, sources = cases[0].question.task, {case.question.number: case.question.trial.row for case in cases}
        grader = replace(self.grader, sources=sources) if task is self.grader.task else Grader(task, task.rules[0])
        return self.asker.score(dict.fromkeys(indices), grader, column)

    def _attention(self, cases: Sequence[Case], candidates: Sequence[Candidate]) -> list[Any]:
        """Give what the model pays each case's documents, if a candidate ranks by that."""
        if not any(isinstance(one, DocumentChange) and one.method.reads_attention for one in candidates):
            return [None] * len(cases)
        run, indices = self.asker.run, self.rows.place([case.prompt for case in cases])
        documents = {index: case.documents for index, case in zip(indices, cases, strict=True)}
        with self.asker.reader.attention() as paid:

            def measured(batch: Sequence[Row]) -> Measured:
                return Measured([{"attention": paid(row["question"], documents[row["index"]])} for row in batch])

            run.measure(self.rows.at(indices), measured, gives="attention", batch_size=1, label="Ranking")
        return [run.rows[index]["attention"] for index in indices]


def check_replies(rows: Sequence[Row]) -> None:
    """Stop before a decision is taken on replies that say nothing about position."""
    if has_too_many_lost(rows) or any(row["outcome"] == "prompt_cut" for row in rows):
        raise PosbiasError(f"Too many replies are missing to go on. {' '.join(replies.warnings(rows, []))}")
