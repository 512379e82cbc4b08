"""Running one cell of a study, unless its saved result still holds."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from posbias.errors import PosbiasError, first_line
from posbias.results.result import Result
from posbias.runs.run import Run
from posbias.settings.study import Cell
from posbias.storage.folder import PROGRESS, SUMMARY, read_result


def outcome_of(
    run: Run, cell: Cell, command: Callable[..., Result], folder: Path | None, overwrite: bool
) -> dict[str, Any]:
    """The cell's `summary`, or its `error`."""
    name = f"{cell.model} on {cell.data or 'the built-in text'} at {cell.length} tokens"
    try:
        summary = run.team.first(lambda: None if overwrite else _finished(cell, folder))
        if summary is None:
            options = {"data": cell.data, "length": cell.length, "prompts": cell.prompts, **cell.options}
            summary = command(cell.model, **options, out=folder, overwrite=overwrite, quiet=run.quiet).to_dict()
    except Exception as error:  # whatever stops one cell, the rest go on
        message = str(error) if isinstance(error, PosbiasError) else f"{type(error).__name__}: {first_line(error)}"
        run.warn(f"{name} failed: {message}")
        return {"error": message}
    finally:
        gc.collect()
    run.warnings += [text for warning in summary["warnings"] if (text := f"{name}: {warning}") not in run.warnings]
    return {"summary": summary}


def _finished(cell: Cell, folder: Path | None) -> dict[str, Any] | None:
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
