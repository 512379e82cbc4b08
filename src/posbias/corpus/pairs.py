"""Rows with an instruction, two outputs and perhaps a label that says which is better."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from posbias.corpus.cells import folded
from posbias.corpus.chats import chat_in, text_in, transcript
from posbias.corpus.choices import Asked, label_of
from posbias.corpus.columns import MOST_SCANNED, column_names, sampled
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.corpus.records import Record
from posbias.corpus.roles import columns_for, first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

ROLES = ("question", "first", "second", "label")
_QUESTIONS, _LABELS = ("input", "question", "instruction", "prompt", "query"), ("label", "winner", "preference")
_STEMS = ("output", "response", "answer", "completion", "conversation")
_FIRSTS = (*(f"{stem}{end}" for stem in _STEMS for end in ("_1", "_a", "1")), "first", "chosen")
_SECONDS = (*(f"{stem}{end}" for stem in _STEMS for end in ("_2", "_b", "2")), "second", "rejected")
OUTPUT_COLUMNS = (*_FIRSTS, *_SECONDS)
_TIES = dict.fromkeys(("", "tie", "tie (bothbad)", "draw", "both", "neither", "a=b"))
_MEANINGS = {
    **dict.fromkeys(("1", "a", "model_a", "first", "a>b", "a>>b"), 0),
    **dict.fromkeys(("2", "b", "model_b", "second", "b>a", "b>>a"), 1),
}
_REMEDY = "Name the labels of the first output, the second and any tie, in that order, as in --labels 0,1,2."


def pairs_of(
    data: Data, given: Mapping[str, str], labels: Sequence[str], reading: Reading
) -> Iterator[Asked | Unusable]:
    """`labels` are the values that mean the first output, the second, and then a tie, if the user has said so."""
    reading = Reading(reading.warn, reading.encoding, [given["question"]] if "question" in given else _QUESTIONS)
    for table in source_tables(data, reading):
        sample, records = sampled(
            r for r in table if not isinstance(r.value, dict) or any(map(text_in, r.value.values()))
        )
        if not sample:
            continue
        present = {*map(folded, column_names(sample)), *given}
        outputs = [
            columns_for(role, names, sample, given) for role, names in (("first", _FIRSTS), ("second", _SECONDS))
        ]
        is_in_chats = not present & {*_QUESTIONS} and len(chat_in(first_filled(sample[0].value, outputs[0]))) > 1
        questions = [] if is_in_chats else columns_for("question", _QUESTIONS, sample, given)
        columns = columns_for("label", _LABELS, sample, given) if labels or present & {*_LABELS} else []
        meanings: dict[str, int | None] = {**_TIES, **_MEANINGS, folded(outputs[0][0]): 0, folded(outputs[1][0]): 1}
        if labels:
            meanings = {**_TIES, **{label: place if place < 2 else None for place, label in enumerate(labels)}}
        elif any(_label(record, columns).isdigit() for record in sample):
            scanned, records = sampled(records, MOST_SCANNED)  # a file that is sorted by label has its 0 late
            for record in scanned:
                _meaning(record, columns, meanings)
        meanings[""] = 0 if folded(outputs[0][0]) == "chosen" and not columns else None
        for record in records:
            question, *texts = _texts(record.value, questions, outputs)
            right = _meaning(record, columns, meanings)
            if question and all(texts):
                yield Asked(record.where, question, texts, right, record.value)
            else:
                yield Unusable(record.where, "the instruction or an output is blank")


def _label(record: Record, columns: Sequence[str]) -> str:
    return label_of(text_in(first_filled(record.value, columns)))


def _meaning(record: Record, columns: Sequence[str], meanings: Mapping[str, int | None]) -> int | None:
    if (label := _label(record, columns)) not in meanings:
        raise InputError(f"{record.where}: the label {brief(label)} does not say which output is better. {_REMEDY}")
    return meanings[label]


def _texts(row: Any, questions: Sequence[str], outputs: Sequence[Sequence[str]]) -> list[str]:
    """Give the question and the two outputs. Where those are chats, the turns that they share are the question."""
    question = text_in(first_filled(row, questions))
    if {"instruction", "input"} <= set(questions):  # as in Alpaca, where the input belongs to the instruction
        question = "\n\n".join(filter(None, (text_in(first_filled(row, [name])) for name in ("instruction", "input"))))
    cells = [first_filled(row, names) for names in outputs]
    first, second = map(chat_in, cells)
    shared = [one for one, _ in takewhile(lambda two: two[0] == two[1], zip(first[:-1], second[:-1], strict=False))]
    if not shared:
        return [question, *map(text_in, cells)]
    opening = transcript(shared)
    if any(message["content"] not in question for message in shared):
        question = opening if question in opening else f"{question}\n\n{opening}"
    return [question, *(transcript(chat[len(shared) :]) for chat in (first, second))]
