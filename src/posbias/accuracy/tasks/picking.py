"""The tasks in which a reply picks one of the items. Those are rotated, so that the right one takes each letter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.figures import GAP_WORTH_KNOWING, accuracy_figures
from posbias.accuracy.picks import changes, pick_figures
from posbias.accuracy.schema import Picks, TaskFigures
from posbias.accuracy.scores import table_of
from posbias.accuracy.tasks.base import Rule, Task, TaskOptions, by_score, unanswered
from posbias.accuracy.tasks.templates import fields_in
from posbias.accuracy.tasks.trials import Source, Trial
from posbias.corpus.choices import Asked, label_of
from posbias.corpus.files import Warn
from posbias.errors import InputError
from posbias.schema import Row
from posbias.scoring.picks import TIE, Verdict, verdict_of
from posbias.scoring.reasoning import answer_of
from posbias.scoring.room import AT_LIMIT
from posbias.stats.sampling import Sampling
from posbias.values import listed

_PICKED_WITHIN = 60
"""A pick that comes after so many characters may be part of weighing the options."""
_SEARCHED_FOR_LABELS = 5000


def trial_of(row: Asked) -> Trial:
    return Trial(row.question, [], [], iter(()), row=row.row, ranking=row.options, right=row.right)


def _labels(options: TaskOptions) -> list[str]:
    labels = list(map(label_of, listed(options.labels)))
    if options.labels is not None and not 2 <= len(set(labels)) == len(labels):
        raise InputError(
            "--labels takes the data's different labels in the order of the options, as in --labels 0,1,2."
        )
    return labels


@dataclass(frozen=True)
class Picking(Task):
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field of a template, this has the columns that go into it, and that have no field of their own."""

    rules = ("pick",)
    correctable = ("options", "weights")
    has_influence = has_free_replies = False

    def sized(self, options: TaskOptions) -> Self:
        task = super().sized(options)
        if task.lengths:
            raise InputError(f"In --task {options.task}, each row sets the size of its prompt. Leave out --length.")
        return task

    def worded(self, options: TaskOptions, warn: Warn) -> Self:
        task = super().worded(options, warn)
        if (text := task.wording.item_template) and "{letter}" not in text and "{number}" not in text:
            raise InputError("--item-template needs {letter} or {number}, by which a reply can name its pick. Add one.")
        named = set(fields_in(task.wording.template)) - {"question", "context"}
        for whole, columns in self.parts.items():
            if unknown := [name for name in named if name.lower() in columns]:
                raise InputError(f"--template has {{{unknown[0]}}}, which is a part of {whole}. Leave it out.")
        return task

    def settings(self, options: TaskOptions) -> dict[str, Any]:
        return {**super().settings(options), "label_values": _labels(options) or None}

    def source(self, options: TaskOptions, warn: Warn, tell: Warn, *, has_own_scorer: bool) -> Source:
        return replace(super().source(options, warn, tell, has_own_scorer=has_own_scorer), labels=_labels(options))

    def slots(self, trial: Trial) -> int:
        if self.positions not in (Task.positions, len(trial.ranking)):
            raise InputError(f"In this --task, the slots are the {len(trial.ranking)} letters. Leave out --positions.")
        return len(trial.ranking)

    def slot_labels(self, trial: Trial) -> list[str]:
        return self.wording.labels(len(trial.ranking))

    def question_key(self, trial: Trial) -> tuple[str, ...]:
        return trial.question, *sorted(trial.ranking)

    def comparable(self, trials: Iterator[Trial], least: int, warn: Warn) -> Iterator[Trial]:
        """If enough have a label, only those count. Otherwise all do, without their labels."""
        first = list(islice(trials, _SEARCHED_FOR_LABELS))
        labelled = sum(trial.right is not None for trial in first)
        if labelled >= min(least, len(first)):
            return (trial for trial in chain(first, trials) if trial.right is not None)
        if labelled:
            warn(f"Only {labelled} rows have a label, and a fix by accuracy takes {least}. So no label is used.")
        return (replace(trial, right=None) for trial in chain(first, trials))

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
        return {**super().ungraded(), "pick": None, "tie": False}

    def _verdict(self, answer: str, row: Row, *, is_cut: bool) -> Verdict:
        if self.parser:
            return self.parser(answer, row["labels"], row["options"])
        return verdict_of(answer, row["labels"], row["options"], is_cut=is_cut)

    def graded(self, answer: str, row: Row, rule: Rule, *, is_unfinished: bool) -> Row:
        if (pick := self._verdict(answer, row, is_cut=row["ended"] in AT_LIMIT)) == TIE:
            if row["answers"] and not isinstance(rule, str):
                return {"tie": True, **by_score(rule(answer, row))}
            return {"tie": True, **unanswered(row, TIE)}
        if pick is None and (isinstance(rule, str) or is_unfinished or not row["answers"]):
            return unanswered(row, "cut_off" if is_unfinished else "unreadable")
        if not row["answers"]:
            return {"pick": pick, "outcome": "unlabelled"}
        return {"pick": pick, **by_score(float(pick == row["slot"]) if isinstance(rule, str) else rule(answer, row))}

    def has_answered(self, answer: str, prompt: Row, *, is_chat: bool) -> bool:
        early = self._verdict(answer[:_PICKED_WITHIN], prompt, is_cut=True)
        return early is not None and early == self._verdict(answer, prompt, is_cut=True)

    def is_roughly_right(self, row: Row) -> bool:
        return bool(self._verdict(answer_of(row["reply"]), row, is_cut=False) == row["slot"])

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
                {**row, "pick": np.argmax(logs) if logs else None, "tie": row.get("tie", False) and not logs}
                for row, logs in zip(rows, known, strict=True)
            ]
            right = [
                row["pick"] == row["slot"] if row["answers"] and row["pick"] is not None else None for row in likeliest
            ]
            figures["by_probability"] = {
                **pick_figures(likeliest, seed, level),
                **accuracy_figures(table_of(rows, right)[:, 0], Sampling(level)),
            }
        return {**figures, **pick_figures(rows, seed, level)}
