"""All the prompts of a run of `posbias retrieve`."""

from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.runs.logbook import Logbook
from posbias.schema import Row


class Prompts(NamedTuple):
    rows: list[Row]
    sources: dict[int, Mapping[str, Any]]
    """This has the data's row of each trial, if it was asked for."""
    skipped_share: float


def prompts_of(
    logbook: Logbook, task: Task, source: Source, reader: Reader, wanted: int, *, with_sources: bool
) -> Prompts:
    """Only the first process reads the data, which may come from standard input."""

    def read() -> Prompts:
        rows: list[Row] = []
        sources = {}
        with closing(task.trials(source)) as trials:
            for number, trial in enumerate(islice(trials, wanted)):
                if number == 0:
                    logbook.require(positions=task.slots(trial))
                    reader.calibrate(trial)
                rows += map(reader.prepared, task.prompts(number, trial, reader.ruler))
                sources[number] = trial.row if with_sources else {}
        return Prompts(rows, sources, source.skipped.share)

    prompts = logbook.team.first(read)
    if not (count := len(prompts.sources)):
        raise InputError(f"There are no rows in {describe(source.data)}. Check --data.")
    logbook.note(trials=count, trials_wanted=wanted, positions=prompts.rows[-1]["slot"] + 1)
    logbook.note(skipped_rows=len(source.skipped.rows), skipped_share=prompts.skipped_share)
    if count < wanted:
        logbook.warn(f"The data gives only {count:,} of the {wanted:,} trials asked for.")
    return prompts
