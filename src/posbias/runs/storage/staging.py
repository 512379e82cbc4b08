"""Replacing a result as a whole. The new files wait in a hidden folder, and move in only once all are complete."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from posbias.errors import InputError
from posbias.runs.storage import names
from posbias.runs.storage.atomic import PARTIAL, write_text, writing
from posbias.runs.storage.ownership import (
    BY_NAME,
    RESULT,
    Record,
    digest_of,
    is_inside,
    owned,
    read_record,
    write_record,
)

_SCRATCH = ".scratch"


class Staging:
    """The files of one run in `folder`. Any process may ask for paths. Only the folder's holder writes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stage = folder, folder / names.STAGE
        self.is_resumed = False
        """Whether the unfinished run in the folder, with all that it staged, is this one."""
        self.kept: set[str] = set()
        """The paths of the folder's result that go over into the new one."""

    @property
    def scratch(self) -> Path:
        """For what a stopped run resumes from, but is no part of the result."""
        return self.stage / _SCRATCH

    def begin(self) -> None:
        """Before the first write: drop any other unfinished run. A finished result stays."""
        with writing(self.folder):
            if not (self.folder / names.RECORD).exists():
                write_record(self.folder, read_record(self.folder))
            if not self.is_resumed:
                _drop_progress(self.folder)
            self.is_resumed = True

    def new(self, name: str) -> Path:
        """Where to write the folder `name` of the new result. Any earlier try is removed."""
        self.drop(name)
        return self.stage / name

    def drop(self, name: str) -> None:
        """Leave the folder `name` out of the new result."""
        shutil.rmtree(self.stage / name, ignore_errors=True)
        self.kept.discard(name)

    def keep(self, name: str, holding: str = "") -> Path:
        """Where this run's folder `name` is, staged or in place. It becomes part of the new result.

        A staged one that is not `holding` this file only amends the one in place.
        """
        if (self.stage / name / holding).exists():
            return self.stage / name
        self.kept.add(name)
        return self.folder / name

    def amend(self, name: str) -> Path:
        """Where to write files that replace or join those of a folder that is staged or kept."""
        with writing(self.stage / name):
            (self.stage / name).mkdir(parents=True, exist_ok=True)
        return self.stage / name

    def abandon(self) -> None:
        """Drop the unfinished run. A finished result stays."""
        _drop_progress(self.folder)
        self.is_resumed = False

    def nested(self, name: str) -> Path:
        """The place for a result of its own that belongs to this one, and that is extended where it stands."""
        write_record(self.folder, {**read_record(self.folder), name: RESULT})
        return self.folder / name

    def check_free(self, wanted: Collection[str]) -> None:
        """Refuse if writing these files would replace any of the user's."""
        record = {name: mark for name, mark in read_record(self.folder).items() if name in wanted}
        self._refuse(self._in_the_way(wanted, set(owned(self.folder, record))))

    def publish(self) -> None:
        """Make the staged files the result, and remove the old one but for what is `kept`."""
        with writing(self.folder):
            old, staged = read_record(self.folder), self._staged()
            stays = {name for name in old if any(_is_under(name, place) for place in self.kept)}.difference(staged)
            kept = {name: mark for name, mark in old.items() if name in stays}
            outdated = set(owned(self.folder, {name: mark for name, mark in old.items() if name not in kept}))
            blocked = self._in_the_way(staged, outdated | {name for name in kept if kept[name] == BY_NAME})
            self._refuse([name for name in blocked if not self._is_there_already(name)])
            moved = [name for name in staged if name not in blocked]
            commit = {"record": {**kept, **self._record(moved)}, "remove": sorted(outdated - set(moved)), "move": moved}
        try:
            write_text(self.folder / names.COMMIT, json.dumps(commit))
            settle(self.folder)
        except KeyboardInterrupt:
            settle(self.folder)
            raise

    def _staged(self) -> list[str]:
        """With the summary last."""
        paths = [path.relative_to(self.stage) for path in self.stage.rglob("*") if path.is_file()]
        staged = [p.as_posix() for p in paths if p.parts[0] != _SCRATCH and not any(map(_is_partial, p.parts))]
        return sorted(staged, key=lambda name: (name == names.SUMMARY, name))

    def _record(self, moved: Collection[str]) -> Record:
        results = [name.rpartition("/")[0] for name in moved if name.endswith(f"/{names.RECORD}")]
        files = [name for name in moved if not any(_is_under(name, result) for result in results)]
        marks = {name: digest_of(self.stage / name) if "/" in name else BY_NAME for name in files}
        return {**marks, **dict.fromkeys(results, RESULT)}

    def _in_the_way(self, wanted: Iterable[str], ours: Collection[str]) -> list[str]:
        def is_blocked(name: str) -> bool:
            parents = (self.folder / parent for parent in PurePosixPath(name).parents)
            is_taken = os.path.lexists(self.folder / name) and name not in ours
            return is_taken or not is_inside(self.folder, name) or any(parent.is_file() for parent in parents)

        return list(filter(is_blocked, wanted))

    def _is_there_already(self, name: str) -> bool:
        return (self.folder / name).is_file() and filecmp.cmp(self.folder / name, self.stage / name, shallow=False)

    def _refuse(self, blocked: list[str]) -> None:
        if blocked:
            raise InputError(
                f"The result needs the place of {self.folder / blocked[0]}, and what is there is not posbias's to "
                "replace. Move it out of the folder, and run the command again."
            )


def _is_under(name: str, place: str) -> bool:
    return PurePosixPath(name).is_relative_to(place)


def _is_partial(part: str) -> bool:
    return part.startswith(".") and part.endswith(PARTIAL)


def settle(folder: Path) -> None:
    """Carry out a commit, or what a kill has left of it."""
    if not (folder / names.COMMIT).is_file():
        return
    with writing(folder):
        commit = json.loads((folder / names.COMMIT).read_bytes())
        for name in commit["remove"]:
            if is_inside(folder, name):
                (folder / name).unlink(missing_ok=True)
                with suppress(OSError):  # the first folder that still holds something ends this
                    for parent in PurePosixPath(name).parents[:-1]:
                        (folder / parent).rmdir()
        for name in commit["move"]:
            if is_inside(folder, name) and (folder / names.STAGE / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / names.STAGE / name).replace(folder / name)
        write_record(folder, commit["record"])
        _drop_progress(folder)


def _drop_progress(folder: Path) -> None:
    for name in (names.JOURNAL, names.PROGRESS):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / names.STAGE, ignore_errors=True)
