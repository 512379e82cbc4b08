"""Asking a model many questions, each once, at a slot of its own. That is the cheapest way to a mean accuracy."""

from collections.abc import Iterator
from dataclasses import fields, replace
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any

import posbias
from posbias.accuracy.asking import asker_for
from posbias.accuracy.budget import Budget
from posbias.accuracy.counting import Ruler
from posbias.accuracy.grading import Grader
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import ReaderOptions
from posbias.accuracy.scores import sampling_of, table_of
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.groups import seated
from posbias.accuracy.tasks.trials import Source
from posbias.runs.run import started
from posbias.schema import Row
from posbias.stats import paired

SLOTS, REPLY_TOKENS = 10, 48


def _prompts(task: Task, source: Source, count: int, ruler: Ruler, *, alone: bool) -> Iterator[Row]:
    """Ten questions share a context, unless they have distractors of their own."""
    for number, trial in seated(list(enumerate(islice(task.trials(source), count))), SLOTS):
        if alone:
            yield task.baselines(number, trial, ruler)["alone"]
        else:
            yield list(task.prompts(number, trial, ruler))[trial.seat.place if trial.seat else number % SLOTS]


def replies(
    out: Path,
    rows: list[Row],
    count: int,
    *,
    items: int = 10,
    distractors: str = "random",
    alone: bool = False,
    **who: Any,
) -> list[Row]:
    """Give the scored rows. `who` has the arguments of `retrieve` that name the model. It resumes from `out`."""
    defaults = {name: one.default for name, one in signature(posbias.retrieve).parameters.items()}
    given = {**defaults, "budget": Budget(), "has_set_trials": True, "max_new_tokens": REPLY_TOKENS, **who}
    reading, options = (
        kind(**{one.name: given[one.name] for one in fields(kind) if one.name in given})
        for kind in (ReaderOptions, TaskOptions)
    )
    task = replace(TASKS["qa"], items=items, positions=SLOTS)
    with started("retrieve", {}, out=out, overwrite=False, quiet=False) as run:
        reader = reader_type(reading, options)(run, reading, task)
        made = _prompts(task, Source(rows, 0, distractors=distractors), count, reader.ruler, alone=alone)
        prompts = list(map(reader.prepared, made))
        run.expect(prompts)
        asker = asker_for(run, reader, prompts, is_extended=False)
        asker = replace(asker, decoding=replace(asker.decoding, is_bare=True))
        if run.missing(prompts, "reply"):
            with reader.opened():
                asker.ask(dict(enumerate(prompts)))
        return asker.score(range(len(prompts)), Grader(task, "words"))


def compared(before: list[Row], after: list[Row]) -> str:
    """Give the accuracy of the first slot, those between, the last and all, and then the paired gain."""

    def shares(rows: list[Row]) -> str:
        parts = ([0], range(1, SLOTS - 1), [SLOTS - 1], range(SLOTS))
        scores = ([row["score"] for row in rows if row["slot"] in part] for part in parts)
        return "/".join(f"{100 * sum(own) / len(own):.1f}" for own in scores if own)

    tables = (
        table_of([{**row, "slot": 0} for row in rows], [row["score"] for row in rows])[:, 0] for rows in (before, after)
    )
    gain = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*100 * paired.overall_change(*tables, sampling_of(before)))
    changed = sum(one["score"] != other["score"] for one, other in zip(before, after, strict=True))
    return f"{shares(before)} to {shares(after)}: {gain}, with {changed} of {len(before)} scores changed"
