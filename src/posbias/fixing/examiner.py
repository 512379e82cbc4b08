"""Asking and scoring the cases of a split, for any candidates."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from posbias.accuracy import replies
from posbias.accuracy.asking import Asker
from posbias.accuracy.budget import Load
from posbias.accuracy.columns import PLAIN, Column
from posbias.accuracy.grading import Grader
from posbias.accuracy.picks import agrees_with_vote
from posbias.accuracy.scores import LOST, Cell, Scores
from posbias.errors import PosbiasError
from posbias.fixing.candidates import NO_CHANGE, Candidate, DocumentChange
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
    _asked: set[tuple[Column, int]] = field(default_factory=set)
    _prompts: dict[tuple[str, int, Cell, str], Row] = field(default_factory=dict)

    def examine(
        self, cases: Sequence[Case], candidates: Sequence[Candidate], *, is_bare: bool, settled: int = 0
    ) -> None:
        """Add each candidate's scores. The failed requests of the first `settled` cases are not sent again.

        Without a label, a pick scores if it agrees with the vote of the unchanged model, which must come first.

        Each is asked by itself, so that a server which cuts one's longer prompts does not spoil the others' replies.
        """
        for one in candidates:
            pairs = zip(cases, self._attention(cases, one), strict=True)
            indices = self.rows.place([self._prompt(one, case, paid) for case, paid in pairs])
            with one.applied(self.asker.reader.model):
                self.ask(indices, one.column, is_bare=is_bare, settled=indices[:settled], name=one.name)
            scored = {row["index"]: row for row in self.score(indices, cases, one.column)}
            by_question = defaultdict(list)
            for row in scored.values():
                by_question[row["document"]].append(row)
            for case, index in zip(cases, indices, strict=True):
                question, row = case.question, scored[index]
                judged = one.judged(case, row, by_question[question.number])
                if not row["answers"] and row["outcome"] not in LOST:
                    voters = [self.asker.run.rows[other["index"]] for other in by_question[question.number]]
                    judged["score"] = float(agrees_with_vote({**row, **judged}, voters))
                self.rows.judge(index, one.name, judged)
                self.scores.add(question.split, one.name, question.number, case.cell, {**row, **judged})

    def with_fixed_limit(self, least: int = 0) -> "Examiner":
        """Give one that adds to the same scores, and gives no reply more room than the limit, or than `least`."""
        decoding = replace(self.asker.decoding, limit=max(self.asker.decoding.limit, least), is_fixed=True)
        return replace(self, asker=replace(self.asker, decoding=decoding))

    def unanswered(self, cases: Sequence[Case], candidates: Sequence[Candidate]) -> Load:
        """Give what it would take to examine them."""
        prompts = [(one.column, self._prompt(one, case, None)) for one in candidates for case in cases]
        return Load.of(self.rows.unanswered(prompts))

    def _prompt(self, candidate: Candidate, case: Case, attention: Sequence[float] | None) -> Row:
        if attention is not None:
            return candidate.prompt(case, self.asker.reader, attention)
        if (key := (case.question.split, case.question.number, case.cell, candidate.name)) not in self._prompts:
            self._prompts[key] = candidate.prompt(case, self.asker.reader, None)
        return self._prompts[key]

    def ask(
        self,
        indices: Sequence[int],
        column: Column = PLAIN,
        *,
        is_bare: bool,
        settled: Collection[int] = (),
        name: str = "",
    ) -> None:
        asker, rows = self.asker, self.rows.at(indices)
        is_changed = name not in ("", NO_CHANGE.name)
        asker = replace(asker, decoding=replace(asker.decoding, is_bare=is_bare, may_be_rejected=is_changed))
        new = {index for index in indices if (column, index) not in self._asked}
        self._asked.update((column, index) for index in new)
        if not asker.reader.meter.is_frozen:
            asker.forget(new.intersection(settled), column, failures=False)
            asker.forget(new.difference(settled), column, failures=True)
        label = ", ".join(filter(None, [name, rows[indices[0]]["part"]]))
        asker.ask(self.rows.at(indices), column, label=f"Asking ({label})")

    def score(self, indices: Sequence[int], cases: Sequence[Case], column: Column = PLAIN) -> list[Row]:
        """The user's scorer is for the user's task. A built-in one is scored by its own first rule."""
        task, sources = cases[0].question.task, {case.question.number: case.question.trial.row for case in cases}
        grader = replace(self.grader, sources=sources) if task is self.grader.task else Grader(task, task.rules[0])
        return self.asker.score(dict.fromkeys(indices), grader, column)

    def _attention(self, cases: Sequence[Case], candidate: Candidate) -> list[Any]:
        """Give what the model pays each case's documents, if the candidate ranks by that."""
        if not (isinstance(candidate, DocumentChange) and candidate.method.reads_attention):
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
