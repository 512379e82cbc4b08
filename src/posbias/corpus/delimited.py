"""CSV and TSV as spreadsheets save them: any common delimiter, and perhaps a title above the header."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice

from posbias.corpus import headers
from posbias.corpus.files import RECORD_LIMIT, Reading, too_long
from posbias.corpus.headers import Cells
from posbias.errors import InputError


def delimited_rows(
    lines: Iterator[str], name: str, reading: Reading, *, tabs: bool
) -> Iterator[tuple[dict[str, str], str]]:
    """Each row that is not blank, with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_LIMIT))
    head = list(islice(lines, headers.HEAD_ROWS))
    if not any(line.strip() for line in head):
        return iter(())
    delimiter, skipped = _layout(head, "\t,;|" if tabs else ",;\t|", reading.columns)
    # Many programs write TSV with no quoting at all, where a cell may simply begin with a quotation mark.
    quoted = delimiter != "\t" or not _has_bare_quotes(head[skipped:])
    reader = csv.reader(
        chain(head[skipped:], lines),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter != "\t",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )

    def rows() -> Iterator[tuple[Cells, str]]:
        where = f"{name}, line {skipped + 1}"
        try:
            for cells in reader:
                yield cells, where
                where = f"{name}, line {skipped + reader.line_num + 1}"
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(where) from None
            raise InputError(f"{where}: broken quotes ({error}). Mend or remove that row.") from None

    remedy = f"; a cell that holds {delimiter!r} or a line break needs quotes"
    return headers.table_rows(_parsed(head[:skipped], delimiter)[0], rows(), name, reading, remedy)


def _has_bare_quotes(head: list[str]) -> bool:
    try:
        list(csv.reader(head, delimiter="\t", strict=True))
    except csv.Error as error:
        return "unexpected end" not in str(error)
    return False


def _parsed(lines: list[str], delimiter: str) -> tuple[list[Cells], list[int]]:
    """Rows, and the number of lines above each."""
    reader, rows, starts = csv.reader(lines, delimiter=delimiter), list[Cells](), [0]
    for cells in reader:
        rows.append(cells)
        starts.append(reader.line_num)
    return rows, starts


def _layout(head: list[str], delimiters: str, columns: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    parsed = {delimiter: _parsed(head, delimiter) for delimiter in delimiters}
    named = [
        (delimiter, starts[place])
        for delimiter, (rows, starts) in parsed.items()
        if (place := headers.named_header(rows, columns)) is not None
    ]
    if named:
        return min(named, key=lambda found: found[1])
    # No known name: the header is the first row as wide as most, under the delimiter that splits most evenly.
    even = {delimiter: found for delimiter, (rows, _) in parsed.items() if (found := headers.widest_header(rows))}
    delimiter = max(even, key=lambda delimiter: even[delimiter][0], default=delimiters[0])
    rows, starts = parsed[delimiter]
    return delimiter, starts[even[delimiter][1] if even else headers.first_filled(rows)]
