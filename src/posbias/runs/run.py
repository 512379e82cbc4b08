"""One run of a command: its rows so far, the loops that add to them, and the result that it ends with."""

import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from posbias.errors import CannotResume, PosbiasError
from posbias.runs.logbook import Logbook
from posbias.runs.progress import progress
from posbias.runs.result import Result, write_files
from posbias.runs.stopping import say_how_to_go_on
from posbias.runs.storage import folder as files
from posbias.runs.storage import names
from posbias.runs.storage.atomic import writing
from posbias.runs.storage.inputs import refuse_inputs_in
from posbias.runs.storage.journal import Journal
from posbias.runs.storage.rows import Measured, add_sums, place_rows, write_rows
from posbias.runs.storage.staging import Staging
from posbias.runs.team import Team, aligned_batches, current_team
from posbias.schema import Base, Row
from posbias.version import VERSION

Measurement: TypeAlias = Callable[[Sequence[Row]], Measured]
"""It turns a batch of prompts into one row of new values for each."""
Prompts: TypeAlias = Sequence[Row] | Mapping[int, Row]
"""Each is at the index of its row."""

_SAVING_SHARE = 0.05


class Run(Logbook):
    """Use it through `started`. Only the first process of a team has a `folder`."""

    def __init__(self, kind: str, team: Team, *, quiet: bool, is_dry: bool, out: Path | None) -> None:
        super().__init__(team, quiet=quiet, is_dry=is_dry)
        self.kind, self.persistent = kind, out is not None
        self.folder: Path | None = None
        """Where the rows are saved. Without `out`, paid replies get a temporary one."""
        self._staging = None if out is None else Staging(out)
        self._masked: Callable[[Row], Row] = lambda row: row
        self._has_measured = self._has_paid = False
        self._measured = self._saved = Measured([])
        self._next_save = 0.0
        self._adding: tuple[dict[int, Row], Measured] | None = None

    @property
    def measured(self) -> Measured:
        return self._measured

    @property
    def rows(self) -> Sequence[Row]:
        return self._measured.rows

    @property
    def staging(self) -> Staging:
        """This takes the further files of the result. `save` must come before the first of them."""
        assert self._staging, "this run has no folder"
        return self._staging

    def mask_with(self, masked: Callable[[Row], Row]) -> None:
        """Save each row only as `masked` gives it, without secrets."""
        self._masked = masked

    def rewrite(self, changed: Iterable[Row]) -> None:
        """Put each of these rows in the place of its `index`. This is for values that cost nothing to make again."""
        rows = list(self.rows)
        place_rows(rows, {row["index"]: row for row in changed})
        self._measured = Measured(rows, self._measured.sums)

    def expect(self, prompts: Sequence[Row], *, apart_from: Collection[str] = ()) -> None:
        """Refuse to resume rows that were made from other prompts than these."""
        if len(self.rows) > len(prompts):
            raise CannotResume.because(
                f"The output folder holds {len(self.rows):,} prompts, more than the {len(prompts):,} of this run"
            )
        for index, (row, prompt) in enumerate(zip(self.rows, prompts, strict=False)):
            for name, value in prompt.items() if row.keys() != {"index"} else ():
                stored: Any = row.get(name)
                is_same = np.array_equal(stored, value) if isinstance(value, np.ndarray) else stored == value
                if not is_same and name not in apart_from:
                    raise CannotResume.because(
                        f"The output folder holds a run on other data: prompt {index} differs in its {name}"
                    )

    def missing(self, prompts: Prompts, name: str) -> list[int]:
        """Give the indices of the prompts whose rows lack the value `name`."""
        return [index for index in _indices(prompts) if index >= len(self.rows) or name not in self.rows[index]]

    def measure(
        self,
        prompts: Prompts,
        measurement: Measurement,
        *,
        gives: str,
        batch_size: int,
        label: str = "Measuring",
        enough: Callable[[Sequence[Row]], bool] | None = None,
    ) -> Sequence[Row]:
        """Add a measurement's values to the row of each prompt that lacks the value `gives`, and give those rows.

        Several measurements can fill the same rows in turn. `enough` sees the first rows after each batch, and can end
        the loop early.
        """
        indices, left = _indices(prompts), self.missing(prompts, gives)
        done = len(indices) - len(left)
        if left and not (done and enough and enough(self.rows[:done])):
            batches = aligned_batches(indices, left, repeat(batch_size))
            with self._progress(label, len(indices), len(left)) as advance:
                for batch, new in self.team.shared(batches, lambda own: measurement([prompts[i] for i in own])):
                    self._add(prompts, batch, new)
                    done += len(batch)
                    advance(len(batch))
                    self._save_if_due()
                    if enough and enough(self.rows[:done]):
                        break
            self.save()
        return [self.rows[index] for index in indices[:done]]

    def collect(
        self, prompts: Prompts, arrivals: Iterable[Mapping[int, Row]], *, left: int, label: str, is_paid: bool
    ) -> None:
        """Add `left` rows of values. They arrive in batches and in any order, under their prompts' indices.

        A row that `is_paid` for is on disk before the next is taken, and JSON must be able to hold it.
        """
        with ExitStack() as stack:
            advance, journal = stack.enter_context(self._progress(label, len(prompts), left)), None
            for batch in arrivals:
                self._add(prompts, list(batch), Measured(list(batch.values())))
                self._has_paid |= is_paid
                if not is_paid:
                    self._save_if_due()
                elif journal:
                    for index in batch:
                        journal.append(self._masked(self.rows[index]))
                elif self.team.rank == 0:
                    # Only now, so that a run which is refused at its first request leaves nothing behind.
                    journal = Journal((self.folder or self._temporary_folder()) / names.JOURNAL)
                    self.save(journal=journal.name)
                    stack.enter_context(journal)
                advance(len(batch))
        self.save()

    @contextmanager
    def aside(self, name: str, kind: str = "") -> Iterator["Run"]:
        """Give a run for work that comes before this one's. Its rows survive a stop, and are no part of the result."""
        side = Run(kind or name, self.team, quiet=self.quiet, is_dry=False, out=None)

        def open_folder() -> tuple[dict[str, Any], Measured] | None:
            if not self.folder:
                self._temporary_folder()
            side.folder = self.staging.scratch / name
            self.save(even_unchanged=True)
            with writing(side.folder):
                side.folder.mkdir(parents=True, exist_ok=True)
            side._staging = Staging(side.folder)
            side.staging.is_resumed = True
            return files.read_run(side.folder)

        if earlier := self.team.first(open_folder):
            side._resume(*earlier)
        side.warnings = self.warnings
        try:
            yield side
        finally:
            with suppress(PosbiasError):  # a paid reply is in the journal anyway
                side.save()
            self._has_paid |= side._has_paid

    def finish(self, summary: Base) -> Result:
        """Complete the summary, and save the result if the run has a folder."""
        for warning in summary["warnings"]:
            self.warn(warning)
        versions = {"posbias": VERSION, "python": platform.python_version()}
        for name in ("numpy", "torch", "transformers"):
            if module := sys.modules.get(name):
                versions[name] = str(module.__version__)
        header = {"format": files.FORMAT, "kind": self.kind, "settings": {**self._settings, "versions": versions}}
        result = Result(
            {**header, **summary, "warnings": self.warnings}, Measured([]) if self.is_dry else self._shown()
        )
        # The others wait: if one of them left with a failed gate, the launcher would end the first as it writes.
        self.team.first(lambda: write_files(result, self.staging) if self.folder and self.persistent else None)
        return result

    def _shown(self) -> Measured:
        return Measured(list(map(self._masked, self.rows)), self._measured.sums)

    def _temporary_folder(self) -> Path:
        with writing(Path(tempfile.gettempdir())):
            self.folder = Path(tempfile.mkdtemp(prefix="posbias-"))
        self._staging = Staging(self.folder)
        self.tell(f"Until the run is complete, its replies are kept in {self.folder}.")
        return self.folder

    def _progress(self, label: str, total: int, left: int) -> AbstractContextManager[Callable[[int], None]]:
        if left < total and self.is_resumed:  # candidates can share prompts in a new run too
            self.tell(f"Resuming after {total - left:,} of {total:,} prompts.")
        return progress(label, total, total - left, quiet=self.quiet)

    def _save_if_due(self) -> None:
        if time.monotonic() >= self._next_save:
            self.save()

    def _add(self, prompts: Prompts, batch: list[int], new: Measured) -> None:
        rows = self._measured.rows
        changed = {
            index: {"index": index, **prompts[index], **(rows[index] if index < len(rows) else {}), **values}
            for index, values in zip(batch, new.rows, strict=True)
        }
        # Noted in one assignment, and finished by `save` after a Ctrl-C, so that the sums never part from their rows.
        self._has_measured = True
        self._adding = changed, Measured(rows, add_sums(self._measured.sums, new.sums))
        self._finish_adding()

    def _finish_adding(self) -> None:
        if self._adding:
            changed, measured = self._adding
            place_rows(measured.rows, changed)
            self._measured = measured
            self._adding = None

    def save(self, *, even_unchanged: bool = False, journal: str | None = None) -> None:
        """Put the rows so far on disk. `even_unchanged` marks the folder as ours before there are rows."""
        self._finish_adding()
        if self.folder is None or (self._measured is self._saved and not even_unchanged):
            return
        began = time.monotonic()
        header = {"format": files.FORMAT, "kind": self.kind, "settings": {**self._earlier, **self._settings}}
        self.staging.begin()
        write_rows(self.folder / names.PROGRESS, self._shown(), {**header, "journal": journal})
        with writing(self.folder / names.JOURNAL):
            (self.folder / names.JOURNAL).unlink(missing_ok=True)
        self._saved = self._measured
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
            raise CannotResume.because(f"The output folder holds a result of `posbias {header['kind']}`")
        self._resume_settings(header["settings"])
        self._measured = self._saved = measured


def _indices(prompts: Prompts) -> Sequence[int]:
    return list(prompts) if isinstance(prompts, Mapping) else range(len(prompts))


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
    is_dry: bool = False,
) -> Iterator[Run]:
    """Begin or resume a run. `settings` are required to match; `alone` ignores a launcher's processes.

    None of the `inputs` may lie in `out`. `joined` is that of `current_team`. A run that `is_dry` sees what `out`
    holds, and writes nothing.
    """
    folder = None if out is None else Path(out).expanduser()
    run = Run(kind, Team() if alone else current_team(joined), quiet=quiet, is_dry=is_dry, out=folder)
    with ExitStack() as stack:

        def open_folder() -> tuple[dict[str, Any], Measured] | None:
            if folder is None:
                return None
            refuse_inputs_in(folder, inputs)
            if not is_dry:
                stack.enter_context(files.claimed(folder))
                run.folder = folder
                run.staging.is_resumed = not overwrite and (folder / names.PROGRESS).exists()
            return None if overwrite else files.read_run(folder)

        if earlier := run.team.first(open_folder):
            run._resume(*earlier)
        run.require(**settings)
        try:
            yield run
        except BaseException as error:
            run._stop(error, overwrite=overwrite)
            raise
    if run.folder and not run.persistent:
        shutil.rmtree(run.folder, ignore_errors=True)
