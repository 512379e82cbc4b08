"""Data that has documents and no questions: telling it from other data, and cutting it into passages."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice, tee
from pathlib import Path
from typing import Literal, NamedTuple

from posbias.corpus.cells import field, is_blank, whole_characters
from posbias.corpus.columns import filled, sampled
from posbias.corpus.files import STDIN, Reading, Warn
from posbias.corpus.questions import QUESTION_COLUMNS, has_questions
from posbias.corpus.records import Record
from posbias.corpus.sentences import sentences_of
from posbias.corpus.sources import Data, describe, source_tables
from posbias.errors import InputError, brief

MOST_PASSAGES = 20_000
_SIZE, _SMALLEST = 600, 60
"""A passage has about so many bytes, which take a similar number of tokens in any script, and at least so many."""
_TEXTS = ("text", "content", "page_content", "document", "body", "article", "passage", "context")
_PEEKED_ROWS = 100

Kind = Literal["questions", "documents"]


class Excerpt(NamedTuple):
    text: str
    title: str | None
    source: str
    """This tells its document from the others."""


def peeked(data: Data, encoding: str | None, column: str | None) -> tuple[Data, Kind | None]:
    """Give the data, from which nothing is used up, and what its rows are. A pipe cannot be looked into."""
    rows = data
    if isinstance(data, Iterator):
        data, rows = tee(data)
        rows = list(islice(rows, _PEEKED_ROWS))
    if data is None or (describe(data) and is_pipe(data)):
        return data, None
    kind: Kind | None = None
    reading = Reading(lambda _: None, encoding, [*QUESTION_COLUMNS, *_TEXTS, column or ""], most_text=_SIZE)
    for table in source_tables(rows, reading):
        sample = sampled(table)[0]
        if has_questions(sample):
            return data, "questions"
        kind = "documents" if column or _text_column(sample, None) is not None else kind
    return data, kind


def is_pipe(data: Data) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    name = os.path.expanduser(data)  # noqa: PTH111
    return Path(name) == STDIN or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))  # noqa: PTH110, PTH112, PTH113


def _text_column(sample: Sequence[Record], asked: str | None) -> str | None:
    """Give its name, which is empty for bare texts, or None if there is none."""
    if sample and all(isinstance(record.value, str) for record in sample):
        return ""
    names = [asked] if asked else _TEXTS
    return next((name for name in names if any(isinstance(cell, str) for cell in filled(sample, name))), None)


def excerpts_of(data: Data, encoding: str | None, column: str | None, warn: Warn) -> list[Excerpt]:
    """Give each different passage of the documents."""
    excerpts = list(
        islice(_excerpts(data, Reading(warn, encoding, [column] if column else _TEXTS), column), MOST_PASSAGES + 1)
    )
    if len(excerpts) > MOST_PASSAGES:
        warn(f"Only the first {MOST_PASSAGES:,} passages of the documents are used.")
    if not excerpts:
        where = f" in the column {brief(column)}" if column else ""
        raise InputError(f"{describe(data)} has no text{where} that is long enough for a passage. Check --data.")
    return list({excerpt.text: excerpt for excerpt in excerpts[:MOST_PASSAGES]}.values())


def _excerpts(data: Data, reading: Reading, asked: str | None) -> Iterator[Excerpt]:
    count = 0
    for table in source_tables(data, reading):
        sample, records = sampled(table)
        if (column := _text_column(sample, asked)) is None:
            if sample:
                reading.warn(f"Passed over a file that has no column of text. It starts at {sample[0].where}.")
            continue
        for value, _ in records:
            text, title = (field(value, column), field(value, "title")) if isinstance(value, dict) else (value, None)
            title = None if is_blank(title) else whole_characters(str(title).strip())
            if isinstance(text, str):
                count += 1
                yield from (Excerpt(part, title, title or f"document {count}") for part in cut(whole_characters(text)))


def cut(text: str) -> list[str]:
    """Give passages of whole sentences, which are about equally long."""
    sentences = sentences_of(text)
    sizes = [len(sentence.encode()) + 1 for sentence in sentences]
    count, before = max(round(sum(sizes) / _SIZE), 1), 0
    passages: list[list[str]] = [[] for _ in range(count)]
    whole = sum(sizes)
    for sentence, size in zip(sentences, sizes, strict=True):
        passages[int((before + size / 2) * count / whole)].append(sentence)
        before += size
    return [passage for passage in map(" ".join, passages) if len(passage.encode()) >= _SMALLEST]
