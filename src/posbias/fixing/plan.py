"""Every prompt of a fix, and the one purpose that each has. No trial serves two.

| `part` | Purpose |
|---|---|
| `practice`, `practice reading`, `practice text`, `openings` | fitting |
| `validation`, `validation reading`, `validation text` | choosing |
| `test`, `test reading`, `test text` | the proof |
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from posbias.errors import InputError
from posbias.fixing.lookups import lookup
from posbias.fixing.reading import READING
from posbias.fixing.splitting import split
from posbias.retrieval.answerers.prompter import Prompter
from posbias.retrieval.context import Context
from posbias.retrieval.layout import Layout, prompt_row
from posbias.retrieval.tasks.base import Material, Task, Trial
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.storage.rows import Row

_PRACTICE, _PRACTICE_READING, _VALIDATION, _READING = 320, 96, 24, 40
_TEXT_WINDOWS = {"validation text": 16, "test text": 24, "practice text": 24}
TEXT_WINDOWS = sum(_TEXT_WINDOWS.values())
_READING_ITEMS, _LONGEST_PRACTICE = 5, 4096
_TURNS = ("test", "validation", "practice", "practice")

_TOPICS = (
    *("the history of a port city", "how vaccines work", "a famous football match", "a mountain range"),
    *("a classic film", "the causes of inflation", "an ancient empire", "baking bread"),
    *("a planet's moons", "a rock band's first album", "a general election", "the life of bees"),
    *("a school system", "the steam engine", "a great river", "a world religion"),
)


@dataclass(frozen=True)
class Practice:
    """A trial to fit on. Its row asks the question with the relevant item alone."""

    context: Context
    row: int


@dataclass
class Plan:
    prompts: list[Row] = field(default_factory=list)
    practice: list[Practice] = field(default_factory=list)
    sources: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """The data's row behind each prompt of the user's task, by the prompt's index."""
    length: int = 0
    """The tokens of the longest prompts that are fitted on."""

    def indices(self, *parts: str) -> list[int]:
        return [index for index, prompt in enumerate(self.prompts) if prompt["part"] in parts]

    def add(self, part: str, rows: Sequence[Row], source: Mapping[str, Any] | None = None) -> None:
        if source is not None:
            self.sources.update(dict.fromkeys(range(len(self.prompts), len(self.prompts) + len(rows)), source))
        self.prompts += [{**row, "part": part} for row in rows]


def make_plan(
    layout: Layout, data: Material, prompter: Prompter, windows: Sequence[Row], settings: Mapping[str, Any]
) -> Plan:
    """`layout` has the task of the proof. If that is the user's `own_task`, its other trials fit and choose.

    The test trials come last, so that more of them extend a run.
    """
    plan, material, steps, is_own = Plan(), replace(data, data=None), settings["steps"], settings["own_task"]
    size = settings["items"], settings["lengths"]
    practice, practice_reading = (min(most, max(4 * steps, 16)) for most in (_PRACTICE, _PRACTICE_READING))
    counts = {"test": settings["trials"], **({"validation": _VALIDATION, "practice": practice} if is_own else {})}
    turns = _TURNS if is_own else ("test",)
    trials = split(layout.task, data, counts, len(turns) * ENOUGH_UNITS, cycle(turns))

    def swept(layout: Layout, number: int, trial: Trial, items: int | None, lengths: Sequence[int]) -> list[Row]:
        return list(map(prompter.prepared, layout.prompts(number, trial, items, lengths)))

    def add_practice(part: str, task: Task, trial: Trial) -> None:
        context = Context(task, trial, prompter.ruler)
        plan.practice.append(Practice(context, len(plan.prompts)))
        plan.add(part, [prompter.prepared(prompt_row(0, context, 0, 0))])

    test = [swept(layout, n, trial, *size) for n, trial in enumerate(trials["test"])]
    plan.length = min(test[0][0]["token_count"], _LONGEST_PRACTICE)
    if is_own:
        for number, trial in enumerate(trials["validation"]):
            plan.add("validation", swept(layout, number, trial, *size), trial.row)
        for trial in trials["practice"]:
            add_practice("practice", layout.task, trial)
    else:
        for number in range(_VALIDATION):
            form = lookup(np.random.default_rng([material.seed, number, *b"validation"]))
            task = form.task(form.fill(plan.length, prompter.ruler, least=layout.positions))
            own = replace(layout, task=task)
            plan.add("validation", swept(own, number, next(task.trials(material)), None, []))
    reading = _in_turn(READING, material)
    for part in ("validation reading", "test reading"):
        for number, (task, trial) in enumerate(islice(reading, _READING)):
            context = Context(task, trial, prompter.ruler)
            others = context.take(_READING_ITEMS - 1)
            plan.add(part, [prompter.prepared(prompt_row(number, context, others, number % (others + 1)))])
    for task, trial in islice(reading, practice_reading):
        add_practice("practice reading", task, trial)
    _add_text(plan, prompter, windows)
    for rows, trial in zip(test, trials["test"], strict=True):
        plan.add("test", rows, trial.row)
    return plan


def _in_turn(tasks: Sequence[Task], material: Material) -> Iterator[tuple[Task, Trial]]:
    return ((task, next(trials)) for task, trials in cycle([(task, task.trials(material)) for task in tasks]))


def _add_text(plan: Plan, prompter: Prompter, windows: Sequence[Row]) -> None:
    if len(windows) < TEXT_WINDOWS:
        raise InputError(
            f"The ordinary text gives {len(windows)} of the {TEXT_WINDOWS} passages needed. Pass more as --text."
        )
    stream = iter(windows)
    for part, size in _TEXT_WINDOWS.items():
        plan.add(part, list(islice(stream, size)))
    # The model's own writing, as plain text and in a chat, covers more ground than any one file.
    texts = [prompter.plain_tokens(f"This article is about {topic}.") for topic in _TOPICS]
    texts += [prompter.prompt_tokens(f"Tell me about {topic}.") for topic in _TOPICS]
    plan.add("openings", [{"document": number, "tokens": np.array(tokens)} for number, tokens in enumerate(texts)])
