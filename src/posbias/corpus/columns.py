"""Which column holds the text, decided from many rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from posbias.corpus.cells import field, folded, is_blank, listed_names
from posbias.corpus.chats import as_messages
from posbias.corpus.files import Warn
from posbias.corpus.records import Record
from posbias.errors import InputError

TEXT_COLUMNS = ("text", "messages", "content", "document", "body", "article", "prompt", "conversation")

MOST_SCANNED = 20_000
"""Where the first rows leave open what a column means, so many are looked at."""
_SAMPLE_ROWS, _ROW_CHARACTERS = 100, 10_000
_MOST_OF_THE_TEXT = 0.8
_LABEL = re.compile(r"(?=.*[\d_./])[!-~]+")


def sampled(records: Iterator[Record], rows: int = _SAMPLE_ROWS) -> tuple[list[Record], Iterator[Record]]:
    """The first rows, and all rows again. A broken row among the first fails only once it is really reached."""
    sample: list[Record] = []
    size = 0

    def failing(error: InputError) -> Iterator[Record]:
        yield from sample
        raise error

    try:
        for record in records:
            sample.append(record)
            if len(sample) == rows or (size := size + len(str(record.value))) > rows * _ROW_CHARACTERS:
                break
    except InputError as error:
        if not sample:
            raise
        return sample, failing(error)
    return sample, chain(sample, records)


def column_names(sample: Sequence[Record]) -> list[str]:
    """Each name once, whatever its letter case."""
    names = [str(name) for record in sample if isinstance(record.value, dict) for name in record.value]
    return list({folded(name): name for name in names}.values())


def filled(sample: Sequence[Record], name: str) -> list[Any]:
    cells = (field(record.value, name) for record in sample if isinstance(record.value, dict))
    return [cell for cell in cells if not is_blank(cell)]


def text_column(sample: Sequence[Record], asked: str | None, target: str | None, warn: Warn) -> str:
    """The column asked for, or with a usual name, or with most of the text. The last is a guess, and `warn`ed of."""
    names = column_names(sample)
    wanted = asked or "text"
    if folded(wanted) in map(folded, names):
        return wanted
    if not asked:
        values = {name: filled(sample, name) for name in names if folded(name) != folded(target or "")}
        sizes = {name: size for name, cells in values.items() if (size := sum(map(_text_size, cells)))}
        usual = [name for name in sizes if folded(name) in TEXT_COLUMNS]
        if len(usual) == 1 and not _holds_labels(values[usual[0]], sizes[usual[0]], sum(sizes.values())):
            return usual[0]
        chats = [name for name in sizes if as_messages(values[name][0])]
        common = [name for name in sizes if 2 * len(values[name]) >= max(len(values[other]) for other in sizes)]
        largest = [name for name in sizes if sizes[name] >= _MOST_OF_THE_TEXT * sum(sizes.values())]
        for found in (chats, largest, common) if len(usual) < 2 else ():
            if len(found) == 1:
                warn(f"The text is taken from the column {found[0][:40]!r}. --column names another.")
                return found[0]
    problem = f"there is no column {asked!r}" if asked else "the text column is not clear"
    raise InputError(f"{sample[0].where}: {problem}. Pass --column with one of: {listed_names(names)}.")


def _text_size(cell: object) -> int:
    if messages := as_messages(cell):
        return sum(len(str(message.get("content"))) for message in messages)
    return len(cell) if isinstance(cell, str) and not re.fullmatch(r"[\d\s.,:/+-]+", cell) else 0


def _holds_labels(cells: Sequence[object], size: int, of: int) -> bool:
    """Whether a column has only ids or file names, such as `doc_17`, beside one with far more text."""
    return size < (1 - _MOST_OF_THE_TEXT) * of and all(_LABEL.fullmatch(str(cell)) for cell in cells)
