"""The rows of an Excel workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from posbias.corpus import headers
from posbias.corpus.files import Reading
from posbias.corpus.number_formats import as_shown
from posbias.errors import InputError, first_line

WORKBOOK_LIMIT = 256_000_000
"""Bytes once unpacked. A workbook's texts are all loaded before its first row."""


def workbook_rows(path: Path, reading: Reading) -> Iterator[tuple[dict[str, str], str]]:
    """The rows of the first sheet with a known column, or else of the first that holds anything."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > WORKBOOK_LIMIT:
                raise InputError(f"{path} unpacks to over the limit of {WORKBOOK_LIMIT:,} bytes. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # of styles and other parts that are not read
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            heads = {sheet: list(islice(_cells(sheet), headers.HEAD_ROWS)) for sheet in book.worksheets}
            filled = [sheet for sheet, head in heads.items() if any(map(headers.width, head))]
            named = [sheet for sheet in filled if headers.named_header(heads[sheet], reading.columns) is not None]
            for sheet in (named or filled)[:1]:
                if len(filled) > 1:
                    reading.warn(f"{path} has {len(filled)} sheets. Only {sheet.title!r} is read.")
                yield from _rows(sheet, heads[sheet], str(path), reading)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook can fail in zipfile, the XML parser or openpyxl
        raise InputError(f"Cannot read {path} as a workbook ({first_line(error)}). Save it again.") from error


def _cells(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state a wrong size, which would hide rows
    for row in sheet.iter_rows():
        yield ["" if cell.value is None else unescape(as_shown(cell.value, cell.number_format)) for cell in row]


def _rows(sheet: Any, head: list[list[str]], name: str, reading: Reading) -> Iterator[tuple[dict[str, str], str]]:
    size = max(map(headers.width, head))

    def padded(cells: list[str]) -> list[str]:
        return [*cells[:size], *[""] * (size - len(cells))]

    head = list(map(padded, head))
    place = headers.named_header(head, reading.columns)
    if place is None:
        place = (headers.widest_header(head) or (0, headers.first_filled(head)))[1]
    rows = chain(head[place:], map(padded, islice(_cells(sheet), len(head), None)))
    numbered = ((cells, f"{name}, row {number}") for number, cells in enumerate(rows, place + 1))
    return headers.table_rows(head[:place], numbered, name, reading)
