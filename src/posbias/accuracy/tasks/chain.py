"""Following a parcel through a chain of facts, all of which are needed, among the facts of other parcels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice, pairwise
from typing import Any, Self

import numpy as np

from posbias.accuracy.figures import findings, trial_scores
from posbias.accuracy.schema import TaskFigures
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.context import Context
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.errors import InputError
from posbias.schema import Row
from posbias.stats.slots import p_value, slot_means
from posbias.values import check_count, check_numbers

_HOLDERS = ("box", "crate", "cart", "wagon", "shed")
_SHUFFLED_TOGETHER, _FEWEST_NUMBERS, _MOST_DISTANCES = 4, 9000, 20


def _trials(source: Source, hops: int = 2) -> Trials:
    if source.data is not None:
        raise InputError("--task chain makes up its own facts. Leave out --data.")
    kinds = ("parcel", *_HOLDERS[: hops - 1], "room")
    for number in count():
        generator = np.random.default_rng([source.seed, number])
        chains = _chains(generator, len(kinds))
        own = next(chains)
        question = f"In which room is parcel {own[0]}?"
        yield Trial(question, [str(own[-1])], _facts(kinds, own), _others(generator, kinds, chains))


def _chains(generator: np.random.Generator, size: int) -> Iterator[list[int]]:
    """Numbers that never repeat. They get longer once those of four digits are used up."""
    for scale in (1, 10, 100, 1000):
        numbers = generator.permutation(_FEWEST_NUMBERS * scale) + 1000 * scale
        yield from map(np.ndarray.tolist, numbers[: len(numbers) // size * size].reshape(-1, size))


def _facts(kinds: tuple[str, ...], numbers: list[int]) -> list[str]:
    named = [f"{kind} {number}" for kind, number in zip(kinds, numbers, strict=True)]
    return [f"{inner.capitalize()} is in {outer}." for inner, outer in pairwise(named)]


def _others(generator: np.random.Generator, kinds: tuple[str, ...], chains: Iterator[list[int]]) -> Iterator[str]:
    """Whole chains, so that the room cannot be told by being the only one."""
    while facts := [fact for numbers in islice(chains, _SHUFFLED_TOGETHER) for fact in _facts(kinds, numbers)]:
        yield from (facts[place] for place in generator.permutation(len(facts)))


def _other_rooms(row: Row) -> set[str]:
    return set(re.findall(r"\broom (\d+)", row["prompt"])) - set(row["answers"])


@dataclass(frozen=True)
class _Chain(Task):
    hops: int = 2
    distances: Sequence[float] = (0.0, 1 / 3, 2 / 3)
    """These shares of the distractors are put between the first fact and the last."""

    def sized(self, options: TaskOptions) -> Self:
        distances = sorted(set(check_numbers("--distances", options.distances, 0, 1))) or self.distances
        check_count("The number of --distances", len(distances), most=_MOST_DISTANCES)
        hops = check_count("--hops", self.hops if options.hops is None else options.hops, 2, len(_HOLDERS) + 1)
        task = super().sized(replace(options, hops=None, distances=None))
        return replace(task, trials=partial(_trials, hops=hops), hops=hops, distances=distances)

    def settings(self, options: TaskOptions) -> dict[str, Any]:
        return {**super().settings(options), "hops": self.hops, "distances": list(self.distances)}

    def cells(self, number: int, context: Context, others: int) -> Iterator[Row]:
        for distance in self.distances:
            between = round(distance * others)
            for row in self.sweep(number, context, others, between):
                yield {**row, "distance": distance, "between": between}

    def blocks(self, trial: Trial) -> list[list[str]]:
        return [[fact] for fact in trial.relevant]

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        parts = {distance: [row for row in rows if row["distance"] == distance] for distance in self.distances}
        means = np.transpose([slot_means(trial_scores(part).T) for part in parts.values()])
        entries = [
            {"distance": distance, "between": np.mean([row["between"] for row in part]), **findings(part, seed, level)}
            for distance, part in parts.items()
        ]
        return {"by_distance": entries, "distance_p_value": p_value(means, seed)}


_WORDING = Wording(
    "These facts say where things are.\n\n{context}\n\n{question} Follow the facts, and answer with the room's number."
)
TASK = _Chain(_trials, _WORDING, default_items=24, rivals=_other_rooms, noun="fact")
