"""Looking up the value of one key in a JSON object."""

import json
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

import numpy as np

from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.cells import field, is_blank, listed_names, structured, whole_characters
from posbias.corpus.files import Reading
from posbias.corpus.passages import Item
from posbias.corpus.records import Record
from posbias.corpus.sources import source_tables
from posbias.errors import InputError
from posbias.scoring.copies import other_codes

_PAIRS = "ordered_kv_records"


def _trials(source: Source) -> Trials:
    if source.data is None:
        yield from (_made_up(source.seed, number) for number in count())
    reading = Reading(source.warn, source.encoding, [_PAIRS])
    yield from map(_from_row, chain.from_iterable(source_tables(source.data, reading)))


def _pair(key: object, value: object) -> str:
    text = whole_characters(": ".join(json.dumps(str(part), ensure_ascii=False) for part in (key, value)))
    return Item.of(text, {"text": text, "key": key, "value": value})


def _made_up(seed: int, number: int) -> Trial:
    def pairs() -> Iterator[tuple[str, str]]:
        generator, used = np.random.default_rng([seed, number]), set[str]()
        while len(used) < 1 << 23:
            drawn = {f"{value:06x}": None for value in generator.integers(1 << 24, size=2)}
            if len(drawn) == 2 and not drawn.keys() & used:
                used.update(drawn)
                yield next(iter(drawn)), next(reversed(drawn))

    stream = pairs()
    key, value = next(stream)
    others = (_pair(*pair) for pair in stream)
    return Trial(key, [value], [_pair(key, value)], others, clashes=lambda item: key in item or value in item)


def _from_row(record: Record) -> Trial:
    pairs = structured(_column(record, _PAIRS))
    pairs = list(pairs.items()) if isinstance(pairs, dict) else pairs
    if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{record.where}: {_PAIRS} must be a list of [key, value]. Mend that row.")
    key, value = str(_column(record, "key")), str(_column(record, "value"))
    if [str(v) for k, v in pairs if str(k) == key] != [value]:
        raise InputError(f"{record.where}: the records must hold the row's key once, with its value. Mend that row.")
    others = [_pair(k, v) for k, v in pairs if str(k) != key]
    asked, answers = whole_characters(key), [whole_characters(value)]
    return Trial(asked, answers, [_pair(key, value)], iter(others), len(pairs), record.value, context=others)


def _column(record: Record, name: str) -> Any:
    row = record.value if isinstance(record.value, dict) else {}
    if is_blank(value := field(row, name)):
        raise InputError(
            f"{record.where}: nothing in a column named {name}. The row has: {listed_names(row) or 'no columns'}. "
            "Rename or fill one, or check --task."
        )
    return value


_TEMPLATE = (
    "Here is a table of keys and values.\n\n{context}\n\n"
    'What is the value for key "{question}"? Answer in one sentence.'
)
TASK = Task(
    _trials,
    Wording(_TEMPLATE, ",\n ", opening="{", closing="}"),
    default_items=24,
    rivals=other_codes,
    noun="pair",
    fields=("text", "key", "value"),
)
