"""Rows that came after `progress.npz` was written, appended a line at a time so that a kill loses none."""

import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

from posbias.runs.storage.atomic import writing
from posbias.schema import Row


class Journal:
    """Its first line is a random `name`, which `progress.npz` repeats. A journal of any other run is thus ignored."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, secrets.token_hex(8)

    def __enter__(self) -> Self:
        with writing(self._path):
            self._file = self._path.open("w", encoding="ascii")
        self.append({"journal": self.name})
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # on a full disk, `append` has already said so
            self._file.close()

    def append(self, row: Row) -> None:
        with writing(self._path):
            self._file.write(json.dumps(row) + "\n")
            self._file.flush()


def journal_rows(path: Path, name: str | None) -> dict[int, Row]:
    """The rows by index, up to a last line that a kill cut short."""
    rows: dict[int, Row] = {}
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        if json.loads(file.readline()) == {"journal": name}:
            for row in map(json.loads, file):
                rows[row["index"]] = row
    return rows
