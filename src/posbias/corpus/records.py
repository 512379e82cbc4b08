"""The records of a data file, one at a time, each with the place that a message would name."""

import json
import re
from collections.abc import Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import Any, NamedTuple

from posbias.corpus.delimited import delimited_rows
from posbias.corpus.files import RECORD_LIMIT, Reading, leading_text, pieces, shown, suffix_of, too_long, whole_lines
from posbias.corpus.json_tables import rows_within
from posbias.corpus.workbook import workbook_rows
from posbias.errors import InputError, first_line, import_extra

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
NESTING_LIMIT = 100

_SPACE = re.compile(r"\s*")


class Record(NamedTuple):
    value: Any
    """A row as a dictionary, or a bare value such as a whole text file."""
    where: str


def read_records(path: Path, reading: Reading) -> Iterator[Record]:
    """Read lazily."""
    suffix, name = suffix_of(path), shown(path)
    if suffix == ".parquet":
        yield from _parquet(path)
        return
    if suffix == ".xlsx":
        yield from starmap(Record, workbook_rows(path, reading))
        return
    parts = pieces(path, reading.warn, reading.encoding)
    if suffix not in TEXT_SUFFIXES + TABLE_SUFFIXES:
        head = leading_text(parts, 4096)
        parts = chain(head.splitlines(keepends=True), parts)
        suffix = ".json" if re.match(r'\s*(\{\s*"|\[\s*[{"])', head) else ".txt"
    if suffix in (".csv", ".tsv"):
        yield from starmap(Record, delimited_rows(whole_lines(parts, name), name, reading, tabs=suffix == ".tsv"))
    elif suffix in TEXT_SUFFIXES:
        yield Record(leading_text(parts, reading.most_text), name)
    else:
        yield from _JsonStream(parts, name).records(reading)


def _parquet(path: Path) -> Iterator[Record]:
    parquet = import_extra("pyarrow.parquet", "data", "Reading Parquet")
    count = 0
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=64):
                for row in batch.to_pylist():
                    count += 1
                    yield Record(row, f"{path}, row {count}")
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"Cannot read {path} as Parquet ({first_line(error)}). Export it again.") from error


class _JsonStream:
    """JSON values one after another (as in JSON Lines) or in one array, without reading ahead far."""

    def __init__(self, parts: Iterator[str], name: str) -> None:
        self._parts, self._name = parts, name
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(strict=False)

    def records(self, reading: Reading) -> Iterator[Record]:
        if self._peek() == "[":
            yield from self._array()
            if self._peek():
                raise self._broken("each row must be an object or a string, not a list")
        elif self._peek():
            first = self._value()
            alone = isinstance(first.value, dict) and not self._peek()
            rows = rows_within(first.value, self._name, reading) if alone else None
            if rows is None:
                yield first
            yield from (Record(row, f"{first.where}, item {place}") for place, row in enumerate(rows or (), 1))
            while self._peek():
                yield self._value()

    def _array(self) -> Iterator[Record]:
        self._advance(self._at + 1)
        while self._peek() != "]":
            yield self._value()
            if self._peek() == ",":
                self._advance(self._at + 1)
            elif self._peek() != "]":
                raise self._broken("expecting a comma or the end of the list")
        self._advance(self._at + 1)

    def _value(self) -> Record:
        where = f"{self._name}, line {self._line}"
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_off and len(self._text) - self._at > RECORD_LIMIT:
                    raise too_long(where) from None
                if not (cut_off and self._read_more()):
                    raise self._broken(error.msg.removesuffix(" starting at").lower()) from None
            except RecursionError:
                raise _too_deep(where) from None
            except ValueError as error:
                raise self._broken(first_line(error)) from None
            else:
                check_nesting(value, where)
                self._advance(end)
                return Record(value, where)

    def _peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = self._text[self._at :]
        more = leading_text(self._parts, min(len(held), max(RECORD_LIMIT - len(held), 0)))
        self._text, self._at = held + more, 0
        return bool(more)

    def _broken(self, cause: str) -> InputError:
        return InputError(f"{self._name}, line {self._line}: not valid JSON ({cause}). Mend or remove that row.")


def check_nesting(value: object, where: str) -> None:
    level = [value]
    for _ in range(NESTING_LIMIT + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [inner for item in nested for inner in (item.values() if isinstance(item, dict) else item)]
    raise _too_deep(where)


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: values are nested over the limit of {NESTING_LIMIT} levels. Flatten them.")
