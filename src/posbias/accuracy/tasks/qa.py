"""Answering a question from documents, of which most do not help."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from statistics import median
from typing import NamedTuple

import numpy as np

from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.templates import check_fields, filled
from posbias.accuracy.tasks.trials import Source, Trial, Trials, skipping
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.questions import ALSO_ANSWER, BOILERPLATE, ROLES, QuestionRow, Unusable, questions_of
from posbias.errors import InputError
from posbias.scoring.rules import first_line_mentions
from posbias.scoring.similar import Ranker
from posbias.scoring.statement import is_yes_or_no
from posbias.scoring.words import holds_answer

_POOL = 2000
"""The first rows of a file, which lend distractors to all."""
_LONG_ANSWER = 8
"""Words. A right reply seldom repeats a longer answer word for word."""
_NOT_HELD = "no document is marked as relevant or holds an answer"
_NOT_CLEAR = "no document is marked as relevant or is clearly the most like the answer"
_GIVEN_AWAY = "the question names its own answer, so no rule could tell a right reply from a wrong one"
_SENTENCE = "the answer is a whole sentence, which the scorer cannot match"


class _Row(NamedTuple):
    question: QuestionRow
    relevant: list[str]
    others: list[str]
    answering: Sequence[str] = ()
    """These of the `others` are known to give the answer too, whatever their words."""


def _trials(source: Source) -> Trials:
    if source.data is None:
        raise InputError("--task qa needs --data: documents, or rows with a question, its answers and its documents.")
    questions = iter(
        source.questions or questions_of(source.data, source.encoding, source.warn, source.tell, source.columns)
    )
    first = list(islice(questions, _POOL))
    lengths = [_length(question) for question in first if isinstance(question, QuestionRow)]
    has_sentences = bool(lengths) and median(lengths) > _LONG_ANSWER
    if has_sentences and not source.has_own_scorer:
        raise InputError(
            "The answers are whole sentences, which a right reply seldom repeats word for word, so the default scorer "
            "would call it wrong. Name a --grader, give short answers, or in Python pass your own scorer. If replies "
            "must repeat them, pass --scorer words. If a model wrote them, pass --columns answers=none."
        )
    with skipping(source) as skipped:
        read = _free_row if source.has_free_answers else partial(_row, has_sentences=has_sentences)
        rows = (one if isinstance(one, Unusable) else read(one) for one in chain(first, questions))
        yield from _pooled(skipped.usable(rows), source)


def _length(question: QuestionRow) -> int:
    return min(len(answer.split()) for answer in question.answers)


def _pooled(rows: Iterator[_Row], source: Source) -> Trials:
    pool = list(islice(rows, source.lenders or _POOL))
    lent = list(dict.fromkeys(document for row in pool for document in (*row.relevant, *row.others)))
    if pool:
        check_fields(source.fields, dict.fromkeys(name for item in lent for name in getattr(item, "fields", ())))
    ranker = Ranker(lent) if lent and source.distractors == "similar" else None
    shown = "\n".join(f"{{{name}}}" for name in source.fields if name not in ("title", "text"))

    def gives_away(document: str, answers: Sequence[str]) -> bool:
        text = f"{document}\n{filled(shown, 1, document)}" if shown else document
        return not is_yes_or_no(answers) and holds_answer(text, answers)

    def clashes(row: _Row, document: str) -> bool:
        return document in row.relevant or gives_away(document, row.question.answers)

    def distractors(row: _Row, number: int) -> Iterator[str]:
        answers, taken = row.question.answers, {*row.relevant, *row.others}
        yield from (one for one in row.others if one not in row.answering and not gives_away(one, answers))
        order = np.random.default_rng([source.seed, number]).permutation(len(lent)).tolist()
        for place in ranker.ranked(row.question.text, order) if ranker else order:
            if lent[place] not in taken and not gives_away(lent[place], answers):
                yield lent[place]

    with_more = 0
    try:
        for number, row in enumerate(chain(pool, rows)):
            asked, size = row.question, len(row.relevant) + len(row.others) if row.others else None
            is_ranked = len(asked.documents) > 1 and not set(row.relevant).isdisjoint(asked.documents)
            ranking = asked.documents if is_ranked else ()
            with_more += bool(row.answering) or any(gives_away(document, asked.answers) for document in row.others)
            others = distractors(row, number)
            trial = Trial(asked.text, asked.answers, row.relevant, others, size, asked.row, ranking, context=row.others)
            if source.has_references:
                trial = replace(trial, marks={BOILERPLATE: list(asked.row.get(BOILERPLATE) or ())})
            has_own = ranker or row.others or len(row.relevant) > 1 or source.has_references
            yield trial if has_own else replace(trial, clashes=partial(clashes, row))
    finally:
        if with_more:
            source.warn(
                f"In {with_more:,} of {number + 1:,} trials, further documents of the row hold the answer too. While "
                "the relevant one moves, they are replaced by documents that do not."
            )


def _free_row(question: QuestionRow) -> _Row | Unusable:
    """Without a mark or a document that holds an answer, the relevant one is clearly the most like the answer."""
    documents = question.documents
    found = question.marked or [text for text in documents if holds_answer(text, question.answers)][:1]
    if not found or (not question.marked and is_yes_or_no(question.answers)):
        best = Ranker(documents).clearly_best(f"{question.text} {question.answers[0]}") if documents[1:] else 0
        if best is None:
            return Unusable(question.where, _NOT_CLEAR)
        found = [documents[best]]
    too = [documents[place] for place in question.row.get(ALSO_ANSWER) or ()]
    return _Row(question, found, [text for text in (*documents, *question.distractors) if text not in found], too)


def _row(question: QuestionRow, has_sentences: bool) -> _Row | Unusable:
    is_polar, is_long = is_yes_or_no(question.answers), _length(question) > _LONG_ANSWER
    if not is_polar and holds_answer(question.text, question.answers):
        return Unusable(question.where, _GIVEN_AWAY)
    searched = [] if is_polar or (question.marked and not is_long) else question.documents
    holding = [text for text in searched if holds_answer(text, question.answers)]
    if is_long and not has_sentences and not holding:
        return Unusable(question.where, _SENTENCE)
    # No document need hold a yes, a no or a whole sentence, so the only one is then taken at its word.
    only = question.documents if len(question.documents) == 1 and (is_polar or is_long) else []
    if not (found := question.marked or holding or only):
        return Unusable(question.where, _NOT_HELD)
    # Marked documents may all be needed. Of those that merely hold the answer, one is enough.
    relevant = question.marked or found[:1]
    others = [text for text in (*question.documents, *question.distractors) if text not in relevant]
    return _Row(question, relevant, others)


_TEMPLATE = (
    "Answer the question in a few words, from the documents below. Most of them do not help.\n\n{context}\n\n"
    "Question: {question}\nAnswer:"
)
_WORDING = Wording(_TEMPLATE, label="Document {number}. ")
TASK = Task(
    _trials,
    _WORDING,
    first_line_mentions,
    default_items=10,
    noun="passage",
    roles=ROLES,
    fields=None,
    has_documents=True,
)
