"""Dealing a task's different questions out to training, validation and test. A question never changes its split."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle

from posbias.accuracy.counting import Ruler
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.context import Context
from posbias.accuracy.tasks.trials import Source, Trial
from posbias.errors import InputError

TRAIN, VALIDATION, TEST = "practice", "validation", "test"
"""These are the saved names."""


@dataclass(frozen=True)
class Question:
    split: str
    number: int
    task: Task
    trial: Trial

    def context(self, ruler: Ruler) -> Context:
        return Context(self.task.wording, self.trial, ruler)


@dataclass(frozen=True)
class Dealing:
    turns: tuple[str, ...]
    """The questions go to these splits in turn, however many each split wants."""
    least: int


TO_FIT = Dealing((TEST, VALIDATION, TRAIN, TRAIN), least=32)
TO_MEASURE = Dealing((TEST, VALIDATION, TRAIN, *(TEST, VALIDATION) * 3), least=20)
TO_TEST = Dealing((TEST,), least=8)


def deal(task: Task, source: Source, dealing: Dealing, wanted: Mapping[str, int]) -> dict[str, list[Question]]:
    splits: dict[str, list[Question]] = {split: [] for split in dealing.turns}
    seen: set[tuple[str, ...]] = set()
    turns, unlabelled = cycle(dealing.turns), 0
    with closing(task.trials(source)) as trials:
        for trial in trials:
            unlabelled += (key := task.question_key(trial)) is None
            if key is None or key in seen:
                continue
            if len(splits[split := next(turns)]) < wanted[split]:
                splits[split].append(Question(split, len(seen), task, trial))
            seen.add(key)
            if all(len(questions) == wanted[split] for split, questions in splits.items()):
                return splits
    if len(seen) < dealing.least:
        raise InputError(
            f"The data has {len(seen):,} different {'labelled questions' if unlabelled else 'questions'}, and fitting, "
            f"choosing and proving on separate ones takes at least {dealing.least}. Add rows."
        )
    sizes = ", ".join(f"{len(questions):,} of {wanted[split]:,} for {split}" for split, questions in splits.items())
    source.warn(f"The data gives fewer trials than wanted: {sizes}.")
    return splits
