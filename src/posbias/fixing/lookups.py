"""Generated look-up tasks in many formats, on which corrections are fitted and chosen.

None of them is JSON or uses the wording of `kv`, which is kept for the proof.
"""

import string
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TypeAlias

import numpy as np

from posbias.retrieval.scoring import contains_value
from posbias.retrieval.tasks.base import Material, Task, Trial, Trials

Draw: TypeAlias = Callable[[np.random.Generator], str]

_ALPHABETS = {"9": string.digits, "a": string.ascii_lowercase, "A": string.ascii_uppercase}
_ALPHABETS.update(x=_ALPHABETS["a"] + 3 * string.digits, X=_ALPHABETS["A"] + 2 * string.digits)
_ONSETS, _VOWELS = "b br d dr f g k l m n p r s st t tr v z".split(), "aeiou"  # noqa: SIM905


def like(pattern: str) -> Draw:
    """Strings of this pattern: 9 is a digit, a and A are letters, x and X are either, and all else is itself."""

    def draw(generator: np.random.Generator) -> str:
        return "".join(generator.choice(list(_ALPHABETS.get(mark, mark))) for mark in pattern)

    return draw


def made_up_word(generator: np.random.Generator) -> str:
    return "".join(generator.choice(_ONSETS) + generator.choice(list(_VOWELS)) for _ in range(3))


def _trials(item: str, keys: Draw, values: Draw, material: Material) -> Trials:
    def entries(number: int) -> Iterator[tuple[str, str]]:
        generator, used = np.random.default_rng([material.seed, number, *item.encode()]), set[str]()
        for _ in range(1_000_000):
            key, value = keys(generator), values(generator)
            if not {key, value} & used:
                used.update((key, value))
                yield key, value

    for number in count():
        stream = entries(number)
        key, value = next(stream)
        yield Trial(key, [value], [item.format(key, value)], (item.format(*entry) for entry in stream))


def _format(template: str, item: str, keys: Draw, values: Draw, separator: str = "\n") -> Task:
    return Task(partial(_trials, item, keys, values), template, contains_value, separator)


LOOKUPS = {
    "directory": _format(
        "Telephone list:\n{context}\n\nWhich extension does room {question} have?",
        "Room {}: extension {}",
        like("A9999"),
        like("99999"),
    ),
    "orders": _format(
        "These are today's parcels.\n\norder,tracking\n{context}\n\nGive the tracking code of order {question}.",
        "{},{}",
        like("999999"),
        like("XXXXXX"),
    ),
    "settings": _format(
        "This is my settings file:\n\n{context}\n\nWhat is {question} set to?", "{}={}", like("AAA_AAA"), like("xxxxx")
    ),
    "table": _format(
        "| Part | Shelf |\n|---|---|\n{context}\n\nOn which shelf is part {question}? Reply with one sentence.",
        "| {} | {} |",
        like("xxxxx"),
        like("AA-999"),
    ),
    "sentences": _format(
        "Read these notes.\n\n{context}\n\nQuestion: Which number opens locker {question}?",
        "Locker {} opens with {}.",
        like("XXXX"),
        like("9999"),
        separator=" ",
    ),
    "markup": _format(
        "<devices>\n{context}\n</devices>\n\nFind the serial of the device with the id {question}.",
        "<device id='{}' serial='{}'/>",
        like("xxxxxx"),
        like("xxxxxxx"),
    ),
    "log": _format(
        "Here is a log.\n\n{context}\n\nWhich token was issued to session {question}?",
        "session {} was issued token {}",
        like("xxxxxxx"),
        like("xxxxx"),
    ),
    "glossary": _format(
        "A glossary of an invented language:\n{context}\n\nWhat does the glossary give for '{question}'?",
        "- {} -> {}",
        made_up_word,
        made_up_word,
    ),
}
