"""Answering a question from documents, of which most do not help."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import median
from typing import NamedTuple

import numpy as np

from posbias.corpus.questions import ROLES, Question, Unusable, questions_of
from posbias.errors import InputError
from posbias.replies.scoring import first_line_mentions
from posbias.replies.words import holds_answer
from posbias.retrieval.tasks.base import Material, Task, Trial, Trials, skipping
from posbias.retrieval.templates import check_fields, filled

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
    with skipping(material) as skipped:
        yield from _pooled(skipped.usable(_rows(material)), material)


def _pooled(rows: Iterator[_Row], material: Material) -> Trials:
    pool = list(islice(rows, _POOL))
    if pool and median(min(len(answer.split()) for answer in row.question.answers) for row in pool) > _LONG_ANSWER:
        material.warn(
            "The answers are whole sentences, which a right reply seldom repeats word for word. "
            "Give short answers, or in Python pass your own scorer."
        )
    lent = list(dict.fromkeys(document for row in pool for document in (*row.relevant, *row.others)))
    if pool:
        check_fields(material.fields, dict.fromkeys(name for item in lent for name in getattr(item, "fields", ())))
    shown = "\n".join(f"{{{name}}}" for name in material.fields if name not in ("title", "text"))

    def gives_away(document: str, answers: Sequence[str]) -> bool:
        text = f"{document}\n{filled(shown, 1, document)}" if shown else document
        return holds_answer(text, answers)

    def distractors(row: _Row, number: int) -> Iterator[str]:
        answers, taken = row.question.answers, {*row.relevant, *row.others}
        yield from (document for document in row.others if not gives_away(document, answers))
        for place in np.random.default_rng([material.seed, number]).permutation(len(lent)):
            if lent[place] not in taken and not gives_away(lent[place], answers):
                yield lent[place]

    for number, row in enumerate(chain(pool, rows)):
        asked, size = row.question, len(row.relevant) + len(row.others) if row.others else None
        is_ranked = len(asked.documents) > 1 and not set(row.relevant).isdisjoint(asked.documents)
        ranking = asked.documents if is_ranked else ()
        yield Trial(asked.text, asked.answers, row.relevant, distractors(row, number), size, asked.row, ranking)


def _rows(material: Material) -> Iterator[_Row | Unusable]:
    for question in questions_of(material.data, material.encoding, material.warn, material.tell, material.columns):
        if isinstance(question, Unusable):
            yield question
        elif not (found := question.marked or _holding(question)):
            yield Unusable(question.where, _NOT_HELD)
        else:
            others = [text for text in (*question.documents, *question.distractors) if text not in found]
            # Marked documents may all be needed. Of those that merely hold the answer, one is enough.
            yield _Row(question, question.marked or found[:1], others)


def _holding(question: Question) -> list[str]:
    if len(question.documents) == 1:
        return question.documents
    return [text for text in question.documents if holds_answer(text, question.answers)]


TASK = Task(
    _trials,
    "Answer the question in a few words, from the documents below. Most of them do not help.\n\n{context}\n\n"
    "Question: {question}\nAnswer:",
    first_line_mentions,
    separator="\n",
    label="Document {number}. ",
    items=10,
    noun="passage",
    roles=ROLES,
    fields=None,
)
