"""One run of a command: its settings, its rows so far, and the loop that adds to them."""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from posbias.errors import InputError, PosbiasError, brief
from posbias.flags import for_caller
from posbias.runs.progress import progress
from posbias.runs.stopping import say_how_to_go_on
from posbias.runs.team import Team, current_team
from posbias.storage import folder as files
from posbias.storage import names
from posbias.storage.atomic import writing
from posbias.storage.inputs import refuse_inputs_in
from posbias.storage.journal import Journal
from posbias.storage.rows import Measured, Row, add_sums, place_rows, write_rows
from posbias.storage.staging import Staging
from posbias.version import RULES

T = TypeVar("T")
Measurement: TypeAlias = Callable[[Sequence[Row]], Measured]
"""Turns a batch of prompts into one row of new values for each."""

_log = logging.getLogger("posbias")
_SAVING_SHARE = 0.05
_REMEDY = "Name another --out folder, or pass --overwrite to start afresh."


class Run:
    """Use through `started`. Only the first process of a team has a `folder`."""

    def __init__(self, kind: str, team: Team, *, quiet: bool, out: Path | None) -> None:
        self.kind, self.team, self.persistent = kind, team, out is not None
        self.quiet = quiet or team.rank > 0
        self.folder: Path | None = None
        """Where the rows are saved. Without `out`, paid replies get a temporary one."""
        self._staging = None if out is None else Staging(out)
        self.masked: Callable[[Row], Row] = lambda row: row
        """A row as it may be saved or shown, without secrets."""
        self._has_measured = self._has_paid = False
        self.is_dry = False
        """Whether the run may neither write nor ask anything."""
        self.settings: dict[str, Any] = {"rules": RULES}
        self.warnings: list[str] = []
        self.measured = Measured([])
        self.earlier: dict[str, Any] = {}
        """The settings of the run that this one resumes."""
        self._saved = self.measured
        self._next_save = 0.0
        self._adding: tuple[dict[int, Row], Measured] | None = None

    @property
    def staging(self) -> Staging:
        """For further files of the result. `save` must come before the first of them."""
        assert self._staging, "this run has no folder"
        return self._staging

    def tell(self, message: str) -> None:
        if self.quiet:
            return
        message = for_caller(message)
        if _log.isEnabledFor(logging.INFO):
            _log.info(message)
        else:  # like the progress bar, this is shown without any set-up of logging
            print(message, file=sys.stderr)

    def warn(self, message: str) -> None:
        """Say something now, and keep it for the summary."""
        if (message := for_caller(message)) not in self.warnings:
            self.warnings.append(message)
            if self.team.rank == 0:
                _log.warning(message)

    def require(self, settings: Mapping[str, Any]) -> None:
        """Record settings that the rows depend on, and refuse to resume rows made with others."""
        settings = json.loads(json.dumps(settings, default=lambda value: value.item()))  # as they will be stored
        changes = [
            f"{name} was {_shown(self.earlier[name])} and is now {_shown(value)}"
            for name, value in settings.items()
            if name in self.earlier and self.earlier[name] != value
        ]
        if changes:
            raise InputError(f"The output folder holds another run: {'; '.join(changes)}. {_REMEDY}")
        self.settings.update(settings)

    def choose(self, name: str, decide: Callable[[], T]) -> T:
        """An automatic choice: made once, and reused by every process and every resume."""
        choice: T = self.earlier[name] if name in self.earlier else self.team.first(decide)
        self.settings[name] = choice
        return choice

    def expect(self, prompts: Sequence[Row], *, apart_from: Collection[str] = ()) -> None:
        """Refuse to resume rows that were made from other prompts than these."""
        rows = self.measured.rows
        if len(rows) > len(prompts):
            raise InputError(
                f"The output folder holds {len(rows):,} prompts, more than the {len(prompts):,} of this run. " + _REMEDY
            )
        for index, (row, prompt) in enumerate(zip(rows, prompts, strict=False)):
            for name, value in prompt.items() if row.keys() != {"index"} else ():
                stored = row.get(name)
                same = np.array_equal(stored, value) if isinstance(value, np.ndarray) else stored == value  # type: ignore[arg-type]
                if not same and name not in apart_from:
                    raise InputError(
                        f"The output folder holds a run on other data: prompt {index} differs in its {name}. {_REMEDY}"
                    )

    def missing(self, prompts: Sequence[Row], name: str) -> list[int]:
        """The indices of the prompts whose rows lack the value `name`."""
        rows = self.measured.rows
        return [index for index in range(len(prompts)) if index >= len(rows) or name not in rows[index]]

    def measure(
        self,
        prompts: Sequence[Row],
        measurement: Measurement,
        *,
        gives: str,
        batch_size: int,
        label: str = "Measuring",
        enough: Callable[[list[Row]], bool] | None = None,
        only: Sequence[int] | None = None,
    ) -> list[Row]:
        """Add a measurement's values to the row of each prompt that lacks the value `gives`.

        Several measurements can fill the same rows in turn. `enough` sees the rows after each batch, and
        can end the loop early. Batches start at multiples of `batch_size`, so a resumed or shared run
        repeats the arithmetic of an unbroken one. With `only`, just the prompts of those indices are measured.
        """
        rows = self.measured.rows
        order = {index: place for place, index in enumerate(range(len(prompts)) if only is None else only)}
        left = [index for index in self.missing(prompts, gives) if index in order]
        done = left[0] if left else len(prompts)
        if not left or (done and enough and enough(rows[:done])):
            return rows[:done]
        done = self._resuming(len(order), len(left))
        batches = [list(batch) for _, batch in groupby(left, key=lambda index: order[index] // batch_size)]
        with progress(label, len(order), done, quiet=self.quiet) as advance:
            for batch, new in self._results(prompts, batches, measurement):
                self._add(prompts, batch, new)
                done += len(batch)
                advance(len(batch))
                if time.monotonic() >= self._next_save:
                    self.save()
                if enough and enough(self.measured.rows[:done]):
                    break
        self.save()
        return self.measured.rows[:done]

    def collect(self, prompts: Sequence[Row], arrivals: Iterable[tuple[int, Row]], *, left: int, label: str) -> None:
        """Add `left` rows of values that JSON can hold, which arrive in any order with their prompts' indices.

        Each is on disk before the next is taken, for rows that are too dear to make twice.
        """
        if not left:
            return
        done = self._resuming(len(prompts), left)
        with ExitStack() as stack:
            advance = stack.enter_context(progress(label, len(prompts), done, quiet=self.quiet))
            journal = None
            for index, values in arrivals:
                self._add(prompts, [index], Measured([values]))
                self._has_paid = True
                if journal:
                    journal.append(self.masked(self.measured.rows[index]))
                elif self.team.rank == 0:
                    # Only now, so that a run which is refused at its first request leaves nothing behind.
                    journal = Journal((self.folder or self._temporary_folder()) / names.JOURNAL)
                    self.save(journal=journal.name)
                    stack.enter_context(journal)
                advance(1)
        self.save()

    def _temporary_folder(self) -> Path:
        with writing(Path(tempfile.gettempdir())):
            self.folder = Path(tempfile.mkdtemp(prefix="posbias-"))
        self._staging = Staging(self.folder)
        self.tell(f"Until the run is complete, its replies are kept in {self.folder}.")
        return self.folder

    def shared_out(
        self, prompts: Sequence[Row], left: Sequence[int], measure: Callable[[Row], Row]
    ) -> Iterator[tuple[int, Row]]:
        """Arrivals for `collect`, from one prompt at a time in each process."""
        turns = self._results(prompts, [[index] for index in left], lambda own: Measured([measure(own[0])]))
        return ((batch[0], new.rows[0]) for batch, new in turns)

    def _resuming(self, total: int, left: int) -> int:
        if done := total - left:
            self.tell(f"Resuming after {done:,} of {total:,} prompts.")
        return done

    def _results(
        self, prompts: Sequence[Row], batches: list[list[int]], measurement: Measurement
    ) -> Iterator[tuple[list[int], Measured]]:
        for start in range(0, len(batches), self.team.size):
            turn = batches[start : start + self.team.size]
            own = [prompts[index] for batch in turn[self.team.rank : self.team.rank + 1] for index in batch]
            yield from zip(turn, self.team.each(partial(measurement, own) if own else _nothing), strict=False)

    def _add(self, prompts: Sequence[Row], batch: list[int], new: Measured) -> None:
        rows = self.measured.rows
        changed = {
            index: {"index": index, **prompts[index], **(rows[index] if index < len(rows) else {}), **values}
            for index, values in zip(batch, new.rows, strict=True)
        }
        # Noted in one assignment, and finished by `save` after a Ctrl-C, so that the sums never part from their rows.
        self._has_measured = True
        self._adding = changed, Measured(rows, add_sums(self.measured.sums, new.sums))
        self._finish_adding()

    def _finish_adding(self) -> None:
        if self._adding:
            changed, measured = self._adding
            place_rows(measured.rows, changed)
            self.measured = measured
            self._adding = None

    def save(self, *, even_unchanged: bool = False, journal: str | None = None) -> None:
        """Put the rows so far on disk. `even_unchanged` marks the folder as ours before there are rows."""
        self._finish_adding()
        if self.folder is None or (self.measured is self._saved and not even_unchanged):
            return
        began = time.monotonic()
        header = {"format": files.FORMAT, "kind": self.kind, "settings": {**self.earlier, **self.settings}}
        self.staging.begin()
        rows = Measured(list(map(self.masked, self.measured.rows)), self.measured.sums)
        write_rows(self.folder / names.PROGRESS, rows, {**header, "journal": journal})
        with writing(self.folder / names.JOURNAL):
            (self.folder / names.JOURNAL).unlink(missing_ok=True)
        self._saved = self.measured
        self._next_save = began + (time.monotonic() - began) / _SAVING_SHARE

    def _stop(self, error: BaseException, *, overwrite: bool) -> None:
        """Save what there is, and let the error say how to go on from it."""
        out = self.folder if self.persistent else None
        with suppress(PosbiasError):  # the first failure is the one to report
            try:
                if self._has_measured:
                    self.save(even_unchanged=self._has_paid)
            except PosbiasError:
                if not self._has_paid:
                    raise
                self._temporary_folder()  # which may be on a disk that still has room
                self.save(even_unchanged=True)
        if self.folder and self.staging.is_resumed and (self.folder / names.PROGRESS).exists():
            is_out = self.folder == out
            say_how_to_go_on(error, self.folder, is_out=is_out, overwrite=overwrite, has_paid=self._has_paid)

    def _resume(self, header: Mapping[str, Any], measured: Measured) -> None:
        if header["kind"] != self.kind:
            raise InputError(f"The output folder holds a result of `posbias {header['kind']}`. {_REMEDY}")
        if header["settings"].get("rules") != RULES:
            raise InputError(
                "The output folder holds a run of another version of posbias, which made its prompts or rows by other "
                f"rules. A finished one still opens, but it cannot be extended. {_REMEDY}"
            )
        self.earlier = header["settings"]
        self.measured = self._saved = measured


def _nothing() -> Measured:
    return Measured([])


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else brief(value)


@contextmanager
def started(
    kind: str,
    settings: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    quiet: bool,
    inputs: Iterable[object] = (),
    alone: bool = False,
    joined: bool = False,
    read_only: bool = False,
) -> Iterator[Run]:
    """Begin or resume a run. `settings` are required to match; `alone` ignores a launcher's processes.

    None of the `inputs` may lie in `out`. `joined` is that of `current_team`. A `read_only` run sees what `out` holds,
    and writes nothing.
    """
    folder = None if out is None else Path(out).expanduser()
    run = Run(kind, Team() if alone else current_team(joined), quiet=quiet, out=folder)
    run.is_dry = read_only
    with ExitStack() as stack:

        def open_folder() -> tuple[dict[str, Any], Measured] | None:
            if folder is None:
                return None
            refuse_inputs_in(folder, inputs)
            if not read_only:
                stack.enter_context(files.claimed(folder))
                run.folder = folder
                run.staging.is_resumed = not overwrite and (folder / names.PROGRESS).exists()
            return None if overwrite else files.read_run(folder)

        if earlier := run.team.first(open_folder):
            run._resume(*earlier)
        run.require(settings)
        try:
            yield run
        except BaseException as error:
            run._stop(error, overwrite=overwrite)
            raise
    if run.folder and not run.persistent:
        shutil.rmtree(run.folder, ignore_errors=True)
