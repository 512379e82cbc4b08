"""Following a parcel through a chain of facts, all of which are needed, among the facts of other parcels."""

import re
from collections.abc import Iterator
from itertools import count, islice, pairwise

import numpy as np

from posbias.errors import InputError
from posbias.replies.scoring import contains_value
from posbias.retrieval.tasks.base import Material, Task, Trial, Trials
from posbias.storage.rows import Row

_HOLDERS = ("box", "crate", "cart", "wagon", "shed")
MOST_HOPS = len(_HOLDERS) + 1
_SHUFFLED_TOGETHER, _FEWEST_NUMBERS = 4, 9000


def _trials(material: Material) -> Trials:
    if material.data is not None:
        raise InputError("--task chain makes up its own facts. Leave out --data.")
    kinds = ("parcel", *_HOLDERS[: material.hops - 1], "room")
    for number in count():
        generator = np.random.default_rng([material.seed, number])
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


TASK = Task(
    _trials,
    "These facts say where things are.\n\n{context}\n\n{question} Follow the facts, and answer with the room's number.",
    contains_value,
    separator="\n",
    items=24,
    rivals=_other_rooms,
    noun="fact",
    distances=(0.0, 1 / 3, 2 / 3),
)
