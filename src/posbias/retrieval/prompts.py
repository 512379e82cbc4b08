"""All the prompts of a run of `posbias retrieve`."""

from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from typing import Any

from posbias.errors import InputError
from posbias.retrieval.answerers import Answerer
from posbias.retrieval.calibration import calibrated
from posbias.retrieval.grading import Grader
from posbias.retrieval.layout import Layout
from posbias.retrieval.tasks.base import Material, Skipped
from posbias.runs.run import Run
from posbias.storage.rows import Row


def prompts_of(
    run: Run, layout: Layout, material: Material, answerer: Answerer, grader: Grader, wanted: int
) -> list[Row]:
    settings = run.settings

    def build() -> tuple[list[Row], dict[int, Mapping[str, Any]], Skipped]:
        prompts: list[Row] = []
        sources = {}
        with closing(layout.task.trials(material)) as trials:
            for number, trial in enumerate(islice(trials, wanted)):
                trial = trial if number else calibrated(answerer, layout.task, trial, settings["lengths"])
                prompts += map(answerer.prepared, layout.prompts(number, trial, settings["items"], settings["lengths"]))
                sources[number] = trial.row
        return prompts, sources if grader.sees_rows else {}, material.skipped

    prompts, grader.sources, skipped = run.team.first(build)
    if not prompts:
        raise InputError(f"There are no rows in {settings['data']}. Check --data.")
    settings.update(trials=prompts[-1]["document"] + 1, trials_wanted=wanted)
    settings.update(skipped_rows=len(skipped.rows), skipped_share=skipped.share)
    if settings["trials"] < wanted:
        run.warn(f"The data gives only {settings['trials']:,} of the {wanted:,} trials asked for.")
    return prompts
