"""CSV and TSV as spreadsheets save them: any common delimiter, and perhaps a title above the header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice

from posbias.corpus.files import RECORD_LIMIT, too_long
from posbias.errors import InputError

_HEAD_LINES = 30


def delimited_rows(
    lines: Iterator[str], name: str, columns: Collection[str], *, tabs: bool
) -> Iterator[tuple[dict[str, str], int]]:
    """Each row that is not blank, with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_LIMIT))
    head = list(islice(lines, _HEAD_LINES))
    if not any(line.strip() for line in head):
        return
    delimiter, skipped = _layout(head, "\t,;|" if tabs else ",;\t|", columns)
    # Many programs write TSV with no quoting at all, where a cell may simply begin with a quotation mark.
    quoted = delimiter != "\t" or not _has_bare_quotes(head[skipped:])
    reader = csv.reader(
        chain(head[skipped:], lines),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter != "\t",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        if twice := [key for key, n in Counter(map(str.casefold, header)).items() if key and n > 1]:
            raise InputError(f"{name}, line {line}: two columns are named {twice[0]!r}. Rename one.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            filled = any(cell.strip() for cell in cells)
            if filled and (any(cell.strip() for cell in cells[len(header) :]) or len(cells) < _width(header)):
                raise InputError(
                    f"{name}, line {line}: the row has {len(cells)} cells and the header {len(header)}. "
                    f"Mend or remove it; a cell that holds {delimiter!r} or a line break needs quotes."
                )
            if filled and [cell.strip() for cell in cells] != header:
                yield {key: cell for key, cell in zip(header, cells, strict=False) if key}, line
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{name}, line {line}") from None
        raise InputError(f"{name}, line {line}: broken quotes ({error}). Mend or remove that row.") from None


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _has_bare_quotes(head: list[str]) -> bool:
    try:
        list(csv.reader(head, delimiter="\t", strict=True))
    except csv.Error as error:
        return "unexpected end" not in str(error)
    return False


def _layout(head: list[str], delimiters: str, columns: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    wanted = {name.strip().casefold() for name in columns}
    for place in range(len(head)):
        for delimiter in delimiters:
            with suppress(csv.Error):
                *above, cells = (next(csv.reader([line], delimiter=delimiter), []) for line in head[: place + 1])
                # Under a full row as wide as itself, a row that holds such a name is data.
                below_header = any(len(row) == len(cells) > 1 and all(row) for row in above)
                if wanted & {cell.strip(' "\n').casefold() for cell in cells} and not below_header:
                    return delimiter, place
    # No known name: the header is the first row as wide as most, under the delimiter that splits most evenly.
    best = (0, delimiters[0], next(i for i, line in enumerate(head) if not re.match(r"\s*$|sep=.$", line)))
    for delimiter in delimiters:
        reader, start, starts = csv.reader(head, delimiter=delimiter), 0, []
        for cells in reader:
            starts.append((start, len(cells), _width(cells)))
            start = reader.line_num
        for width, count in Counter(size for _, size, filled in starts if filled > 1).most_common(1):
            if count > max(best[0], len([row for row in starts if row[2]]) / 2):
                best = (
                    count,
                    delimiter,
                    next(at for at, size, filled in starts if size == width and filled > 1),
                )
    return best[1], best[2]
