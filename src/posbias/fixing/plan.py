"""Every prompt of a fix, and the one purpose that each has. No trial serves two.

| `part` | Purpose |
|---|---|
| `practice`, `practice reading`, `practice text`, `openings` | fitting |
| `validation`, `validation reading`, `validation text` | choosing |
| `test`, `test reading`, `test text` | the proof |
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from posbias.errors import InputError
from posbias.fixing.lookups import lookup
from posbias.fixing.reading import READING
from posbias.retrieval.answerers.local import Local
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

    task: Task
    template: str
    context: Context
    row: int


@dataclass
class Plan:
    prompts: list[Row] = field(default_factory=list)
    practice: list[Practice] = field(default_factory=list)
    length: int = 0
    """The tokens of the longest prompts that are fitted on."""

    def indices(self, *parts: str) -> list[int]:
        return [index for index, prompt in enumerate(self.prompts) if prompt["part"] in parts]

    def add(self, part: str, rows: Sequence[Row]) -> None:
        self.prompts += [{**row, "part": part} for row in rows]


@dataclass(frozen=True)
class Proof:
    """The task on which the correction is proved. If it is the user's `own`, its other trials fit and choose."""

    layout: Layout
    material: Material
    items: int | None
    lengths: Sequence[int]
    trials: int
    own: bool


def make_plan(proof: Proof, local: Local, windows: Sequence[Row], steps: int) -> Plan:
    """The test trials come last, so that more of them extend a run."""
    plan, layout, material = Plan(), proof.layout, replace(proof.material, data=None)
    practice, practice_reading = (min(most, max(4 * steps, 16)) for most in (_PRACTICE, _PRACTICE_READING))
    counts = {"test": proof.trials, **({"validation": _VALIDATION, "practice": practice} if proof.own else {})}
    trials = _split(proof, counts)

    def swept(layout: Layout, number: int, trial: Trial, items: int | None, lengths: Sequence[int]) -> list[Row]:
        return list(map(local.prepared, layout.prompts(number, trial, items, lengths)))

    def add_practice(part: str, task: Task, template: str, trial: Trial) -> None:
        context = Context(task, template, trial, local.ruler)
        plan.practice.append(Practice(task, template, context, len(plan.prompts)))
        plan.add(part, [local.prepared(prompt_row(0, context, 0, 0))])

    test = [swept(layout, n, trial, proof.items, proof.lengths) for n, trial in enumerate(trials["test"])]
    plan.length = min(test[0][0]["token_count"], _LONGEST_PRACTICE)
    if proof.own:
        for number, trial in enumerate(trials["validation"]):
            plan.add("validation", swept(layout, number, trial, proof.items, proof.lengths))
        for trial in trials["practice"]:
            add_practice("practice", layout.task, layout.template, trial)
    else:
        for number in range(_VALIDATION):
            form = lookup(np.random.default_rng([material.seed, number, *b"validation"]))
            task = form.task(form.fill(plan.length, local.ruler, least=layout.positions))
            own = replace(layout, task=task, template=task.template)
            plan.add("validation", swept(own, number, next(task.trials(material)), None, []))
    reading = _in_turn(READING, material)
    for part in ("validation reading", "test reading"):
        for number, (task, trial) in enumerate(islice(reading, _READING)):
            context = Context(task, task.template, trial, local.ruler)
            others = context.take(_READING_ITEMS - 1)
            plan.add(part, [local.prepared(prompt_row(number, context, others, number % (others + 1)))])
    for task, trial in islice(reading, practice_reading):
        add_practice("practice reading", task, task.template, trial)
    _add_text(plan, local, windows)
    plan.add("test", [row for rows in test for row in rows])
    return plan


def _split(proof: Proof, counts: Mapping[str, int]) -> dict[str, list[Trial]]:
    """Trials go to the parts in turn, so a part keeps its trials however many the others take."""
    found: dict[str, list[Trial]] = defaultdict(list)
    seen: set[tuple[str, ...]] = set()
    turns = cycle(_TURNS if proof.own else ["test"])
    with closing(proof.layout.task.trials(proof.material)) as trials:
        for trial in trials:
            if (key := (trial.question, *trial.answers)) in seen:
                continue
            seen.add(key)
            if len(found[part := next(turns)]) < counts[part]:
                found[part].append(trial)
            if all(len(found[part]) == wanted for part, wanted in counts.items()):
                return found
    if any(len(found[part]) < min(wanted, ENOUGH_UNITS) for part, wanted in counts.items()):
        raise InputError(
            f"The data has {len(seen):,} different questions, and fitting, choosing and proving on separate ones "
            f"takes at least {len(_TURNS) * ENOUGH_UNITS}. Add rows."
        )
    sizes = ", ".join(f"{len(found[part]):,} of {wanted:,} for {part}" for part, wanted in counts.items())
    proof.material.warn(f"The data gives fewer trials than wanted: {sizes}.")
    return found


def _in_turn(tasks: Sequence[Task], material: Material) -> Iterator[tuple[Task, Trial]]:
    return ((task, next(trials)) for task, trials in cycle([(task, task.trials(material)) for task in tasks]))


def _add_text(plan: Plan, local: Local, windows: Sequence[Row]) -> None:
    if len(windows) < TEXT_WINDOWS:
        raise InputError(
            f"The ordinary text gives {len(windows)} of the {TEXT_WINDOWS} passages needed. Pass more as --text."
        )
    stream = iter(windows)
    for part, size in _TEXT_WINDOWS.items():
        plan.add(part, list(islice(stream, size)))
    # The model's own writing, as plain text and in a chat, covers more ground than any one file.
    texts = [local.plain_tokens(f"This article is about {topic}.") for topic in _TOPICS]
    texts += [local.prompt_tokens(f"Tell me about {topic}.") for topic in _TOPICS]
    plan.add("openings", [{"document": number, "tokens": np.array(tokens)} for number, tokens in enumerate(texts)])
