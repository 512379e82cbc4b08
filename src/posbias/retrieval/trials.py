"""The trials of each task: a question, the one item that answers it, and distractors to put around it."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from posbias.corpus.documents import Documents
from posbias.corpus.files import Warn
from posbias.corpus.records import Record, field
from posbias.corpus.sources import Data, describe, source_records
from posbias.errors import InputError, brief
from posbias.retrieval.scoring import mentions

_POOL = 2000
"""The first rows of a file, which lend distractors to all."""
_FILLER_CHARACTERS = 8_000_000
_QUESTIONS, _ANSWERS = ("question", "query"), ("answers", "answer")
_DOCUMENTS = ("ctxs", "documents", "contexts", "passages", "document", "context", "passage", "text")
_THINGS = ("garden gate", "blue locker", "boat house", "wine cellar", "bicycle shed", "attic door", "old safe")


@dataclass(frozen=True)
class Trial:
    question: str
    answers: list[str]
    item: str
    distractors: Iterator[str]
    """In order, and as many as there are: perhaps endless."""
    own_items: int | None = None
    """How many items the row brought, if it brought its own distractors."""


def _pair(key: object, value: object) -> str:
    return f"{json.dumps(str(key), ensure_ascii=False)}: {json.dumps(str(value), ensure_ascii=False)}"


def made_up_pairs(seed: int) -> Iterator[Trial]:
    def pairs(number: int) -> Iterator[tuple[str, str]]:
        generator, used = np.random.default_rng([seed, number]), set[str]()
        while len(used) < 1 << 23:
            drawn = {f"{value:06x}": None for value in generator.integers(1 << 24, size=2)}
            if len(drawn) == 2 and not drawn.keys() & used:
                used.update(drawn)
                yield next(iter(drawn)), next(reversed(drawn))

    for number in count():
        stream = pairs(number)
        key, value = next(stream)
        yield Trial(key, [value], _pair(key, value), (_pair(*pair) for pair in stream))


def pairs_from(data: Data, warn: Warn) -> Iterator[Trial]:
    for record in source_records(data, warn, columns=("ordered_kv_records",)):
        pairs, key = _column(record, ("ordered_kv_records",)), str(_column(record, ("key",)))
        pairs = list(pairs.items()) if isinstance(pairs, dict) else pairs
        if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise InputError(f"{record.where}: ordered_kv_records must be a list of [key, value]. Mend that row.")
        value = str(_column(record, ("value",)))
        if [str(v) for k, v in pairs if str(k) == key] != [value]:
            raise InputError(
                f"{record.where}: the records must hold the row's key once, with its value. Mend that row."
            )
        yield Trial(key, [value], _pair(key, value), iter([_pair(k, v) for k, v in pairs if str(k) != key]), len(pairs))


def needles(data: Data, column: str | None, seed: int, warn: Warn) -> Iterator[Trial]:
    """The distractors are the sentences of the filler text, from a random one on."""
    sentences: list[str] = []
    size = 0
    for document in Documents(data, warn, column=column, most_text=_FILLER_CHARACTERS):
        found = [" ".join(s.split()) for s in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\n\s*\n", document.text)]
        # The built-in text is a manual: only its prose makes good filler.
        sentences += [s for s in found if s and (data is not None or re.fullmatch(r"[A-Z][\w ,;’()\"-]{20,250}\.", s))]
        if (size := size + len(document.text)) > _FILLER_CHARACTERS:
            break
    if not sentences:
        raise InputError(f"There is no text in {describe(data)}. Check --data.")

    def filler(start: int, code: str) -> Iterator[str]:
        for place, sentence in enumerate(islice(cycle(sentences), start, start + 1000 * len(sentences))):
            if place == 2 * len(sentences):
                warn("The filler text is shorter than the prompts, so it repeats. Pass more as --data.")
            if code not in sentence:
                yield sentence

    for number in count():
        generator = np.random.default_rng([seed, number])
        thing, code = _THINGS[number % len(_THINGS)], str(generator.integers(10_000, 100_000))
        needle = f"The secret code of the {thing} is {code}."
        yield Trial(
            f"What is the secret code of the {thing}?",
            [code],
            needle,
            filler(int(generator.integers(len(sentences))), code),
        )


@dataclass(frozen=True)
class _Question:
    text: str
    answers: list[str]
    gold: str
    others: list[str]


def questions_from(data: Data, seed: int, warn: Warn) -> Iterator[Trial]:
    rows = _questions(data, warn)
    pool = list(islice(rows, _POOL))
    lent = list(dict.fromkeys(document for row in pool for document in (row.gold, *row.others)))

    def distractors(row: _Question, own: Sequence[str], number: int) -> Iterator[str]:
        yield from own
        for place in np.random.default_rng([seed, number]).permutation(len(lent)):
            if lent[place] != row.gold and lent[place] not in own and not mentions(lent[place], row.answers):
                yield lent[place]

    for number, row in enumerate(row for part in (pool, rows) for row in part):
        own = [document for document in row.others if not mentions(document, row.answers)]
        yield Trial(
            row.text, row.answers, row.gold, distractors(row, own, number), len(row.others) + 1 if row.others else None
        )


def _questions(data: Data, warn: Warn) -> Iterator[_Question]:
    for record in source_records(data, warn, columns=_QUESTIONS):
        if isinstance(record.value, dict) and not any(record.value.values()):
            continue
        answers = _column(record, _ANSWERS)
        answers = answers.get("text") if isinstance(answers, dict) else answers  # as SQuAD has them
        answers = [str(a).strip() for a in _items(answers) if isinstance(a, str | int | float) and str(a).strip()]
        documents = _items(_column(record, _DOCUMENTS))
        texts = [_document(document, record.where) for document in documents]
        marked = [text for text, d in zip(texts, documents, strict=True) if isinstance(d, dict) and field(d, "isgold")]
        golds = marked or [text for text in texts if len(texts) == 1 or mentions(text, answers)]
        if not answers or not golds:
            cause = "no document holds an answer; mark the right one with isgold" if answers else "there is no answer"
            raise InputError(f"{record.where}: {cause}. Mend or remove that row.")
        extra = [_document(document, record.where) for document in _items(field(record.value, "distractors") or [])]
        others = [text for text in (*texts, *extra) if text not in golds]
        yield _Question(str(_column(record, _QUESTIONS)).strip(), answers, golds[0], others)


def _column(record: Record, names: Sequence[str]) -> Any:
    row = record.value if isinstance(record.value, dict) else {}
    for name in names:
        if (value := field(row, name)) not in (None, ""):
            return value
    raise InputError(
        f"{record.where}: nothing in a column named {' or '.join(names)}. The row has: "
        f"{', '.join(str(key)[:40] for key in list(row)[:30]) or 'no columns'}. Rename or fill one, or check --task."
    )


def _items(value: Any) -> list[Any]:
    """A list, also where a table's cell holds it as JSON or as Python writes it."""
    if isinstance(value, str) and re.fullmatch(r"\[\s*[\"'{].*\]", value.strip(), re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                return list(parse(value.strip()))
    return value if isinstance(value, list) else [value]


def _document(document: Any, where: str) -> str:
    title, text = (
        (field(document, "title"), field(document, "text")) if isinstance(document, dict) else (None, document)
    )
    if not isinstance(text, str) or not text.strip():
        raise InputError(
            f"{where}: a document must be text, or have a text field, not {brief(document)}. Mend that row."
        )
    return f"{title}: {text.strip()}" if title else text.strip()
