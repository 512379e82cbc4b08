"""From records to documents: finding the text column, rendering chats and counting what is skipped."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from posbias.corpus.files import RECORD_LIMIT, Warn
from posbias.corpus.records import Record, field
from posbias.corpus.sources import Data, source_records
from posbias.errors import InputError, brief

TEXT_COLUMNS = ("text", "messages", "content", "document", "body", "article", "prompt", "conversation")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Document(NamedTuple):
    text: str
    where: str
    chat: bool = False
    """Whether a chat template wrote the text, start token and all."""
    target: str | None = None


class Documents:
    """The documents of some data, read lazily and once. `skipped` counts the empty rows met so far."""

    def __init__(
        self,
        data: Data,
        warn: Warn,
        *,
        column: str | None = None,
        target_column: str | None = None,
        render_chat: Callable[[list[dict[str, Any]]], str] | None = None,
        most_text: int = RECORD_LIMIT,
    ) -> None:
        self._records = source_records(data, warn, columns=[column] if column else TEXT_COLUMNS, most_text=most_text)
        self._asked, self._target_column, self._render_chat = column, target_column, render_chat
        self._column: str | None = None
        self.skipped = 0

    def __iter__(self) -> Iterator[Document]:
        for record in self._records:
            value = self._text_of(record) if isinstance(record.value, dict) else record.value
            if _is_blank(value):
                self.skipped += 1
            elif isinstance(value, str):
                text = _SURROGATE.sub("\ufffd", value.replace("\r\n", "\n"))
                yield Document(text, record.where, target=self._target(record))
            else:
                yield Document(self._chat(value, record.where), record.where, True, self._target(record))

    def _text_of(self, record: Record) -> Any:
        row = record.value
        names = {str(name).strip().casefold() for name in row}
        if self._column and self._column.strip().casefold() in names:
            return field(row, self._column)
        if self._asked:
            found = [self._asked] if self._asked.strip().casefold() in names else []
        else:
            found = ["text"] if "text" in names else [name for name in TEXT_COLUMNS if name in names]
        if self._column and len(found) != 1:
            return None
        if not found and not self._asked:
            found = [name for name, value in row.items() if _is_prose(value) and name != self._target_column]
        if len(found) != 1:
            problem = f"there is no column {self._asked!r}" if self._asked else "the text column is not clear"
            raise InputError(f"{record.where}: {problem}. Pass --column with one of: {_listed(row)}.")
        self._column = found[0]
        return field(row, found[0])

    def _target(self, record: Record) -> str | None:
        if self._target_column is None:
            return None
        row = record.value if isinstance(record.value, dict) else {}
        value = field(row, self._target_column)
        value = value[0] if isinstance(value, list) and value else value
        if not isinstance(value, str | int | float) or not str(value).strip():
            raise InputError(
                f"{record.where}: no answer in the column {self._target_column!r}. Fill it, or pass "
                f"--target-column with one of: {_listed(row) or 'the columns of a table'}."
            )
        return str(value)

    def _chat(self, value: object, where: str) -> str:
        if not isinstance(value, list) or not all(isinstance(m, dict) and "role" in m for m in value):
            raise InputError(
                f"{where}: expected text, or messages with a role and content, not {brief(value)}. "
                "Mend that row, or name another --column."
            )
        if self._render_chat is None:
            raise InputError(f"{where} is a chat, but the tokenizer has no chat template. Use a chat model.")
        try:
            return self._render_chat(value)
        except Exception as error:  # a template can raise anything
            raise InputError(f"{where}: the chat template rejects this row ({error}). Mend it.") from error


def _is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # an empty cell of pandas
    return not value.strip() if isinstance(value, str) else value is None or (isinstance(value, list) and not value)


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[\d\s.,:/+-]+", value)


def _listed(row: dict[str, Any]) -> str:
    return ", ".join(str(name)[:40] for name in list(row)[:30])
