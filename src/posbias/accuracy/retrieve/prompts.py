"""The trials that a run of `posbias retrieve` may come to ask, and their prompts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.context import outline
from posbias.accuracy.tasks.groups import grouped
from posbias.accuracy.tasks.trials import Source, Trial, is_model_labelled
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.runs.logbook import Logbook
from posbias.schema import Row
from posbias.stats.looks import FIRST_LOOK, MOST_TRIALS, Stop


class TrialPrompts(NamedTuple):
    cells: list[Row]
    baselines: dict[str, Row]

    @property
    def all(self) -> list[Row]:
        return [*self.cells, *self.baselines.values()]

    def mapped(self, change: Callable[[Row], Row]) -> "TrialPrompts":
        return TrialPrompts(list(map(change, self.cells)), {name: change(row) for name, row in self.baselines.items()})


class Questionnaire:
    """Only the first process reads the data, which may come from standard input.

    The prompts of a later look are only measured at first, and are made when their turn comes.
    """

    def __init__(
        self, logbook: Logbook, task: Task, source: Source, reader: Reader, wanted: int | None, *, baselines: bool
    ) -> None:
        self._logbook, self._task, self._reader, self._has_baselines = logbook, task, reader, baselines
        self._trials: list[Trial] = []
        self._made: dict[int, TrialPrompts] = {}
        self.wanted = wanted
        self.sure = wanted or max(FIRST_LOOK, logbook.recall("trials", 0))
        """So many trials are asked whatever they show."""
        self.outlines, self.end, skipped, self.skipped_share = logbook.team.first(lambda: self._read(source, wanted))
        if not (count := len(self.outlines)):
            raise InputError(f"There are no rows in {describe(source.data)}. Check --data.")
        logbook.note(skipped_rows=skipped, skipped_share=self.skipped_share)
        if count < self.sure:
            logbook.warn(f"The data gives only {count:,} of the {self.sure:,} trials asked for.")
        self.sure = min(self.sure, count)

    def _read(self, source: Source, wanted: int | None) -> tuple[list[TrialPrompts], Stop, int, float]:
        outlines, load, most = list[TrialPrompts](), Load(), wanted or max(MOST_TRIALS, self.sure)
        end: Stop = "trials" if wanted and source.end == "rows" else source.end
        with closing(self._task.trials(source)) as trials:
            try:
                for own in self._outlined(trials):
                    load = total([load, Load.of(own.all)])
                    if len(outlines) >= self.sure and self._reader.meter.budget.share(load) > 1:
                        end = "budget"
                        break
                    outlines.append(own)
                    if len(outlines) == most:
                        end = "trials" if wanted else "limit"
                        break
            except InputError as error:
                if len(outlines) < self.sure:
                    raise
                self._logbook.warn(f"Only the first {len(outlines):,} trials can be asked. {error}")
        return outlines, end, len(source.skipped.rows), source.skipped.share

    def _outlined(self, trials: Iterator[Trial]) -> Iterator[TrialPrompts]:
        for number, trial in grouped(enumerate(trials), self._task.positions):
            if number == 0:
                self._logbook.require(positions=self._task.slots(trial))
                self._logbook.note(model_labelled=is_model_labelled(trial))
            self._trials.append(trial)
            prompts = self._make(number)
            if number < self.sure:
                self._made[number] = prompts
            yield prompts.mapped(outline)

    def _make(self, number: int) -> TrialPrompts:
        arguments = number, self._trials[number], self._reader.ruler
        baselines = self._task.baselines(*arguments) if self._has_baselines else {}
        return TrialPrompts(list(self._task.prompts(*arguments)), baselines)

    def keep_those_that(self, fit: Callable[[Row], bool]) -> None:
        """End the trials before the first whose prompts do not fit the model."""
        for number, own in enumerate(self.outlines[self.sure :], self.sure):
            if not fit(max(own.cells, key=lambda row: row["token_count"])):
                self._logbook.warn(
                    f"Trial {number + 1:,} does not fit the model, so only those before it can be asked."
                )
                self.outlines, self.end = self.outlines[:number], "rows"
                return

    def calibrate(self) -> None:
        if self._logbook.team.first(lambda: self._reader.calibrate(self._trials[0])):
            self._made.clear()

    def prompts(self, start: int, stop: int) -> list[TrialPrompts]:
        def made(number: int) -> TrialPrompts:
            return (self._made.pop(number, None) or self._make(number)).mapped(self._reader.prepared)

        return self._logbook.team.first(lambda: list(map(made, range(start, stop))))

    def sources(self, start: int, stop: int) -> dict[int, Mapping[str, Any]]:
        """Give the data's row of each trial."""
        return self._logbook.team.first(lambda: {number: self._trials[number].row for number in range(start, stop)})
