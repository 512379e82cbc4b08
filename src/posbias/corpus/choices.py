"""Rows of multiple choice: their options, and which one the answer means."""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

from posbias.corpus.cells import field, folded, is_blank, structured
from posbias.corpus.chats import text_in
from posbias.corpus.columns import MOST_SCANNED, column_names, sampled
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.corpus.records import Record
from posbias.corpus.roles import columns_for, first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

ROLES = ("question", "choices", "answer", "passage")
PASSAGE_COLUMNS = ("passage", "article", "context", "paragraph")
_QUESTIONS = ("question", "query", "input", "prompt", "stem", "instruction")
_CHOICES = ("choices", "options", "endings")
_ANSWERS = ("answer", "answerkey", "answer_key", "label", "target", "correct_answer", "answer_index", "correct", "gold")
_ONE_EACH = re.compile(r"(option|choice|)[ _]?([a-z])|(option|choice)[ _]?(\d\d?)")
_EITHER_WAY = "an index from 0 or from 1"
_MARKS = {"1": "right", "true": "right", "0": "", "false": ""}
"""An answer can be a list that marks each option so."""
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


def label_of(cell: object) -> str:
    """One empty cell makes pandas' numbers floats."""
    return re.sub(r"(?<=\d)\.0$", "", folded(cell))


def choices_of(
    data: Data, given: Mapping[str, str], labels: Sequence[str], reading: Reading
) -> Iterator[Asked | Unusable]:
    """`labels` are the answers that mean each option, if the user has said so."""
    reading = Reading(reading.warn, reading.encoding, [given["question"]] if "question" in given else _QUESTIONS)
    for table in source_tables(data, reading):
        sample, records = sampled(_with_header(table, given))
        if not sample:
            continue
        raw = _reader(sample, given, labels)
        if (ways := ["a label"] if labels else _ways(map(raw, sample))) == [_EITHER_WAY]:
            scanned, records = sampled(records, MOST_SCANNED)
            if (ways := _ways(map(raw, scanned))) == [_EITHER_WAY]:
                raise InputError(
                    f"{sample[0].where}: the answers do not show whether they count from 0 or from 1. Name them in the "
                    "order of the options, as in --labels 0,1,2,3."
                )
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
    """ARC's own files have `{"question": {"stem": …, "choices": …}}`, and TruthfulQA's have `targets`."""
    if not isinstance(row, dict):
        return row
    targets = structured(first_filled(row, ("targets", "mc1_targets")))
    if isinstance(targets, dict) and {"choices", "labels"} <= targets.keys():
        return {"choices": targets["choices"], "answer": targets["labels"], **row}
    inner = structured(field(row, "question"))
    return {**row, **inner, "question": inner["stem"]} if isinstance(inner, dict) and "stem" in inner else row


def _reader(
    sample: Sequence[Record], given: Mapping[str, str], named: Sequence[str]
) -> Callable[[Record], _Raw | Unusable]:
    questions = columns_for("question", _QUESTIONS, sample, given)
    has_answers = named or {*map(folded, column_names(sample)), *given} & {*_ANSWERS}
    answers = columns_for("answer", _ANSWERS, sample, given) if has_answers else []
    names = [name for name in column_names(sample) if folded(name) not in map(folded, (*questions, *answers))]
    apart, present = _one_each(names), {*map(folded, names), *given}
    passages = columns_for("passage", PASSAGE_COLUMNS, sample, given) if present & {*PASSAGE_COLUMNS} else []
    is_apart = len(apart) > 1 and "choices" not in given and not set(map(folded, names)) & {*_CHOICES}
    together = [] if is_apart else columns_for("choices", _CHOICES, sample, given)

    def raw(record: Record) -> _Raw | Unusable:
        row, where = record
        cells = [first_filled(row, [name]) for name in apart] if is_apart else first_filled(row, together)
        options, labels = _options(cells, where)
        question, answer = text_in(first_filled(row, questions)), first_filled(row, answers)
        if not question or (answer is None and answers):
            return Unusable(where, f"there is no {'answer' if question else 'question'}")
        if not 2 <= len(options) <= _MOST_OPTIONS or not all(options):
            return Unusable(where, f"an option is blank, or there are not 2 to {_MOST_OPTIONS} of them")
        if len(set(options)) < len(options):
            return Unusable(where, "two options are the same")
        if isinstance(listed := structured(answer), list) and text_in(answer) not in options:
            marks = [_MARKS.get(label_of(mark), "?") for mark in listed]
            if len(marks) == len(options) and "".join(marks) == "right":
                answer, labels = "right", marks
            elif len(listed) == 1:
                answer = listed[0]
            else:
                return Unusable(where, "there is not exactly one right option")
        instruction = text_in(first_filled(row, ["instruction"])) if "instruction" in questions else ""
        before = (part for part in (instruction, text_in(first_filled(row, passages))) if part not in question)
        return _Raw(record, "\n\n".join([*before, question]), options, list(named or labels), answer)

    return raw


def _one_each(names: Sequence[str]) -> list[str]:
    """Give the columns that have an option each. They count on without a gap, so a column `n` is none of them."""
    found = {}
    for name in names:
        if match := _ONE_EACH.fullmatch(folded(name)):
            found[(match[1], match[2]) if match[2] else (match[3], str(int(match[4])))] = name
    runs = (
        [found[key] for key in takewhile(found.__contains__, ((stem, str(label)) for label in labels))]
        for stem in ("option", "choice", "")
        for labels in (string.ascii_lowercase, count(0), count(1))
    )
    return max(runs, key=len)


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
    options = [text_in(option) for option in value or ()]
    while options and not options[-1]:  # a table has as many columns as its longest row needs
        options.pop()
    # Letters that are written into the options would move with them.
    written = [
        re.match(rf"[(\[]?{c}[.):\]]\s*(?=\S)", o, re.I) for c, o in zip(string.ascii_uppercase, options, strict=False)
    ]
    if len(written) == len(options) and all(written):
        options = [option[match.end() :] for option, match in zip(options, written, strict=True) if match]
    return options, [folded(label) for label in labels if label is not None]


def _meanings(row: _Raw) -> dict[str, int]:
    """The option that the answer means, in each way of reading it that fits."""
    if row.answer is None:
        return {}
    said, bare = folded(row.answer), label_of(row.answer).strip("().")
    texts = [p for p, option in enumerate(row.options) if option == text_in(row.answer)]
    texts = texts or [p for p, option in enumerate(row.options) if folded(option) in (said, said.removesuffix(".0"))]
    number = int(bare) if re.fullmatch(r"\d\d?", bare) else -1
    found = {
        "a label": row.labels.index(bare) if bare in row.labels else -1,
        "a letter": string.ascii_lowercase.find(bare) if len(bare) == 1 else -1,
        "an index from 0": number,
        "an index from 1": number - 1,
        "an option's text": texts[0] if texts else -1,
    }
    return {way: place for way, place in found.items() if 0 <= place < len(row.options)}


def _ways(sample: Iterable[_Raw | Unusable]) -> list[str]:
    """The ways in which this file's answers may be read. One that fits every row of the sample is the only one."""
    meanings = [found for row in sample if isinstance(row, _Raw) and (found := _meanings(row))]
    if meanings and all("a label" in found for found in meanings):
        return ["a label"]
    from_zero, from_one = (sum(f"an index from {n}" in found for found in meanings) for n in (0, 1))
    ways = ["a letter", f"an index from {int(from_one > from_zero)}", "an option's text"]
    ways = [way for way in ways if all(way in found for found in meanings)] or ["a label", *ways]
    return [_EITHER_WAY] if from_zero == from_one > 0 and "an index from 0" in ways else ways


def _asked(row: _Raw, ways: Sequence[str]) -> Asked | Unusable:
    where, meanings = row.record.where, _meanings(row)
    if row.answer is None:
        return Asked(where, row.question, row.options, None, row.record.value)
    # A way that the first rows never needed can still be the only one that fits a later row.
    found = {way: place for way, place in meanings.items() if way in ways} or {
        way: place for way, place in meanings.items() if "index" not in way
    }
    places = {found["a label"]} if "a label" in found else set(found.values())
    if len(places) > 1:
        raise InputError(
            f"{where}: the answer {brief(row.answer)} could be {' or '.join(found)}, which are different options. "
            "Name the answers in the order of the options, as in --labels A,B,C,D."
        )
    if not places:
        return Unusable(where, "the answer is none of the options")
    return Asked(where, row.question, row.options, places.pop(), row.record.value)
