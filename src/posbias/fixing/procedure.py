"""The steps of a fix: find the candidates, rank them on the validation questions, and prove the best on the test ones.

Each step asks only what the saved rows lack, and each decision follows from the scores. So the same procedure resumes
a run, extends it by more trials, and chooses anew for another scorer.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from posbias.accuracy.asking import asker_for
from posbias.accuracy.budget import Load, total
from posbias.accuracy.grading import Grader
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source
from posbias.corrections import PromptCorrection
from posbias.errors import InputError, NotApplicable
from posbias.fixing import choice
from posbias.fixing.candidates import NO_CHANGE, Candidate, DocumentChange, OptionChange, WeightChange
from posbias.fixing.casebook import Casebook
from posbias.fixing.examiner import Examiner
from posbias.fixing.options import FixOptions
from posbias.fixing.plan import Forecast
from posbias.fixing.practice import RealPractice
from posbias.fixing.race import Race
from posbias.fixing.rows import Rows
from posbias.fixing.schema import FixSummary
from posbias.fixing.splits import TEST, TRAIN, VALIDATION
from posbias.fixing.stages import Stage
from posbias.fixing.summary import Evidence, dry_summary
from posbias.registry import METHODS
from posbias.runs.run import Run
from posbias.runs.storage.names import CORRECTIONS
from posbias.schema import Plan
from posbias.stats.looks import FIRST_LOOK, Look, last_look
from posbias.stats.sampling import SIGNIFICANCE

if TYPE_CHECKING:
    from posbias.fixing.weights import Weights

_VALIDATION_SHARE, _FIRST_PROOF_SHARE = 0.55, 0.9
"""These steps end once the run has used so much of its budget, which leaves some for those after them."""
_OUTRANKED = "another candidate ranked higher on the validation trials"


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
        self._forecast = forecast = Forecast(book, options, reader)
        sure = [row for split, own in book.outlines.items() for prompts in own[: book.sure[split]] for row in prompts]
        known = [*sure, *forecast.practice, *(self._weights.prompts if self._weights else ())]
        asker = asker_for(run, reader, known, is_extended=book.sure[TEST] > run.recall("trials", 0))
        book.keep_those_that(asker.fits)
        self._examiner = Examiner(asker.reaching(forecast.longest), self._rows, grader, options.seed)
        self._evidence = Evidence(self._examiner.scores, task, book.is_ranked, options.max_harm, options.seed)

    def __call__(self) -> FixSummary:
        weights, run = self._weights, self._run
        plan = self._announce()
        if run.is_dry:
            with closing(weights) if weights else nullcontext():
                return dry_summary(plan, weights.plan() if weights else None)
        self._book.calibrate()
        first = (case.prompt for case in self._book.cases(VALIDATION, 0, self._book.sure[VALIDATION]))
        self._examiner.asker.recheck(self._rows.saved([*self._forecast.practice, *first]), self._options.seed)
        chosen, looks = NO_CHANGE, dict[str, Look]()
        with closing(weights) if weights else self._reader.opened():
            if weights:
                weights.begin()
            candidates, refusals = self._find()
            finalists = self._rank(candidates)
            reasons: dict[str, str | None] = {
                one.name: self._evidence.ruled_out(one) or _OUTRANKED for one in candidates
            }
            for place, one in enumerate(finalists):
                looks[one.name] = look = self._prove(one, _FIRST_PROOF_SHARE if finalists[place + 1 :] else 1)
                if not (reason := self._evidence.rejected(one, look)):
                    chosen = one
                    break
                reasons[one.name] = reason
            looks = looks or {NO_CHANGE.name: self._prove(NO_CHANGE, 1)}
        self._rows.close(chosen.column)
        self._save([one for one in candidates if isinstance(one, DocumentChange | OptionChange)])
        summary = self._evidence.summary(chosen, candidates, looks)
        summary = self._completed(summary, {**refusals, **reasons, chosen.name: None})
        if weights:
            weights.deliver(summary)
        return summary

    def _announce(self) -> Plan:
        asker, weights = self._examiner.asker, self._weights
        further = weights.load(asker.decoding.limit) if weights else Load()
        asker.purse.require(total([self._forecast.least(), further]))
        answered = self._rows.answered()
        left, first = (self._forecast.most(count, answered) for count in (None, FIRST_LOOK))
        return asker.purse.announce(total([left, further]), total([first, further]), at_most=True)

    def _find(self) -> tuple[list[Candidate], dict[str, str]]:
        """Give the candidates, and for each other method why it cannot be used."""
        run, candidates, refusals = self._run, [], {}
        tried: dict[str, Any] = dict(run.recall("tried", {}))
        if self._options.prompt_methods:
            is_settled = run.recall("practice_cases") == len(self._book.practice)
            practice = RealPractice(self._examiner, self._book.practice, self._book.documents, is_settled=is_settled)
        for name in self._options.methods:
            try:
                if self._weights and name not in self._options.prompt_methods:
                    candidates.append(self._weights.candidate(self._examiner, name, tried))
                else:
                    self._check_room(change := practice.candidate(name))
                    candidates.append(change)
                    tried[name] = asdict(change.method)
            except NotApplicable as reason:
                refusals[name] = f"it cannot be used, because {reason}"
                tried[name] = str(reason) if name in self._options.prompt_methods else {"refusal": str(reason)}
            run.note(tried=dict(tried))
        run.note(practice_cases=len(self._book.practice))
        if not candidates and not self._weights:
            listing = " ".join(f"{name} cannot be used, because {tried[name]}." for name in refusals)
            raise InputError(f"There is nothing to try. {listing} Choose another --method.")
        return candidates, refusals

    def _check_room(self, candidate: Candidate) -> None:
        fits, book = self._examiner.asker.fits, self._book
        for split, outlines in book.outlines.items():
            for place, prompts in enumerate(outlines):
                if all(fits({**row, "token_count": candidate.most_tokens(row["token_count"])}) for row in prompts):
                    continue
                if not all(
                    fits(candidate.prompt(case, self._reader, None)) for case in book.cases(split, place, place + 1)
                ):
                    raise NotApplicable("its prompts do not fit the model's context")

    def _rank(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Once a choice stands on some requests, those that failed are not sent again."""
        if not self._options.has_validation:
            return list(candidates)
        examiner, evidence, settled = self._examiner, self._evidence, self._run.recall("validation_trials", 0)
        if self._weights:
            self._weights.harm.measure(examiner, VALIDATION, [NO_CHANGE, *candidates])
        if self._weights and not self._options.is_own_task:  # a built-in look-up is lost by a reply that rambles first
            examiner = examiner.with_fixed_limit()
        stage = Stage(examiner, self._book, VALIDATION, _VALIDATION_SHARE, bool(self._weights), settled)
        race = Race(stage.grow, partial(evidence.comparison, VALIDATION), lambda one: bool(evidence.ruled_out(one)))
        finalists = race.finalists(candidates)
        self._run.note(validation_trials=examiner.scores.trials(VALIDATION, NO_CHANGE.name))
        return finalists

    def _prove(self, candidate: Candidate, share: float) -> Look:
        """A change of the weights is proved on its export, so that the proof is of what the user gets."""
        examiner, book, weights = self._examiner, self._book, self._weights
        if weights:
            weights.open_for(NO_CHANGE)
            weights.harm.measure(examiner, TEST, [NO_CHANGE])
        if weights and isinstance(candidate, WeightChange):
            candidate = weights.export(examiner, candidate)
            weights.open_for(candidate)
            weights.harm.measure(examiner, TEST, [candidate])
        stage = Stage(examiner, book, TEST, share, bool(weights), open_for=weights.open_for if weights else None)
        is_harmful = choice.too_harmful(self._evidence.harm(TEST, candidate.name), self._options.max_harm)
        if candidate is NO_CHANGE or is_harmful:  # no number of trials could change the outcome
            count = stage.grow([] if candidate is NO_CHANGE else [candidate], book.sure[TEST])
            return Look(count, SIGNIFICANCE, "trials" if self._options.trials else "clear")

        def is_clear(trials: int, level: float) -> bool:
            return choice.finding(self._evidence.comparison(TEST, NO_CHANGE, candidate, level)) != "unclear"

        return last_look(partial(stage.grow, [candidate]), is_clear, most=len(book.outlines[TEST]), end=book.end)

    def _save(self, changes: Sequence[DocumentChange | OptionChange]) -> None:
        run = self._run
        run.save(even_unchanged=True)
        if not run.folder:  # only the first process writes
            return
        for change in changes:
            correction = PromptCorrection(change.name, asdict(change.method), self._reader.name)
            correction.save(run.staging.new(f"{CORRECTIONS}/{change.name}"))

    def _completed(self, summary: FixSummary, reasons: Mapping[str, str | None]) -> FixSummary:
        scores, figures = self._examiner.scores, summary["candidates"]
        counts = {split: scores.trials(split, NO_CHANGE.name) for split in (VALIDATION, TEST)}
        self._book.warn_of_rankings([*counts.items(), (TRAIN, self._book.practised)])
        self._run.note(chosen=summary["chosen"], trials=self._options.trials or counts[TEST])
        summary["candidates"] = {NO_CHANGE.name: {**figures[NO_CHANGE.name], "ruled_out": None}}
        for name in self._options.methods:
            summary["candidates"][name] = {**figures.get(name, {}), "does": METHODS[name], "ruled_out": reasons[name]}
        summary["exported"] = bool(self._weights and self._weights.exported == summary["chosen"])
        summary["by_prompt"] = not self._weights or summary["chosen"] in self._options.prompt_methods
        summary["requests"], summary["usage"] = self._rows.count_replies(), self._reader.meter.usage()
        for name, seconds in self._weights.seconds.items() if self._weights else ():
            summary["candidates"][name]["seconds"] = seconds
        return summary
