"""Rows of multiple choice: their options, and which one the answer means."""

import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from posbias.corpus.cells import field, folded, is_blank, structured, whole_characters
from posbias.corpus.columns import column_names, sampled
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.corpus.records import Record
from posbias.corpus.roles import columns_for, first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

ROLES = ("question", "choices", "answer")
_QUESTIONS, _CHOICES = ("question", "query", "input", "prompt", "stem"), ("choices", "options", "endings")
_ANSWERS = ("answer", "answerkey", "answer_key", "label", "target", "correct_answer", "answer_index", "correct", "gold")
_ONE_EACH = re.compile(r"(?:(?:option|choice)[ _]?)?([a-z])|(?:option|choice)[ _]?(\d)")
_HEADLESS_MMLU = ("question", "a", "b", "c", "d", "answer")
_MOST_OPTIONS = 26


class Asked(NamedTuple):
    where: str
    question: str
    options: list[str]
    right: int | None
    row: Mapping[str, Any]


class _Raw(NamedTuple):
    record: Record
    question: str
    options: list[str]
    labels: list[str]
    """The data's own names of the options, as in ARC."""
    answer: Any


def choices_of(data: Data, given: Mapping[str, str], reading: Reading) -> Iterator[Asked | Unusable]:
    reading = Reading(reading.warn, reading.encoding, [given["question"]] if "question" in given else _QUESTIONS)
    for table in source_tables(data, reading):
        sample, records = sampled(_with_header(table, given))
        if not sample:
            continue
        raw = _reader(sample, given)
        ways = _ways([row for row in map(raw, sample) if isinstance(row, _Raw)], reading)
        yield from (_asked(row, ways) if isinstance(row, _Raw) else row for row in map(raw, records))


def _with_header(table: Iterator[Record], given: Mapping[str, str]) -> Iterator[Record]:
    """MMLU's own files have no header. Their first row may have been taken for one, which its last cell shows."""
    for place, (row, where) in enumerate(table):
        names = list(row) if isinstance(row, dict) else []
        is_mmlu = len(names) == len(_HEADLESS_MMLU) and not given and not set(map(folded, names)) & {*_QUESTIONS}
        if is_mmlu and names[-1] in (*"ABCD", "5", "6"):
            if place == 0 and names[-1].isalpha():
                yield Record(dict(zip(_HEADLESS_MMLU, names, strict=True)), f"the row before {where}")
            yield Record(dict(zip(_HEADLESS_MMLU, row.values(), strict=True)), where)
        elif not names or not all(map(is_blank, row.values())):
            yield Record(_unnested(row), where)


def _unnested(row: Any) -> Any:
    """ARC's own files have `{"question": {"stem": …, "choices": …}}`."""
    inner = structured(field(row, "question")) if isinstance(row, dict) else None
    return {**row, **inner, "question": inner["stem"]} if isinstance(inner, dict) and "stem" in inner else row


def _reader(sample: Sequence[Record], given: Mapping[str, str]) -> Callable[[Record], _Raw | Unusable]:
    questions = columns_for("question", _QUESTIONS, sample, given)
    answers = columns_for("answer", _ANSWERS, sample, given)
    names = [name for name in column_names(sample) if folded(name) not in map(folded, (*questions, *answers))]
    apart = sorted((name for name in names if _ONE_EACH.fullmatch(folded(name))), key=folded)
    is_apart = len(apart) > 1 and "choices" not in given and not set(map(folded, names)) & {*_CHOICES}
    together = [] if is_apart else columns_for("choices", _CHOICES, sample, given)

    def raw(record: Record) -> _Raw | Unusable:
        row, where = record
        cells = [first_filled(row, [name]) for name in apart] if is_apart else first_filled(row, together)
        options, labels = _options(cells, where)
        question, answer = first_filled(row, questions), first_filled(row, answers)
        if question is None or answer is None:
            return Unusable(where, f"there is no {'question' if question is None else 'answer'}")
        if not 2 <= len(options) <= _MOST_OPTIONS or not all(options):
            return Unusable(where, f"an option is blank, or there are not 2 to {_MOST_OPTIONS} of them")
        return _Raw(record, _text(question), options, labels, answer)

    return raw


def _options(cell: Any, where: str) -> tuple[list[str], list[str]]:
    value = structured(cell)
    labels: Sequence[Any] = []
    if isinstance(value, dict) and isinstance(field(value, "text"), list):
        value, labels = field(value, "text"), field(value, "label") or []
    elif isinstance(value, dict):
        value, labels = list(value.values()), list(value)
    elif isinstance(value, list) and value and all(isinstance(option, dict) for option in value):
        value, labels = ([field(option, name) for option in value] for name in ("text", "label"))
    if value is not None and (not isinstance(value, list) or any(isinstance(one, list | dict) for one in value)):
        raise InputError(f'{where}: the choices must be a list such as ["x", "y"], not {brief(cell)}. Mend that row.')
    options = [_text(option) for option in value or ()]
    while options and not options[-1]:  # a table has as many columns as its longest row needs
        options.pop()
    # Letters that are written into the options would move with them.
    written = [
        re.match(rf"\(?{c}[.):]\s+(?=\S)", o, re.I) for c, o in zip(string.ascii_uppercase, options, strict=False)
    ]
    if len(written) == len(options) and all(written):
        options = [option[match.end() :] for option, match in zip(options, written, strict=True) if match]
    return options, [folded(label) for label in labels if label is not None]


def _text(value: object) -> str:
    return "" if is_blank(value) else whole_characters(str(value).strip())


def _meanings(row: _Raw) -> dict[str, int]:
    """The option that the answer means, in each way of reading it that fits."""
    said, count = folded(row.answer), len(row.options)
    bare = re.sub(r"(?<=\d)\.0$", "", said).strip("().")
    texts = [p for p, option in enumerate(row.options) if option == _text(row.answer)]
    texts = texts or [p for p, option in enumerate(row.options) if folded(option) in (said, said.removesuffix(".0"))]
    number = int(bare) if re.fullmatch(r"\d\d?", bare) else -1
    found = {
        "a label": row.labels.index(bare) if bare in row.labels else -1,
        "a letter": string.ascii_lowercase.find(bare) if len(bare) == 1 else -1,
        "an index from 0": number,
        "an index from 1": number - 1,
        "an option's text": texts[0] if texts else -1,
    }
    return {way: place for way, place in found.items() if 0 <= place < count}


def _ways(sample: Sequence[_Raw], reading: Reading) -> list[str]:
    """The ways in which this file's answers may be read. One that fits every row of the sample is the only one."""
    meanings = [found for row in sample if (found := _meanings(row))]
    if meanings and all("a label" in found for found in meanings):
        return ["a label"]
    from_zero, from_one = (sum(f"an index from {n}" in found for found in meanings) for n in (0, 1))
    ways = ["a letter", f"an index from {int(from_one > from_zero)}", "an option's text"]
    ways = [way for way in ways if all(way in found for found in meanings)] or ["a label", *ways]
    if from_zero == from_one > 0 and "an index from 0" in ways:
        reading.warn("The answers do not show whether they count from 0 or from 1. They are read as counting from 0.")
    return ways


def _asked(row: _Raw, ways: Sequence[str]) -> Asked | Unusable:
    where, meanings = row.record.where, _meanings(row)
    # A way that the first rows never needed can still be the only one that fits a later row.
    found = {way: place for way, place in meanings.items() if way in ways} or {
        way: place for way, place in meanings.items() if "index" not in way
    }
    places = {found["a label"]} if "a label" in found else set(found.values())
    if len(places) > 1:
        raise InputError(
            f"{where}: the answer {brief(row.answer)} could be {' or '.join(found)}, which are different options. "
            "Give all answers as letters."
        )
    if not places:
        return Unusable(where, "the answer is none of the options")
    return Asked(where, row.question, row.options, places.pop(), row.record.value)
