"""The tasks in which a reply picks one of the items. Those are rotated, so that the right one takes each letter."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.figures import GAP_WORTH_KNOWING, accuracy_figures
from posbias.accuracy.picks import changes, pick_figures
from posbias.accuracy.schema import Picks, TaskFigures
from posbias.accuracy.scores import table_of
from posbias.accuracy.tasks.base import Rule, Task, TaskOptions, by_score, unanswered
from posbias.accuracy.tasks.trials import Trial
from posbias.corpus.choices import Asked
from posbias.corpus.files import Warn
from posbias.errors import InputError
from posbias.schema import Row
from posbias.scoring.picks import picked
from posbias.scoring.reasoning import answer_of
from posbias.stats.sampling import Sampling

_PICKED_WITHIN = 60
"""A pick that comes after so many characters may be part of weighing the options."""


def trial_of(row: Asked) -> Trial:
    return Trial(row.question, [], [], iter(()), row=row.row, ranking=row.options, right=row.right)


class Picking(Task):
    rules = ("pick",)
    correctable = ("options",)
    has_influence = False

    def sized(self, options: TaskOptions) -> Self:
        task = super().sized(options)
        if task.lengths:
            raise InputError(f"In --task {options.task}, each row sets the size of its prompt. Leave out --length.")
        return task

    def worded(self, options: TaskOptions, warn: Warn) -> Self:
        task = super().worded(options, warn)
        if (text := task.wording.item_template) and "{letter}" not in text and "{number}" not in text:
            raise InputError("--item-template needs {letter} or {number}, by which a reply can name its pick. Add one.")
        return task

    def slots(self, trial: Trial) -> int:
        if self.positions not in (Task.positions, len(trial.ranking)):
            raise InputError(f"In this --task, the slots are the {len(trial.ranking)} letters. Leave out --positions.")
        return len(trial.ranking)

    def slot_labels(self, trial: Trial) -> list[str]:
        return self.wording.labels(len(trial.ranking))

    def question_key(self, trial: Trial) -> tuple[str, ...] | None:
        return None if trial.right is None else (trial.question, *sorted(trial.ranking))

    def prompts(self, number: int, trial: Trial, ruler: Ruler) -> Iterator[Row]:
        """Without a right option, the first one takes each slot."""
        labels = self.slot_labels(trial)
        for slot, label in enumerate(labels):
            order = [((trial.right or 0) + place - slot) % len(labels) for place in range(len(labels))]
            options = [trial.ranking[index] for index in order]
            yield {
                **self.in_order(number, trial, options, [slot], ruler),
                "answers": [] if trial.right is None else [label],
                "slot": slot,
                "labels": labels,
                "order": order,
                "options": options if self.by_text else [],
            }

    def ungraded(self) -> Row:
        return {**super().ungraded(), "pick": None}

    def graded(self, answer: str, row: Row, rule: Rule, *, is_unfinished: bool) -> Row:
        pick = picked(answer, row["labels"], row["options"])
        if pick is None and (isinstance(rule, str) or is_unfinished or not row["answers"]):
            return unanswered(row, "cut_off" if is_unfinished else "unreadable")
        if not row["answers"]:
            return {"pick": pick, "outcome": "unlabelled"}
        return {"pick": pick, **by_score(float(pick == row["slot"]) if isinstance(rule, str) else rule(answer, row))}

    def has_answered(self, answer: str, prompt: Row, *, is_chat: bool) -> bool:
        return picked(answer[:_PICKED_WITHIN], prompt["labels"], prompt["options"]) is not None

    def is_roughly_right(self, row: Row) -> bool:
        return bool(picked(answer_of(row["reply"]), row["labels"], row["options"]) == row["slot"])

    def baselines(self, number: int, trial: Trial, ruler: Ruler) -> dict[str, Row]:
        return {}

    def is_readable(self, rows: Sequence[Row]) -> bool:
        return bool(np.isfinite(changes(rows)).any())

    def is_clear(self, rows: Sequence[Row], seed: int, level: float) -> bool:
        """A preference for some letters shows without labels too."""
        figures = pick_figures(rows, seed, level)
        return figures["picks_p_value"] <= level or (figures["changed_interval"][1] or 1) < GAP_WORTH_KNOWING

    def pick_figures(self, rows: Sequence[Row], seed: int, level: float) -> Picks:
        return pick_figures(rows, seed, level)

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        unreadable = sum(row["outcome"] == "unreadable" for row in rows)
        figures: TaskFigures = {"labels": rows[0]["labels"], "unreadable": unreadable}
        known = [row.get("label_log_probabilities") for row in rows]
        if any(known):
            likeliest = [
                {**row, "pick": np.argmax(logs) if logs else None} for row, logs in zip(rows, known, strict=True)
            ]
            right = [
                row["pick"] == row["slot"] if row["answers"] and row["pick"] is not None else None for row in likeliest
            ]
            figures["by_probability"] = {
                **pick_figures(likeliest, seed, level),
                **accuracy_figures(table_of(rows, right)[:, 0], Sampling(level)),
            }
        return {**figures, **pick_figures(rows, seed, level)}
