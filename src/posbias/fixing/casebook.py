"""The questions of a fix and their cases, which are all known before anything is asked."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median_low

from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source
from posbias.errors import NotApplicable
from posbias.fixing.candidates import DocumentChange
from posbias.fixing.cases import Case, as_ranked, at_every_slot, warn_of_rankings
from posbias.fixing.lookups import lookup_questions
from posbias.fixing.options import FixOptions, starts_from_ranking
from posbias.fixing.practice import Rehearsal
from posbias.fixing.splits import TEST, TO_FIT, TO_MEASURE, TO_TEST, TRAIN, VALIDATION, Question, deal
from posbias.runs.logbook import Logbook
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row

_PRACTICE_SHARE, _LONGEST_FIT = 0.24, 4096


class Casebook:
    def __init__(self, logbook: Logbook, options: FixOptions, task: Task, source: Source, reader: Reader) -> None:
        self._options, self._reader = options, reader
        self.is_ranked = starts_from_ranking(options.methods)
        practised = max(round(_PRACTICE_SHARE * options.trials), 2) if options.prompt_methods else 0
        dealing, train = TO_MEASURE, practised
        if options.weight_methods:
            dealing, train = TO_FIT if options.is_own_task else TO_TEST, max(practised, options.lessons)
        self.questions = deal(task, source, dealing, {TEST: options.trials, VALIDATION: options.trials, TRAIN: train})

        first = self.questions[TEST][0].trial
        logbook.require(positions=task.slots(first))
        reader.calibrate(first)
        test = self._cases_of(self.questions[TEST])
        logbook.require(first_prompt=fingerprint([test[0].prompt]))
        self.length: int = min(test[0].prompt["token_count"], _LONGEST_FIT)
        """Weights are fitted on prompts of up to so many tokens."""
        self.documents = median_low(len(case.documents) for case in test)

        if dealing is TO_TEST:
            for split, count in ((VALIDATION, options.trials), (TRAIN, practised)):
                self.questions[split] = lookup_questions(
                    split, count, self.length, task.positions, reader.ruler, options.seed
                )
        validation, practice = (
            self._cases_of(self.questions[VALIDATION]),
            self._cases_of(self.questions[TRAIN][:practised]),
        )
        self.cases = {TEST: test, VALIDATION: validation, TRAIN: practice}
        if self.is_ranked:
            warn_of_rankings(logbook, [*test, *validation, *practice])

    def _cases_of(self, questions: Sequence[Question]) -> list[Case]:
        if self.is_ranked:
            return [as_ranked(question, self._reader, self._options.seed) for question in questions]
        return [case for question in questions for case in at_every_slot(question, self._reader)]

    def most_prompts(self) -> list[Row]:
        """Give prompts that are at least as many and as long as those which the unchanged model will be asked."""
        prompts = [case.prompt for split in (VALIDATION, TEST) for case in self.cases[split]]
        if not self._options.prompt_methods:
            return prompts
        rehearsal, changes = Rehearsal(self._reader, self.cases[TRAIN], self.documents), []
        for name in self._options.prompt_methods:
            with suppress(NotApplicable):
                if isinstance(candidate := rehearsal.candidate(name), DocumentChange):
                    changes.append(candidate)
        for split, most in ((VALIDATION, len(changes)), (TEST, 1)):
            for case in self.cases[split]:
                own = [one.prompt(case, self._reader, None) for one in changes]
                prompts += sorted(own, key=lambda row: -row["token_count"])[:most]
        return [*rehearsal.prompts, *prompts]
