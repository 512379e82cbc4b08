"""Rows with a question, its answers and its documents: which columns those are, and what their cells mean."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from posbias.corpus.cells import field, folded, is_blank, structured, whole_characters
from posbias.corpus.columns import column_names, filled, sampled
from posbias.corpus.exports import from_deepeval
from posbias.corpus.files import Reading, Warn
from posbias.corpus.passages import Passage, passages_in, supporting_titles
from posbias.corpus.records import Record
from posbias.corpus.roles import columns_for, first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

ROLES = ("question", "answers", "documents")
LABELLED_BY, SOURCE = "labelled_by", "source_document"
"""A row that was made from documents has these columns."""
BY_REPLY, ALSO_ANSWER = "reply", "also_answer"
"""A row of a log is labelled by the model's reply, and this column has the places of other documents that give it."""
BOILERPLATE = "boilerplate"
"""It has the words that the model puts into many of its replies."""
QUESTION_COLUMNS = ("question", "query", "user_input", "input")
_TRUTHS = ("ground_truth", "ground_truths", "reference_answer", "expected_answer", "expected_output", "golden_answers")
_DOCUMENTS = (
    *("retrieval_context", "ctxs", "documents", "contexts", "passages", "document", "context", "passage", "text"),
    *("paragraphs", "retrieved_contexts", "source_documents", "source_nodes", "input_documents", "reference_contexts"),
)
_WRAPPERS = ("inputs", "outputs", "qa_pairs")
"""LangChain and LangSmith put a row's fields inside these."""
_NO_ANSWER = "no answer present."  # MS MARCO


@dataclass(frozen=True)
class QuestionRow:
    where: str
    text: str
    answers: list[str]
    documents: list[str]
    marked: list[str]
    """The documents that the data says are relevant."""
    distractors: list[str]
    row: Mapping[str, Any]


class Unusable(NamedTuple):
    where: str
    cause: str


def causes(skipped: Sequence[Unusable]) -> str:
    first = {row.cause: row.where for row in reversed(skipped)}
    counts = Counter(row.cause for row in skipped)
    return "; ".join(f"in {count:,}, {cause} (first at {first[cause]})" for cause, count in counts.items())


class _Columns(NamedTuple):
    """For each part, the names to try in a row, in order."""

    question: list[str]
    answers: list[str]
    documents: list[str]


def questions_of(
    data: Data,
    encoding: str | None,
    warn: Warn,
    tell: Warn,
    given: Mapping[str, str] | None = None,
    *,
    is_log: bool = False,
) -> Iterator[QuestionRow | Unusable]:
    """`given` names the columns of any of the `ROLES`. If it `is_log`, a row needs no answer."""
    told, given = set[str](), given or {}
    for table in source_tables(
        data, Reading(warn, encoding, [given["question"]] if "question" in given else QUESTION_COLUMNS)
    ):
        sample, records = sampled(row for record in table for row in _one_question_each(record))
        if not sample:
            continue
        columns = _columns(sample, given, warn, is_log=is_log)
        names = (" or ".join(own) or "no column" for own in columns)
        choice = "Reading questions from {}, answers from {} and documents from {}.".format(*names)
        if choice not in told:
            told.add(choice)
            tell(choice)
        yield from (_question(record, columns, warn, is_log=is_log) for record in records)


def has_questions(sample: Sequence[Record]) -> bool:
    """Say whether these rows have a column of questions or of answers, by its name or by its question marks."""
    rows = [row for record in sample for row in _one_question_each(record)]
    names = column_names(rows)
    if {*QUESTION_COLUMNS, *_TRUTHS, "answers", "answer"} & set(map(folded, names)):
        return True
    asking = (
        [len(text := str(cell).strip()) < 400 and text.endswith(("?", "？", "؟")) for cell in filled(rows, name)]
        for name in names
        if folded(name) != "title"
    )
    return any(2 * sum(column) > len(column) for column in asking)


def _one_question_each(record: Record) -> Iterator[Record]:
    row = record.value
    if not isinstance(row, dict):
        yield record
    elif isinstance(row.get("qas"), list):  # a paragraph of SQuAD
        for place, asked in enumerate(row["qas"], 1):
            value = {"context": row.get("context"), **asked} if isinstance(asked, dict) else asked
            yield Record(value, f"{record.where}, question {place}")
    elif not all(map(is_blank, row.values())):
        inner = [value for name in _WRAPPERS if isinstance(value := structured(row.get(name)), dict)]
        yield Record(from_deepeval({key: value for part in (*inner, row) for key, value in part.items()}), record.where)


def _columns(sample: Sequence[Record], given: Mapping[str, str], warn: Warn, *, is_log: bool) -> _Columns:
    present = set(map(folded, column_names(sample)))
    question = columns_for("question", QUESTION_COLUMNS, sample, given)
    documents = columns_for("documents", _DOCUMENTS, sample, given)
    if folded(given.get("answers")) == "none" and "answers" in given and "none" not in present:
        return _Columns(question, [], documents)
    # Where the truth has a column of its own, as in RAGAS, `answer` is what a model wrote.
    possible = (*_TRUTHS, "reference") if "user_input" in present else _TRUTHS
    truths = [name for name in possible if filled(sample, name)]
    if truths and not filled(sample, "answers") and "answers" not in given:
        if "answer" in present:
            warn(f"The answers are taken from the column {truths[0]}, since answer may be what a model wrote.")
        return _Columns(question, truths[:1], documents)
    usual, empty = ("answers", "answer", "ground_truth", "reference"), [name for name in possible if name in present]
    if "answers" not in given and empty and "answers" not in present:  # later rows may have some
        return _Columns(question, empty, documents)
    if "answers" not in given and is_log and not present & {*usual}:
        return _Columns(question, [], documents)
    answers = columns_for("answers", usual, sample, given)
    return _Columns(question, [name for name in answers if name.startswith("answer")] or answers, documents)


def _question(record: Record, columns: _Columns, warn: Warn, *, is_log: bool) -> QuestionRow | Unusable:
    row, where = record.value if isinstance(record.value, dict) else {}, record.where
    if (text := first_filled(row, columns.question)) is None:
        return Unusable(where, "there is no question")
    passages = passages_in(first_filled(row, columns.documents), where)
    titles = supporting_titles(field(row, "supporting_facts"))

    def items(found: Sequence[Passage]) -> list[str]:
        """The other columns of a row with one document, such as its title, are about that document."""
        return [passage.item(row if len(passages) == 1 and passage in passages else {}) for passage in found]

    marked = items([passage for passage in passages if passage.marked or passage.title in titles])
    marked = list(dict.fromkeys(marked or items(passages_in(field(row, "reference_contexts"), where))))
    documents = items(passages)
    marked = [documents[documents.index(text)] if text in documents else text for text in marked]
    aliases = field(row, "answer_aliases") if "paragraphs" in columns.documents else None  # MuSiQue
    answers = [*_answers(first_filled(row, columns.answers), where), *_answers(aliases, where)]
    answers = [
        meant for answer in answers for meant in _as_meant(answer, documents, "answers" in columns.answers, warn)
    ]
    has_none = folded(field(row, "answerable")) == "false" or folded(field(row, "is_impossible")) == "true"
    has_none |= _NO_ANSWER in folded(first_filled(row, columns.answers)) and not answers
    if has_none or not (answers or is_log):
        return Unusable(where, "there is no answer")
    if not documents:
        return Unusable(where, "there is no document")
    distractors = items(passages_in(field(row, "distractors"), where))
    return QuestionRow(where, whole_characters(str(text).strip()), answers, documents, marked, distractors, row)


def _answers(cell: Any, where: str) -> list[str]:
    """From one answer, a list, or SQuAD's `{"text": …}`, each perhaps written out in a table's cell."""
    value = structured(cell)
    if isinstance(value, dict):
        parts = [value[name] for name in ("text", "value", "aliases") if name in value]
        return [answer for part in parts for answer in _answers(part, where)] if parts else _plain_answer(cell)
    if isinstance(value, list):
        return [a for item in value for a in (_plain_answer(item) if isinstance(item, str) else _answers(item, where))]
    if isinstance(value, str) and re.fullmatch(r"\s*[\[{]\s*['\"].*[\]}]\s*", value, re.DOTALL):
        raise InputError(f"{where}: cannot read the answers {brief(value)}. Mend the quotes, or export them as JSON.")
    return _plain_answer(value)


def _plain_answer(value: object) -> list[str]:
    usable = isinstance(value, str | int | float) and not is_blank(value) and folded(value) != _NO_ANSWER
    return [whole_characters(str(value).strip())] if usable else []


def _as_meant(answer: str, documents: Sequence[str], plural: bool, warn: Warn) -> list[str]:
    """Undo what a spreadsheet did to an answer, unless a document has it just so."""

    def is_written(text: str) -> bool:
        return any(text.casefold() in document.casefold() for document in documents)

    if re.fullmatch(r"-?\d+\.0", answer) and not is_written(answer):  # one empty cell makes pandas' numbers floats
        return [answer.removesuffix(".0")]
    for separator in "|;" if plural else "|":
        parts = [part.strip() for part in answer.split(separator) if part.strip()]
        if len(parts) > 1 and not is_written(answer) and any(map(is_written, parts)):
            warn(f"Answers that are joined by {separator!r} are read as alternatives, of which any one is right.")
            return parts
    return [answer]
