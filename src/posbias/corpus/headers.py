"""Which row of a table or a sheet names its columns, and the rows under it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from posbias.corpus.cells import folded
from posbias.corpus.files import Reading
from posbias.errors import InputError, brief

Cells: TypeAlias = Sequence[str]

HEAD_ROWS = 30
_SENTENCE = re.compile(r".*(\S\s+\S+\s+\S+[.!\"”]|[。！।])|[^?:]{80,}", re.DOTALL)


def width(cells: Cells) -> int:
    """Up to the last cell that is filled."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def named_header(head: Sequence[Cells], columns: Collection[str]) -> int | None:
    """The first row that holds one of the names `columns`, unless that is only a value under an earlier header."""
    wanted = set(map(folded, columns)) - {""}
    for place, cells in enumerate(head):
        if not wanted & {folded(cell.strip(' "')) for cell in cells}:
            continue
        size, above = width(cells), [row for row in head[:place] if width(row)]
        below = [len(row) >= size for row in head[place + 1 :] if width(row)]
        if size == 1:
            # Title lines look just like cells here, so more than one must be set off by a blank line.
            is_header = len(above) < 2 or len(wanted) == 1 or not width(head[place - 1]) or above[-1][0][:1] == "#"
        else:
            # pandas leaves the name of its index empty.
            is_header = not any(width(row) >= size and all(row[1 : width(row)]) for row in above)
        if is_header and (not above or 2 * sum(below) >= len(below)):
            return place
    return None


def widest_header(head: Sequence[Cells]) -> tuple[int, int] | None:
    """If most rows have one number of cells: how many rows do, and the first of them."""
    for size, count in Counter(len(cells) for cells in head if width(cells) > 1).most_common(1):
        if count > sum(width(cells) > 0 for cells in head) / 2:
            return count, next(place for place, cells in enumerate(head) if len(cells) == size and width(cells) > 1)
    return None


def first_filled(head: Sequence[Cells]) -> int:
    return next((place for place, cells in enumerate(head) if width(cells) and not _is_hint(cells)), 0)


def _is_hint(cells: Cells) -> bool:
    return cells[0].startswith("sep=") and len("".join(cells)) <= 5


def table_rows(
    above: Sequence[Cells], rows: Iterator[tuple[Cells, str]], name: str, reading: Reading, remedy: str = ""
) -> Iterator[tuple[dict[str, str], str]]:
    """The rows that are not blank, each with its place. `rows` begins at the header, and `above` came before it."""
    first, where = next(rows, ((), name))
    header = [cell.strip() for cell in first]
    titles = [cells for cells in above if width(cells) and not _is_hint(cells)]
    if any(width(cells) >= width(header) for cells in titles):  # they could have been rows
        reading.warn(f"{where} is taken as the header. Left out above it: {brief(' '.join(chain(*titles)).strip())}.")
    if _is_data(header, reading.columns):
        rows, header = chain([(first, where)], rows), [str(number) for number in range(1, len(header) + 1)]
        reading.warn(f"{name} seems to have no header, so its first row is read too, and its columns are 1, 2, ….")
    if twice := [key for key, n in Counter(map(folded, header)).items() if key and n > 1]:
        raise InputError(f"{where}: two columns are named {brief(twice[0])}. Rename one.")
    for cells, where in rows:
        if width(cells) and (width(cells) > len(header) or len(cells) < width(header)):
            raise InputError(
                f"{where}: the row has {len(cells)} cells and the header {len(header)}. Mend or remove it{remedy}."
            )
        if width(cells) and [cell.strip() for cell in cells] != header:
            yield {key: cell for key, cell in zip(header, cells, strict=False) if key}, where


def _is_data(header: Cells, columns: Collection[str]) -> bool:
    if {folded(name) for name in columns if not name.isdecimal()} & set(map(folded, header)):
        return False
    return any(_SENTENCE.fullmatch(cell) for cell in header)
