"""Asking the trials of `posbias retrieve`, look by look, until the verdict is clear."""

from collections.abc import Mapping
from dataclasses import replace

from posbias.accuracy.asking import asker_for
from posbias.accuracy.budget import Load, total
from posbias.accuracy.columns import PLAIN, Column
from posbias.accuracy.gates import Gate
from posbias.accuracy.grading import Grader
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.retrieve.baselines import NAMES
from posbias.accuracy.retrieve.prompts import Questionnaire
from posbias.accuracy.retrieve.summary import has_verdict, is_clear
from posbias.accuracy.tasks.context import TOKEN_FIELDS
from posbias.runs.run import Run
from posbias.schema import Plan, Row
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.looks import MOST_TRIALS, Look, last_look

_SAVED = ("prompt", "score", "outcome")


class Survey:
    """The rows of a trial follow one another, and the first of them also has the trial's baselines."""

    def __init__(self, run: Run, reader: Reader, sheet: Questionnaire, grader: Grader, seed: int, gate: Gate) -> None:
        self._run, self._sheet, self._grader, self._seed, self._gate = run, sheet, grader, seed, gate
        self._cells = len(sheet.outlines[0].cells)
        self._saved = -(-len(run.rows) // self._cells)
        self._only_scores = grader.is_new and not gate.is_on
        self._trials = sheet.prompts(0, min(self._saved, len(sheet.outlines)))
        self._done = 0
        run.expect([row for trial in self._trials for row in trial.cells], apart_from=TOKEN_FIELDS)
        sure = [row for trial in sheet.outlines[: sheet.sure] for row in trial.all]
        asker = asker_for(run, reader, sure, is_extended=(sheet.wanted or 0) > self._saved)
        sheet.keep_those_that(asker.fits)
        self.asker = asker.reaching(max(row["token_count"] for trial in sheet.outlines for row in trial.all))
        # Another scorer alone asks for no further trials.
        is_kept = self._only_scores and sheet.end != "trials" and self._saved
        self._most = self._saved if is_kept else len(sheet.outlines)
        self._answered = list(run.rows)
        for column in (PLAIN, *map(Column, NAMES)):
            self.asker.forget(range(len(run.rows)), column, failures=not self._only_scores)

    def _left(self, number: int) -> Load:
        rows, first, own = self._run.rows, number * self._cells, self._sheet.outlines[number]
        places = [(first + cell, PLAIN, row) for cell, row in enumerate(own.cells)]
        places += [(first, Column(name), row) for name, row in own.baselines.items()]
        return Load.of(row for at, column, row in places if at >= len(rows) or column.key("reply") not in rows[at])

    def announce(self) -> Plan:
        left = list(map(self._left, range(self._most)))
        self.asker.purse.require(total(left[:ENOUGH_UNITS]))
        return self.asker.purse.announce(
            total(left), total(left[: self._sheet.sure]), at_most=self._most > self._sheet.sure
        )

    def check_reader(self) -> None:
        if not self._only_scores or any(self._left(number).requests for number in range(self._most)):
            self.asker.recheck(self._run.rows, self._seed, is_gate=self._gate.is_on)
            if self.asker.reader.meter.is_frozen:  # what was forgotten cannot be asked again
                self._run.rewrite(self._answered)
            self._sheet.calibrate()

    def __call__(self) -> Look:
        """The reader must be `opened`."""
        sheet = self._sheet
        look = last_look(self._grow, self._may_stop, most=len(sheet.outlines), end=sheet.end, least=self._saved)
        if look.stopped == "clear" and not has_verdict(self._run.rows, self._grader.task):
            look = look._replace(stopped="unscored")
        elif look.stopped == "budget" and look.trials == self._most < len(sheet.outlines):
            look = look._replace(stopped="saved")
        ran_out = look.stopped == "rows" or (look.stopped == "trials" and look.trials == len(sheet.outlines))
        self._run.note(trials=look.trials, trials_wanted=(sheet.wanted or MOST_TRIALS) if ran_out else look.trials)
        return look

    def _may_stop(self, trials: int, level: float) -> bool:
        rows, task = self._run.rows, self._grader.task
        if not has_verdict(rows, task):
            return True
        return is_clear(rows, task, self._seed, level) and not self._gate.is_open(rows, level)

    def _grow(self, size: int) -> int:
        first, size = self._done, min(size, self._most)
        with self.asker.reader.meter.up_to(1, is_first_look=size <= self._sheet.sure):
            self._done += self.asker.purse.in_steps(
                list(map(self._left, range(first, size))),
                lambda start, stop: self._ask(first + start, first + stop),
                least=max(self._saved, ENOUGH_UNITS) - first,
            )
        return self._done

    def _ask(self, start: int, stop: int) -> None:
        self._run.note(trials=max(stop, self._saved))
        self._trials += self._sheet.prompts(len(self._trials), stop)
        trials = dict(enumerate(self._trials[start:stop], start))
        prompts = {n * self._cells + cell: row for n, trial in trials.items() for cell, row in enumerate(trial.cells)}
        sources = self._sheet.sources(start, stop) if "row" in self._grader.wanted else {}
        grader = replace(self._grader, sources=sources)
        self.asker.ask(prompts, label=f"Asking (trials {start + 1:,} to {stop:,})")
        baselines = {
            name: {n * self._cells: {**trial.baselines[name], "is_baseline": True} for n, trial in trials.items()}
            for name in self._trials[0].baselines
        }
        for name, own in baselines.items():
            self.asker.ask(own, Column(name), label=f"Asking ({NAMES[name]})")
        self.asker.score(prompts, grader)
        for name, own in baselines.items():
            self._score_baseline(Column(name), own, grader)

    def _score_baseline(self, column: Column, prompts: Mapping[int, Row], grader: Grader) -> None:
        rows = [self._run.rows[index] for index in prompts]
        asked = [{**column.read(row), **prompt} for row, prompt in zip(rows, prompts.values(), strict=True)]
        scored = grader.scored(asked, opened=self.asker.reader.opens_reasoning)
        saved = (column.written({key: own[key] for key in _SAVED}) for own in scored)
        self._run.rewrite({**row, **own} for row, own in zip(rows, saved, strict=True))

    @property
    def prompts(self) -> list[Row]:
        """These have been asked."""
        return [row for trial in self._trials[: self._done] for row in trial.cells]
