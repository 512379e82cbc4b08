"""Dealing a task's different questions out to training, validation and test. A question never changes its split.

Questions about one source stay in one split, so that no proof is on a passage that the fit has learnt.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, cycle, islice

from posbias.accuracy.counting import Ruler
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.context import Context
from posbias.accuracy.tasks.groups import Numbered, block_end, grouped
from posbias.accuracy.tasks.trials import Source, Trial
from posbias.corpus.questions import SOURCE
from posbias.errors import InputError

TRAIN, VALIDATION, TEST = "practice", "validation", "test"
"""These are the saved names."""
_SAMPLE = 400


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
TO_FIT_ONE = Dealing((TEST, TRAIN), least=32)
TO_MEASURE = Dealing((TEST, VALIDATION, TRAIN, *(TEST, VALIDATION) * 3), least=20)
TO_TEST = Dealing((TEST,), least=8)


def deal(
    task: Task, source: Source, dealing: Dealing, wanted: Mapping[str, int], sure: Mapping[str, int]
) -> dict[str, list[Question]]:
    """Give at most the `wanted` questions of each split. It is worth a warning if there are fewer than the `sure`."""
    splits: dict[str, list[Numbered]] = {split: [] for split in dealing.turns}
    homes: dict[Hashable, str] = {}
    turns = cycle(dealing.turns)
    with closing(task.trials(source)) as trials:
        different = _different(task, task.comparable(trials, dealing.least, source.warn))
        first = list(islice(different, _SAMPLE))
        origin = _origin(first, dealing)
        for number, trial in enumerate(chain(first, different)):
            if (key := origin(trial) or number) not in homes:
                homes[key] = next(turns)
            # Whole blocks, so that the groups do not depend on how many are wanted.
            if len(own := splits[homes[key]]) < block_end(wanted[homes[key]] - 1):
                own.append((number, trial))
            if all(len(own) >= block_end(wanted[split] - 1) for split, own in splits.items()):
                break
    if len(first) < dealing.least:
        raise InputError(
            f"The data has {len(first):,} different questions, and fitting, choosing and proving on separate ones "
            f"takes at least {dealing.least}. Add rows."
        )
    if any(len(own) < sure[split] for split, own in splits.items()):
        sizes = (f"{min(len(own), sure[split]):,} of {sure[split]:,} for {split}" for split, own in splits.items())
        source.warn(f"The data gives fewer trials than wanted: {', '.join(sizes)}.")
    return {
        split: [Question(split, n, task, trial) for n, trial in islice(grouped(own, task.positions), wanted[split])]
        for split, own in splits.items()
    }


def _different(task: Task, trials: Iterator[Trial]) -> Iterator[Trial]:
    seen: set[tuple[str, ...]] = set()
    for trial in trials:
        if (key := task.question_key(trial)) not in seen:
            seen.add(key)
            yield trial


def _origin(first: Sequence[Trial], dealing: Dealing) -> Callable[[Trial], str | None]:
    """Give the widest kind of source of which the `first` trials have enough to fill every split."""

    def document(trial: Trial) -> str | None:
        return str(trial.row.get(SOURCE) or "") or title(trial)

    def title(trial: Trial) -> str | None:
        return str(getattr(trial.relevant[0], "fields", {}).get("title") or passage(trial)) if trial.relevant else None

    def passage(trial: Trial) -> str | None:
        return trial.relevant[0] if trial.relevant else None

    for origin in (document, title, passage):
        turns, sizes = cycle(dealing.turns), Counter[str]()
        for count in Counter(map(origin, first)).values():
            sizes[next(turns)] += count
        # A split that is to get one in n of the questions needs at least half of that, and its part of the least.
        least = max(len(first) / 2, dealing.least) / len(dealing.turns)
        if all(sizes[split] >= int(least * dealing.turns.count(split)) for split in dealing.turns):
            return origin
    return lambda trial: None
