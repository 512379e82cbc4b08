"""Rows with an instruction, two outputs and perhaps a label that says which is better."""

from collections.abc import Iterator, Mapping, Sequence

from posbias.corpus.cells import folded, is_blank, whole_characters
from posbias.corpus.chats import as_messages
from posbias.corpus.choices import Asked
from posbias.corpus.columns import column_names, sampled
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.corpus.records import Record
from posbias.corpus.roles import columns_for, first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

ROLES = ("question", "first", "second", "label")
_QUESTIONS, _LABELS = ("input", "question", "instruction", "prompt", "query"), ("label", "winner", "preference")
_STEMS = ("output", "response", "answer", "completion")
_FIRSTS = (*(f"{stem}{end}" for stem in _STEMS for end in ("_1", "_a", "1")), "first", "chosen")
_SECONDS = (*(f"{stem}{end}" for stem in _STEMS for end in ("_2", "_b", "2")), "second", "rejected")
_MEANINGS = {
    **dict.fromkeys(("1", "a", "model_a", "first", "a>b"), 0),
    **dict.fromkeys(("2", "b", "model_b", "second", "b>a"), 1),
    **dict.fromkeys(("", "0", "tie", "tie (bothbad)", "draw", "both", "neither"), None),
}


def pairs_of(data: Data, given: Mapping[str, str], reading: Reading) -> Iterator[Asked | Unusable]:
    reading = Reading(reading.warn, reading.encoding, [given["question"]] if "question" in given else _QUESTIONS)
    for table in source_tables(data, reading):
        sample, records = sampled(
            r for r in table if not isinstance(r.value, dict) or any(map(_text, r.value.values()))
        )
        if not sample:
            continue
        usual = {"question": _QUESTIONS, "first": _FIRSTS, "second": _SECONDS}
        columns = [columns_for(role, names, sample, given) for role, names in usual.items()]
        # Alpaca's rows have an instruction, and an input that belongs to it.
        joined = {"instruction", "input"} <= set(columns[0])
        has_labels = "label" in given or set(map(folded, column_names(sample))) & {*_LABELS}
        labels = columns_for("label", _LABELS, sample, given) if has_labels else []
        if {_label(record, labels) for record in sample} - {""} in ({"0"}, {"0", "1"}):
            raise InputError(
                f"{sample[0].where}: the labels 0 and 1 do not say which output is better. Write 1 where the first "
                "is, and 2 where the second is."
            )
        meanings = {**_MEANINGS, folded(columns[1][0]): 0, folded(columns[2][0]): 1}
        meanings[""] = 0 if folded(columns[1][0]) == "chosen" and not labels else None
        for record in records:
            question, *outputs = (_text(first_filled(record.value, names)) for names in columns)
            if joined:
                parts = (_text(first_filled(record.value, [name])) for name in ("instruction", "input"))
                question = "\n\n".join(filter(None, parts))
            if (label := _label(record, labels)) not in meanings:
                raise InputError(f"{record.where}: the label must be 1, 2, A, B or tie, not {brief(label)}. Mend it.")
            if not (question and all(outputs)):
                yield Unusable(record.where, "the instruction or an output is blank")
            else:
                yield Asked(record.where, question, outputs, meanings[label], record.value)


def _label(record: Record, names: Sequence[str]) -> str:
    return folded(_text(first_filled(record.value, names))).removesuffix(".0")


def _text(cell: object) -> str:
    """Of a chat, its last message."""
    messages = as_messages(cell) if isinstance(cell, list) else None
    cell = messages[-1].get("content") if messages else cell
    return "" if is_blank(cell) else whole_characters(str(cell).strip())
