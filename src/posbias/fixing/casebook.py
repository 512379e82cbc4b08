"""The questions that a fix may come to ask, and their cases, which are made when their turn comes."""

from collections.abc import Callable, Sequence
from statistics import median_low

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.context import outline
from posbias.accuracy.tasks.trials import Source, is_model_labelled
from posbias.errors import InputError
from posbias.fixing.cases import Case, as_ranked, at_every_slot, warn_of_rankings
from posbias.fixing.lookups import lookup_questions
from posbias.fixing.options import FixOptions, starts_from_ranking
from posbias.fixing.race import MOST_VALIDATION
from posbias.fixing.splits import TEST, TO_FIT, TO_FIT_ONE, TO_MEASURE, TO_TEST, TRAIN, VALIDATION, Question, deal
from posbias.runs.logbook import Logbook
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.stats.looks import FIRST_LOOK, MOST_TRIALS, Stop

_PRACTICE_SHARE = 0.24
_FEW_LESSONS = 100
"""A fit takes as many questions as there are, and fewer than these are worth a warning."""


class Casebook:
    def __init__(self, logbook: Logbook, options: FixOptions, task: Task, source: Source, reader: Reader) -> None:
        self._logbook, self._options, self._reader = logbook, options, reader
        self._cases: dict[tuple[str, int], list[Case]] = {}
        self.is_ranked = starts_from_ranking(options.methods)
        trials, is_raced = options.trials, len(options.methods) > 1
        self.practised = max(round(_PRACTICE_SHARE * (trials or 100)), 2) if options.prompt_methods else 0
        dealing, train = TO_MEASURE, self.practised
        if options.weight_methods:
            dealing = TO_TEST if not options.is_own_task else TO_FIT if options.has_validation else TO_FIT_ONE
            train = max(self.practised, options.lessons)
        first_round = FIRST_LOOK if options.has_validation else 0
        self.sure = {TEST: trials or FIRST_LOOK, VALIDATION: min(trials or first_round, first_round), TRAIN: train}
        """So many questions of each split are asked whatever they show."""
        validation = min(trials or MOST_VALIDATION, MOST_VALIDATION) if is_raced else self.sure[VALIDATION]
        wanted = {TEST: trials or MOST_TRIALS, VALIDATION: validation, TRAIN: train}
        sure = {**self.sure, TRAIN: min(train, _FEW_LESSONS)}
        self.questions = {VALIDATION: [], **deal(task, source, dealing, wanted, sure)}
        self.end: Stop = "trials" if trials else "limit" if len(self.questions[TEST]) == MOST_TRIALS else source.end
        """This says why the test has no further questions."""

        logbook.require(positions=task.slots(self.questions[TEST][0].trial))
        first = self.cases(TEST, 0, FIRST_LOOK)
        self.length: int = max(case.prompt["token_count"] for case in first)
        """Weights are fitted on prompts of up to so many tokens."""
        self.is_model_labelled = is_model_labelled(first[0].question.trial)
        logbook.note(model_labelled=self.is_model_labelled)
        self.documents = median_low(len(case.documents) for case in first)
        if dealing is TO_TEST:
            for split, count in ((VALIDATION, validation), (TRAIN, self.practised)):
                self.questions[split] = lookup_questions(
                    split, count, self.length, task.positions, reader.ruler, options.seed
                )
        self.outlines = {split: self._outlined(split) for split in (VALIDATION, TEST)}
        """For each question that can be asked, this has as much of its prompts as a plan needs."""

    def _outlined(self, split: str) -> list[list[Row]]:
        outlines, load, reader = list[list[Row]](), Load(), self._reader
        for place, question in enumerate(self.questions[split]):
            try:
                if self.is_ranked or place < self.sure[split]:
                    prompts = [case.prompt for case in self.cases(split, place, place + 1)]
                else:
                    prompts = list(question.task.prompts(question.number, question.trial, reader.ruler))
            except InputError as error:
                if place < self.sure[split]:
                    raise
                self._end(split, "rows", f"Only the first {place:,} questions for the {split} can be asked. {error}")
                break
            load = total([load, Load.of(prompts)])
            if place >= self.sure[split] and reader.meter.budget.share(load) > 1:
                self._end(split, "budget")
                break
            outlines.append(list(map(outline, prompts)))
        return outlines

    def _end(self, split: str, end: Stop, warning: str | None = None) -> None:
        self.end = end if split == TEST else self.end
        if warning:
            self._logbook.warn(warning)

    def keep_those_that(self, fit: Callable[[Row], bool]) -> None:
        """End each split before the first question whose prompts do not fit the model."""
        for split, outlines in self.outlines.items():
            later = range(self.sure[split], len(outlines))
            if count := next((place for place in later if not all(map(fit, outlines[place]))), None):
                self._end(split, "rows", f"Only the first {count:,} questions for the {split} fit the model.")
                del outlines[count:]

    def calibrate(self) -> None:
        """This may take requests, and so comes after the plan."""
        if self._reader.calibrate(self.questions[TEST][0].trial):
            self._cases.clear()
        self._logbook.require(first_prompt=fingerprint([self.cases(TEST, 0, 1)[0].prompt]))

    @property
    def practice(self) -> list[Case]:
        return self.cases(TRAIN, 0, self.practised)

    def cases(self, split: str, start: int, stop: int) -> list[Case]:
        return [case for question in self.questions[split][start:stop] for case in self._cases_of(question)]

    def _cases_of(self, question: Question) -> list[Case]:
        if (key := (question.split, question.number)) not in self._cases:
            reader, seed = self._reader, self._options.seed
            self._cases[key] = (
                [as_ranked(question, reader, seed)] if self.is_ranked else at_every_slot(question, reader)
            )
        return self._cases[key]

    def warn_of_rankings(self, asked: Sequence[tuple[str, int]]) -> None:
        """`asked` has each split with the number of its questions that were."""
        if self.is_ranked:
            warn_of_rankings(self._logbook, [case for split, count in asked for case in self.cases(split, 0, count)])
