"""Telling a log of questions and retrieved documents from data that has answers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, tee
from typing import Literal, TypeAlias

from posbias.corpus.cutting import is_pipe
from posbias.corpus.questions import BY_REPLY, LABELLED_BY, QuestionRow, questions_of
from posbias.corpus.sources import Data
from posbias.errors import InputError

Answers: TypeAlias = Literal["questions", "log", "references"]
"""The rows have true answers, or too few, or the references that an earlier run made for a log."""

_PEEKED_ROWS, _ENOUGH_ANSWERS = 2000, 24


def answers_in(data: Data, encoding: str | None, columns: Mapping[str, str]) -> tuple[Data, Answers]:
    """Give the data, from which nothing is used up, and what it has. Any fault in it is left for its real reading."""
    rows = data
    if isinstance(data, Iterator):
        data, rows = tee(data)
    if is_pipe(data):
        return data, "questions"
    answered = unanswered = 0
    with suppress(InputError):
        for row in islice(questions_of(rows, encoding, _ignore, _ignore, columns, is_log=True), _PEEKED_ROWS):
            if isinstance(row, QuestionRow) and row.row.get(LABELLED_BY) == BY_REPLY:
                return data, "references"
            answered += isinstance(row, QuestionRow) and bool(row.answers)
            unanswered += isinstance(row, QuestionRow) and not row.answers
            if answered == _ENOUGH_ANSWERS:
                return data, "questions"
    return data, "log" if unanswered > answered else "questions"


def _ignore(message: str) -> None:
    """The real reading says it."""
