"""The stages of a fix: find the candidates, choose one on the validation questions, and prove it on the test questions.

Each stage asks only what the saved rows lack, and each decision follows from the scores. So the same procedure resumes
a run, extends it by more trials, and chooses anew for another scorer.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from posbias.accuracy.asking import asker_for
from posbias.accuracy.grading import Grader
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source
from posbias.corrections import PromptCorrection
from posbias.errors import InputError, NotApplicable
from posbias.fixing import choice
from posbias.fixing.candidates import NO_CHANGE, Candidate, DocumentChange, OptionChange
from posbias.fixing.casebook import Casebook
from posbias.fixing.examiner import Examiner, check_replies
from posbias.fixing.options import FixOptions
from posbias.fixing.practice import RealPractice
from posbias.fixing.rows import Rows
from posbias.fixing.schema import FixSummary
from posbias.fixing.splits import TEST, TRAIN, VALIDATION
from posbias.fixing.summary import Evidence, dry_summary
from posbias.runs.run import Run
from posbias.runs.storage.names import CORRECTIONS

if TYPE_CHECKING:
    from posbias.fixing.weights import Weights


class Procedure:
    def __init__(
        self, run: Run, options: FixOptions, task: Task, source: Source, reader: Reader, grader: Grader
    ) -> None:
        """Make the prompts and check them against the saved run. Nothing is loaded yet."""
        self._run, self._options, self._reader = run, options, reader
        self._book = book = Casebook(run, options, task, source, reader)
        self._rows = Rows(run)
        self._rows.expect(question for split in book.questions.values() for question in split)
        self._weights: Weights | None = None
        if options.weight_methods:
            from posbias.fixing import weights

            self._weights = weights.Weights(run, options, reader, book)
        self._most = book.most_prompts()
        known = [*self._most, *self._weights.prompts] if self._weights else self._most
        asker = asker_for(run, reader, known, is_extended=options.trials > run.recall("trials", 0))
        self._examiner = Examiner(asker, self._rows, grader, options.seed)
        self._evidence = Evidence(self._examiner.scores, task, book.is_ranked, options.max_harm, options.seed)

    def __call__(self) -> FixSummary:
        weights = self._weights
        if not weights:
            plan = self._examiner.asker.announce(self._rows.unanswered(self._most), at_most=True)
            if self._run.is_dry:
                return dry_summary(plan)
        with self._reader.opened():
            if weights:
                weights.announce()
            candidates, refusals = self._find()
            chosen, reasons = self._choose(candidates)
            is_exported = weights is not None and weights.export(self._examiner, chosen)
            self._examine(TEST, [NO_CHANGE] if is_exported or chosen is NO_CHANGE else [NO_CHANGE, chosen])
        if weights and is_exported:
            with weights.checkpoint(chosen) as exported:
                self._examine(TEST, [exported])
        self._rows.close(chosen.column)
        if reason := choice.rejected(self._evidence.comparison(TEST, chosen), self._options.max_harm):
            reasons[chosen.name] = reason
            chosen, is_exported = NO_CHANGE, False
            if weights:
                weights.drop_export()
        self._save([one for one in candidates if isinstance(one, DocumentChange | OptionChange)])
        return self._summary(chosen, candidates, {**refusals, **reasons}, is_exported)

    def _find(self) -> tuple[list[Candidate], dict[str, str]]:
        """Give the candidates, and for each other method why it cannot be used."""
        run, candidates, refusals = self._run, [], {}
        tried: dict[str, Any] = dict(run.recall("tried", {}))
        if self._options.prompt_methods:
            is_settled = run.recall("practice_cases") == len(self._book.cases[TRAIN])
            practice = RealPractice(
                self._examiner, self._book.cases[TRAIN], self._book.documents, is_settled=is_settled
            )
        for name in self._options.methods:
            try:
                if self._weights and name not in self._options.prompt_methods:
                    candidates.append(self._weights.candidate(self._examiner, name, tried))
                else:
                    candidates.append(change := practice.candidate(name))
                    tried[name] = asdict(change.method)
            except NotApplicable as reason:
                refusals[name] = f"it cannot be used, because {reason}"
                tried[name] = str(reason) if name in self._options.prompt_methods else {"refusal": str(reason)}
            run.note(tried=dict(tried))
        run.note(practice_cases=len(self._book.cases[TRAIN]))
        if not candidates and not self._weights:
            listing = " ".join(f"{name} cannot be used, because {tried[name]}." for name in refusals)
            raise InputError(f"There is nothing to try. {listing} Choose another --method.")
        return candidates, refusals

    def _choose(self, candidates: Sequence[Candidate]) -> tuple[Candidate, dict[str, str | None]]:
        """Once a choice stands on some requests, those that failed are not sent again."""
        self._examine(VALIDATION, [NO_CHANGE, *candidates], settled=self._run.recall("validation_cases", 0))
        self._run.note(validation_cases=len(self._book.cases[VALIDATION]))
        reasons = self._evidence.reasons(candidates)
        passed = {one.name: self._evidence.comparison(VALIDATION, one) for one in candidates if not reasons[one.name]}
        name = choice.best(passed)
        self._run.note(chosen=name, exported=False)
        return next(one for one in (NO_CHANGE, *candidates) if one.name == name), reasons

    def _examine(self, split: str, candidates: Sequence[Candidate], settled: int = 0) -> None:
        if self._weights:
            self._weights.harm.measure(self._examiner, split, candidates)
        self._examiner.examine(self._book.cases[split], candidates, is_bare=bool(self._weights), settled=settled)
        # In the validation, a candidate whose own prompts fail is only ruled out.
        for one in candidates if split == TEST else [NO_CHANGE]:
            check_replies(self._examiner.scores.records(split, one.name))

    def _save(self, changes: Sequence[DocumentChange | OptionChange]) -> None:
        run = self._run
        run.save(even_unchanged=True)
        if not run.folder:  # only the first process writes
            return
        for change in changes:
            correction = PromptCorrection(change.name, asdict(change.method), self._reader.name)
            correction.save(run.staging.new(f"{CORRECTIONS}/{change.name}"))

    def _summary(
        self, chosen: Candidate, candidates: Sequence[Candidate], reasons: dict[str, str | None], is_exported: bool
    ) -> FixSummary:
        summary = self._evidence.summary(chosen, candidates, {name: reasons[name] for name in self._options.methods})
        summary["exported"] = is_exported
        summary["by_prompt"] = not self._weights or chosen.name in self._options.prompt_methods
        summary["requests"] = self._rows.count_replies()
        if self._weights:
            for name, seconds in self._weights.seconds.items():
                summary["candidates"][name]["seconds"] = seconds
        return summary
