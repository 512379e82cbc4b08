"""From records to documents: taking the text column, rendering chats and counting what is skipped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from posbias.corpus.cells import field, folded, is_blank, listed_names, structured, whole_characters
from posbias.corpus.chats import as_messages
from posbias.corpus.columns import TEXT_COLUMNS, sampled, text_column
from posbias.corpus.files import RECORD_LIMIT, Reading, Warn
from posbias.corpus.records import Record
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief


class Document(NamedTuple):
    text: str
    where: str
    chat: bool = False
    """Whether a chat template wrote the text, start token and all."""
    target: str | None = None
    tokens: Sequence[int] | None = None
    """In place of the text, if it came tokenised."""


@dataclass
class Tokenised:
    """Documents from rows of `input_ids`, as a Trainer's dataset has them. Padding is left out."""

    rows: Iterable[Any]
    skipped: int = 0

    def __iter__(self) -> Iterator[Document]:
        for number, row in enumerate(self.rows, 1):
            tokens = np.asarray(row["input_ids"])
            if row.get("attention_mask") is not None:
                tokens = tokens[np.asarray(row["attention_mask"]) != 0]
            yield Document("", f"row {number:,}", tokens=tokens.tolist())


class Documents:
    """The documents of some data, read lazily and once. `skipped` counts the empty rows met so far."""

    def __init__(
        self,
        data: Data,
        warn: Warn,
        *,
        column: str | None = None,
        target_column: str | None = None,
        encoding: str | None = None,
        render_chat: Callable[[list[dict[str, Any]]], str] | None = None,
        most_text: int = RECORD_LIMIT,
        tell: Warn = lambda _: None,
    ) -> None:
        self._tables = source_tables(data, Reading(warn, encoding, [column] if column else TEXT_COLUMNS, most_text))
        self._asked, self._target_column, self._render_chat = column, target_column, render_chat
        self._warn, self._tell = warn, tell
        self._column: str | None = None
        self.skipped = 0

    def __iter__(self) -> Iterator[Document]:
        for record, value in chain.from_iterable(map(self._values, self._tables)):
            if is_blank(value):
                self.skipped += 1
            elif isinstance(value, str) and (self._column in (None, "text") or not as_messages(value)):
                yield Document(whole_characters(value.replace("\r\n", "\n")), record.where, target=self._target(record))
            else:
                yield Document(self._chat(value, record.where), record.where, True, self._target(record))

    def _values(self, records: Iterator[Record]) -> Iterator[tuple[Record, Any]]:
        """Each record of one file, with what it has in the text column."""
        for record in records:
            if isinstance(record.value, dict):
                for row in self._after_choosing(record, records):
                    yield row, self._text_of(row.value) if isinstance(row.value, dict) else row.value
                return
            yield record, record.value

    def _after_choosing(self, first: Record, rest: Iterator[Record]) -> Iterator[Record]:
        """The file's rows from `first` on. They are read ahead only if that row leaves the column open."""
        records: Iterator[Record] = chain([first], rest)
        column = self._column or self._asked or "text"
        if folded(column) not in map(folded, first.value):
            sample, records = sampled(records)
            try:
                column = text_column(sample, self._asked, self._target_column, self._warn)
            except InputError:
                if self._column is None:
                    raise
                self._warn(f"A file has no column {column!r}, so its rows are skipped. It starts at {first.where}.")
            if column != self._column and folded(column) in TEXT_COLUMNS[1:] and not self._asked:
                self._tell(f"The text is in the column {column!r}.")
        self._column = column
        return records

    def _text_of(self, row: dict[str, Any]) -> Any:
        names = set(map(folded, row))
        if self._asked or folded(self._column) in names:
            return field(row, str(self._column))
        usual = ["text"] if "text" in names else [name for name in TEXT_COLUMNS if name in names]
        if len(usual) != 1:
            return None
        self._warn(f"Some rows have no column {self._column!r}. Their text is taken from {usual[0]!r}.")
        return field(row, usual[0])

    def _target(self, record: Record) -> str | None:
        if self._target_column is None:
            return None
        row = record.value if isinstance(record.value, dict) else {}
        value = structured(cell := field(row, self._target_column))
        value = value.get("text", cell) if isinstance(value, dict) else value  # as SQuAD has its answers
        value = value[0] if isinstance(value, list) and value else value
        if not isinstance(value, str | int | float) or is_blank(value):
            raise InputError(
                f"{record.where}: no answer in the column {self._target_column!r}. Fill it, or pass "
                f"--target-column with one of: {listed_names(row) or 'the columns of a table'}."
            )
        return whole_characters(str(value))

    def _chat(self, value: object, where: str) -> str:
        if (messages := as_messages(value)) is None:
            raise InputError(
                f"{where}: expected text, or messages with a role and content, not {brief(value)}. "
                "Mend that row, or name another --column."
            )
        if self._render_chat is None:
            raise InputError(f"{where} is a chat, but the tokenizer has no chat template. Use a chat model.")
        try:
            return whole_characters(self._render_chat(messages))
        except Exception as error:  # a template can raise anything
            raise InputError(f"{where}: the chat template rejects this row ({error}). Mend it.") from error
