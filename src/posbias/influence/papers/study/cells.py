"""Running the cells of a study, but for those whose saved results still hold."""

import gc
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from posbias.errors import PosbiasError, first_line
from posbias.influence.papers.study.grid import StudyCell
from posbias.runs.result import Result
from posbias.runs.run import Run
from posbias.runs.storage.folder import read_result
from posbias.runs.storage.inputs import refuse_inputs_in
from posbias.runs.storage.names import CELLS, PROGRESS, SUMMARY


def outcomes_of(
    run: Run, cells: Sequence[StudyCell], commands: Mapping[str, Callable[..., Result]], *, overwrite: bool
) -> list[dict[str, Any]]:
    is_replacing = run.team.first(lambda: _prepare(run, cells, overwrite))
    outcomes = []
    for number, cell in enumerate(cells, 1):
        run.tell(f"Cell {number} of {len(cells)}: {cell.command} {cell.model}, {cell.length} tokens")
        name, folder = f"{CELLS}/{cell.folder_name}", None
        if run.persistent:
            folder = run.staging.stage / name if is_replacing else run.team.first(partial(run.staging.nested, name))
        described = {key: getattr(cell, key) for key in ("model", "data", "length", "tables")}
        outcomes.append({**described, "folder": name, **_outcome(run, cell, commands[cell.command], folder)})
    if is_replacing and all("error" in outcome for outcome in outcomes):
        raise PosbiasError(f"Every cell failed, so the old result stays. The first said: {outcomes[0]['error']}")
    return outcomes


def _prepare(run: Run, cells: Sequence[StudyCell], overwrite: bool) -> bool:
    """Whether the cells are staged, because they replace those of an old result, which stay until all are done."""
    if not run.folder:
        return False
    refuse_inputs_in(run.folder, [name for cell in cells for name in (cell.model, cell.data)])
    is_replacing = overwrite and any((run.folder / name).exists() for name in (SUMMARY, CELLS))
    run.save(even_unchanged=True)
    staged = run.staging.stage / CELLS
    if is_replacing:
        staged.mkdir(parents=True)
    return run.staging.keep(CELLS) == staged


def _outcome(run: Run, cell: StudyCell, command: Callable[..., Result], folder: Path | None) -> dict[str, Any]:
    """The cell's `summary`, or its `error`."""
    name = f"{cell.model} on {cell.data or 'the built-in text'} at {cell.length} tokens"
    try:
        summary = run.team.first(lambda: _finished(cell, folder))
        if summary is None:
            options = {"data": cell.data, "length": cell.length, "prompts": cell.prompts, **cell.options}
            summary = command(cell.model, **options, out=folder, quiet=run.quiet).to_dict()
    except Exception as error:  # whatever stops one cell, the rest go on
        message = str(error) if isinstance(error, PosbiasError) else f"{type(error).__name__}: {first_line(error)}"
        run.warn(f"{name} failed: {message}")
        return {"error": message}
    finally:
        gc.collect()
    run.warnings += [text for warning in summary["warnings"] if (text := f"{name}: {warning}") not in run.warnings]
    return {"summary": summary}


def _finished(cell: StudyCell, folder: Path | None) -> dict[str, Any] | None:
    """A cell's saved summary, if its command would plainly only confirm it, after loading the model."""
    if folder is None or not (folder / SUMMARY).exists() or (folder / PROGRESS).exists():
        return None
    inputs = [Path(name) for name in (cell.model, cell.data) if name and os.path.exists(name)]  # noqa: PTH110
    changed = (file.stat().st_mtime for path in inputs for file in (path, *path.rglob("*")))
    if any(time > (folder / SUMMARY).stat().st_mtime for time in changed):
        return None
    summary, _ = read_result(folder)
    counts = summary["settings"]["prompts"], summary["settings"].get("blank_out_prompts", 0)
    return summary if counts == (cell.prompts, cell.options.get("blank_out_prompts", 0)) else None
