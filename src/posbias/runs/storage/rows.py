"""Rows, one a prompt, and their `.npz` file. docs/running.md describes the layout."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posbias.errors import InputError, first_line
from posbias.runs.storage.atomic import replacing
from posbias.schema import Row


@dataclass(frozen=True)
class Measured:
    """Rows, and sums over them of arrays too large to keep for each prompt."""

    rows: list[Row]
    sums: Mapping[str, NDArray[Any]] = field(default_factory=dict)


def rows_from(columns: Mapping[str, NDArray[Any]]) -> Measured:
    """Rows from arrays whose first axis is the prompt."""
    return Measured([dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)])


def add_sums(a: Mapping[str, NDArray[Any]], b: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {**a, **{name: a[name] + value if name in a else value for name, value in b.items()}}


def plain_fields(row: Row) -> Row:
    """The values of a row that are not arrays."""
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in row.items()
        if not isinstance(value, np.ndarray)
    }


def fingerprint(rows: Iterable[Row]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        for name, value in sorted(row.items()):
            digest.update(f"{name}={value.tolist() if isinstance(value, np.ndarray) else value!r};".encode())
    return digest.hexdigest()[:16]


def write_rows(path: Path, measured: Measured, header: Mapping[str, Any]) -> None:
    rows = measured.rows
    names = sorted({name for row in rows for name, value in row.items() if isinstance(value, np.ndarray)})
    arrays = {f"sums/{name}": value for name, value in measured.sums.items()}
    shapes = {}
    for name in names:
        values = [row.get(name) for row in rows]
        arrays[f"rows/{name}"] = np.concatenate([v.ravel() for v in values if isinstance(v, np.ndarray)])
        shapes[name] = [v.shape if isinstance(v, np.ndarray) else None for v in values]
    index = {"header": header, "shapes": shapes, "fields": [plain_fields(row) for row in rows]}
    arrays["index"] = np.frombuffer(json.dumps(index).encode(), dtype=np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_rows(path: Path) -> tuple[Measured, dict[str, Any]]:
    """The rows and the header of a file. Nothing in it is ever unpickled."""
    try:
        with path.open("rb") as raw, np.load(raw, allow_pickle=False) as file:
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in file.zip.infolist()):
                raise ValueError("it was repacked with compression")
            index = json.loads(file["index"].tobytes())
            rows: list[Row] = [dict(fields) for fields in index["fields"]]
            for name, shapes in index["shapes"].items():
                flat, start = file[f"rows/{name}"], 0
                for row, shape in zip(rows, shapes, strict=True):
                    if shape is not None:
                        stop = start + int(np.prod(shape))
                        row[name], start = flat[start:stop].reshape(shape), stop
            sums = {key.removeprefix("sums/"): file[key] for key in file.files if key.startswith("sums/")}
            return Measured(rows, sums), dict(index["header"])
    except Exception as error:  # a damaged archive can fail in any of zipfile, NumPy and json
        raise damaged(path, first_line(error)) from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}). Restore it from a copy, or run the command again with --overwrite."
    )


def place_rows(rows: list[Row], changed: Mapping[int, Row]) -> None:
    """A row that has not come yet, although a later one has, holds only its index."""
    for index, row in changed.items():
        rows.extend({"index": gap} for gap in range(len(rows), index + 1))
        rows[index] = row
