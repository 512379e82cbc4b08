"""A result folder: which files are ours, who may write it, and the order that survives a kill."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from posbias.errors import InputError, first_line
from posbias.storage.atomic import PARTIAL, write_text, writing
from posbias.storage.journal import journal_rows
from posbias.storage.rows import Measured, damaged, place_rows, read_rows, write_rows

FORMAT = 1
SUMMARY, ROWS, PROGRESS, REPORT = "summary.json", "rows.npz", "progress.npz", "report.html"
JOURNAL = "progress.jsonl"
_NEXT_ROWS, _LOCK = ".rows.next.npz", ".posbias.lock"
_OPTIONAL = re.compile(r"rows\.jsonl|accuracy\.csv|rollout(-content)?\.yaml|table[3-9]\.(csv|md|tex)")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder` for writing. It must be new, empty or a result folder that no other run holds."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the result.")
    created = not folder.exists()
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        _refuse_foreign(folder)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {folder}. Wait for it, or name another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from error
    try:
        yield
    finally:
        if created and not _contents(folder):
            with suppress(OSError):
                (folder / _LOCK).unlink()
                folder.rmdir()
        lock.release()


def _contents(folder: Path) -> list[str]:
    names = sorted(path.name for path in folder.iterdir()) if folder.exists() else []
    return [name for name in names if name not in (_LOCK, _NEXT_ROWS, ".DS_Store") and PARTIAL not in name]


def _refuse_foreign(folder: Path) -> None:
    names = _contents(folder)
    if not names or PROGRESS in names:
        return
    if SUMMARY not in names or not (ROWS in names or (folder / _NEXT_ROWS).exists()):
        raise InputError(
            f"{folder} holds files that are not a posbias result (such as {names[0]}). Name a new or empty folder."
        )


def write_result(folder: Path, summary: Mapping[str, Any], measured: Measured, extras: Mapping[str, str]) -> None:
    """Write a finished result, with `extras` as further text files. The caller holds the folder."""
    # The summary's rename is the commit: until then the old summary and the old rows still belong together.
    with writing(folder):
        _settle(folder)
        write_rows(folder / _NEXT_ROWS, measured, {"summary": _digest(summary)})
        write_text(folder / SUMMARY, json.dumps(summary, allow_nan=False) + "\n")
        (folder / _NEXT_ROWS).replace(folder / ROWS)
    for path in folder.iterdir():
        if _OPTIONAL.fullmatch(path.name) and path.name not in extras:  # of the result that this one replaces
            path.unlink()
    for name, content in extras.items():
        write_text(folder / name, content)
    (folder / JOURNAL).unlink(missing_ok=True)
    (folder / PROGRESS).unlink(missing_ok=True)


def _settle(folder: Path) -> None:
    """Finish the rename of a write that was killed just after its commit."""
    if (folder / _NEXT_ROWS).exists():
        with suppress(InputError):
            if read_rows(folder / _NEXT_ROWS)[1].get("summary") == _digest(read_summary(folder)):
                (folder / _NEXT_ROWS).replace(folder / ROWS)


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
    path = folder / SUMMARY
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
    for name in (_NEXT_ROWS, ROWS):
        if (folder / name).is_file():
            measured, header = read_rows(folder / name)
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
