"""A result folder: who may write it, and writing and reading its summary and rows."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from posbias.errors import InputError, first_line
from posbias.runs.storage.atomic import PARTIAL, write_text, writing
from posbias.runs.storage.journal import journal_rows
from posbias.runs.storage.names import COMMIT, FIGURES, JOURNAL, LOCK, NEXT_ROWS, PROGRESS, ROWS, STAGE, SUMMARY
from posbias.runs.storage.ownership import is_result
from posbias.runs.storage.rows import Measured, damaged, place_rows, read_rows, write_rows
from posbias.runs.storage.staging import Staging, settle

FORMAT = 1


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder` for writing. It must be new, empty or a result folder that no other run holds."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the result.")
    created = not folder.exists()
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        _refuse_foreign(folder)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {folder}. Wait for it, or name another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from error
    try:
        settle(folder)
        yield
    finally:
        if created and not _contents(folder):
            with suppress(OSError):
                (folder / LOCK).unlink()
                folder.rmdir()
        lock.release()


def _contents(folder: Path) -> list[str]:
    names = sorted(path.name for path in folder.iterdir()) if folder.exists() else []
    return [name for name in names if name not in (LOCK, ".DS_Store") and not name.endswith(PARTIAL)]


def _refuse_foreign(folder: Path) -> None:
    names = _contents(folder)
    may_be_damaged = (folder / LOCK).exists() and (PROGRESS in names or {SUMMARY, ROWS} <= set(names))
    if names and not may_be_damaged and not is_result(folder):
        raise InputError(
            f"{folder} holds files that are not a posbias result (such as {names[0]}). Name a new or empty folder."
        )
    if JOURNAL in names and PROGRESS not in names:
        raise InputError(f"A run needs the name of {folder / JOURNAL}, which posbias did not write. Move that file.")


def write_result(staging: Staging, summary: Mapping[str, Any], measured: Measured, extras: Mapping[str, str]) -> None:
    """Write a finished result, with `extras` as further text files. The caller holds the folder."""
    staging.begin()
    with writing(staging.stage):
        staging.stage.mkdir(exist_ok=True)
    with suppress(InputError):
        if read_summary(staging.folder) == summary:
            staging.kept.add(FIGURES)
    write_rows(staging.stage / ROWS, measured, {"summary": _digest(summary)})
    for name, content in {**extras, SUMMARY: json.dumps(summary, allow_nan=False) + "\n"}.items():
        write_text(staging.stage / name, content)
    staging.publish()


def _current(folder: Path, name: str) -> Path:
    """A file of the result, also if a kill came while the files were moving in."""
    staged = folder / STAGE / name
    return staged if (folder / COMMIT).is_file() and staged.is_file() else folder / name


def _digest(summary: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(summary, sort_keys=True).encode()).hexdigest()


def check_format(path: Path, header: object) -> None:
    if not isinstance(header, dict) or type(header.get("format")) is not int:
        raise damaged(path, "it names no format")
    if header["format"] > FORMAT:
        raise InputError(
            f"{path} has the newer format {header['format']}; this posbias reads up to {FORMAT}. "
            "Upgrade posbias to open it."
        )
    if not isinstance(header.get("kind"), str) or not isinstance(header.get("settings"), dict):
        raise damaged(path, "its kind or settings are missing")


def read_summary(folder: Path) -> dict[str, Any]:
    path = _current(folder, SUMMARY)
    if not path.is_file():
        if (folder / PROGRESS).is_file():
            raise InputError(f"The run in {folder} is unfinished. Run its command again to resume it.")
        raise InputError(f"{folder} is not a result folder: it has no {SUMMARY}. Name one made with --out.")
    try:
        summary: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(path, first_line(error)) from error
    check_format(path, summary)
    return summary


def read_result(folder: Path) -> tuple[dict[str, Any], Measured]:
    summary = read_summary(folder)
    for path in (folder / NEXT_ROWS, _current(folder, ROWS)):
        if path.is_file():
            measured, header = read_rows(path)
            if header.get("summary") == _digest(summary):
                return summary, measured
    raise damaged(folder, f"{ROWS} is missing, or {SUMMARY} was changed after it was written")


def read_run(folder: Path) -> tuple[dict[str, Any], Measured] | None:
    """The header and rows of an unfinished run, or else those of the result, if the folder has either."""
    if (folder / PROGRESS).is_file():
        measured, header = read_rows(folder / PROGRESS)
        check_format(folder / PROGRESS, header)
        place_rows(measured.rows, journal_rows(folder / JOURNAL, header.get("journal")))
        return header, measured
    return read_result(folder) if (folder / SUMMARY).is_file() else None
