"""Changes to how a multiple-choice question or a judge is asked. All are judged on the same replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posbias.corrections.voting import letter_prior
from posbias.fixing.prompting.stages import Corrections, Trials
from posbias.results.scores import score_of
from posbias.retrieval.layout import Layout
from posbias.retrieval.tasks.base import Trial
from posbias.storage.rows import Row

_LOGS = "label_log_probabilities"
_ENOUGH_LOGS = 0.5


@dataclass
class OptionChanges:
    layout: Layout
    methods: Sequence[str]
    labels: list[str]
    may_give_probabilities: bool

    def practice(self, trials: Trials) -> list[Row]:
        return self.prompts(trials, {}) if self.may_give_probabilities and set(self.methods) != {"vote"} else []

    def made(self, practice: Sequence[Row]) -> dict[str, dict[str, Any] | str]:
        count = len(self.labels)
        trials = [[row.get(_LOGS) for row in practice[at : at + count]] for at in range(0, len(practice), count)]
        whole = [logs for logs in trials if all(logs)]
        options = {"labels": self.labels, "by_text": self.layout.task.picks == "label or text"}
        if len(whole) <= _ENOUGH_LOGS * len(trials):
            lacking = "the replies do not come with the letters' log-probabilities"
            return {name: options if name == "vote" else lacking for name in self.methods}
        prior = {"prior": letter_prior(np.array(whole)).tolist()}
        return {name: {**options, **(prior if name == "prior" else {})} for name in self.methods}

    def prompts(self, trials: Trials, corrections: Corrections) -> list[Row]:
        return [row for number, trial in trials.items() for row in self.layout.prompts(number, trial, None, [])]

    def most_prompts(self, trials: Trials, *, proving: bool) -> list[Row]:
        return self.prompts(trials, {})

    def judged(self, row: Row, others: Sequence[Row], trial: Trial, corrections: Corrections) -> Row:
        """Each candidate starts from this row's order, and its `NAME/pick` is a place in that."""
        by_order = {tuple(trial.ranking[index] for index in other["order"]): other for other in others}
        found = {"none/score": score_of(row), "none/pick": row["pick"]}
        for name, correction in corrections.items():

            def ask(shown: list[str], name: str = name) -> Any:
                asked = by_order[tuple(shown)]
                return asked.get(_LOGS) or (asked["pick"] if name == "vote" else None)

            pick = correction.choose([trial.ranking[index] for index in row["order"]], ask)
            is_lost = found["none/score"] is None
            found.update({f"{name}/score": None if is_lost else float(pick == row["slot"]), f"{name}/pick": pick})
        return found
