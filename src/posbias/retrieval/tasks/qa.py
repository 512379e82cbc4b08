"""Answering a question from documents, of which most do not help."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import median
from typing import NamedTuple

import numpy as np

from posbias.corpus.questions import Question, Unusable, questions_of
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.retrieval.scoring import first_line_mentions, mentions
from posbias.retrieval.tasks.base import Material, Task, Trial, Trials
from posbias.retrieval.words import holds_answer

_POOL = 2000
"""The first rows of a file, which lend distractors to all."""
_LONG_ANSWER = 8
_NOT_HELD = "no document is marked as relevant or holds an answer"


class _Row(NamedTuple):
    question: Question
    relevant: list[str]
    others: list[str]


def _trials(material: Material) -> Trials:
    if material.data is None:
        raise InputError("--task qa needs --data: rows with a question, its answers and its documents.")
    skipped: list[Unusable] = []
    rows = _rows(material, skipped)
    pool = list(islice(rows, _POOL))
    if not pool and skipped:
        raise InputError(f"No row of {describe(material.data)} can be used: {_causes(skipped)}. Mend the rows.")
    if pool and median(min(len(answer.split()) for answer in row.question.answers) for row in pool) > _LONG_ANSWER:
        material.warn(
            "The answers are whole sentences, which a right reply seldom repeats word for word. "
            "Give short answers, or in Python pass your own scorer."
        )
    lent = list(dict.fromkeys(document for row in pool for document in (*row.relevant, *row.others)))

    def gives_away(document: str, answers: Sequence[str]) -> bool:
        return (material.first_rules and mentions(document, answers)) or holds_answer(document, answers)

    def distractors(row: _Row, number: int) -> Iterator[str]:
        answers, taken = row.question.answers, {*row.relevant, *row.others}
        yield from (document for document in row.others if not gives_away(document, answers))
        for place in np.random.default_rng([material.seed, number]).permutation(len(lent)):
            if lent[place] not in taken and not gives_away(lent[place], answers):
                yield lent[place]

    try:
        for number, row in enumerate(chain(pool, rows)):
            size = len(row.relevant) + len(row.others) if row.others else None
            yield Trial(row.question.text, row.question.answers, row.relevant, distractors(row, number), size)
    finally:
        if skipped:
            material.warn(f"Skipped {len(skipped):,} row{'s' * (len(skipped) > 1)}: {_causes(skipped)}.")


def _rows(material: Material, skipped: list[Unusable]) -> Iterator[_Row]:
    for question in questions_of(material.data, material.encoding, material.warn, material.tell):
        if isinstance(question, Unusable):
            skipped.append(question)
        elif not (found := question.marked or _holding(question, material.first_rules)):
            skipped.append(Unusable(question.where, _NOT_HELD))
        else:
            others = [text for text in (*question.documents, *question.distractors) if text not in found]
            # Marked documents may all be needed. Of those that merely hold the answer, one is enough.
            yield _Row(question, question.marked or found[:1], others)


def _holding(question: Question, first_rules: bool) -> list[str]:
    if len(question.documents) == 1:
        return question.documents
    found = [text for text in question.documents if holds_answer(text, question.answers)]
    if first_rules:
        found += [text for text in question.documents if mentions(text, question.answers)]
    return found


def _causes(skipped: Sequence[Unusable]) -> str:
    first = {row.cause: row.where for row in reversed(skipped)}
    counts = Counter(row.cause for row in skipped)
    return "; ".join(f"in {count:,}, {cause} (first at {first[cause]})" for cause, count in counts.items())


TASK = Task(
    _trials,
    "Answer the question in a few words, from the documents below. Most of them do not help.\n\n{context}\n\n"
    "Question: {question}\nAnswer:",
    first_line_mentions,
    separator="\n",
    label="Document {number}. ",
    items=10,
)
