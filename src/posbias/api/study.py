"""`posbias.study`."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from posbias.api.finish import finish
from posbias.api.intervene import intervene
from posbias.api.profile import profile
from posbias.errors import PosbiasError, first_line
from posbias.results.result import Result, strict
from posbias.results.study import summarise
from posbias.runs.run import Run, started
from posbias.settings.study import Cell, plan, read_study
from posbias.storage.folder import PROGRESS, SUMMARY, Summary, read_result


def study(
    config: str | os.PathLike[str] | None = None,
    *,
    models: str | Sequence[str] | None = None,
    data: str | Sequence[str | os.PathLike[str]] | None = None,
    lengths: str | int | Sequence[int] | None = None,
    tables: str | int | Sequence[int] | None = None,
    prompts: int | None = None,
    pack: bool | None = None,
    column: str | None = None,
    encoding: str | None = None,
    scales: str | Sequence[float] | None = None,
    blank_out_prompts: int | None = None,
    mixing_rule: str | None = None,
    rollout_rows: int | str | None = None,
    drop_sink: bool | None = None,
    batch_size: int | str | None = None,
    dtype: str | None = None,
    device: str | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Run the structural paper's tables 3 to 9 over a grid of models, corpora and lengths.

    `config` is a TOML file with the same keys as the arguments, which override it. Each cell is a result of its
    own under `out/cells`, and is kept. A cell that fails has an `error` in the summary's `cells`.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    with started("study", {}, out=out, overwrite=overwrite, quiet=quiet) as run:
        settings = read_study(Path(config).expanduser(), run.warn) if config else {}
        settings.update({k: v for k, v in flags.items() if k not in ("config", "out", "overwrite", "quiet")})
        cells = plan(settings)
        run.settings.update(strict(settings))
        run.settings["models"] = list(dict.fromkeys(cell.model for cell in cells))
        run.settings["data"] = list(dict.fromkeys(cell.data for cell in cells))
        run.save(even_unchanged=True)
        found = []
        for number, cell in enumerate(cells, 1):
            run.tell(f"Cell {number} of {len(cells)}: {cell.command} {cell.model}, {cell.length} tokens")
            folder = Path(out).expanduser() / "cells" / cell.folder_name if out else None
            described = {name: getattr(cell, name) for name in ("model", "data", "length", "tables")}
            found.append({**described, "folder": f"cells/{cell.folder_name}", **_outcome(run, cell, folder, overwrite)})
        return finish(run, summarise(found))


def _outcome(run: Run, cell: Cell, folder: Path | None, overwrite: bool) -> dict[str, Any]:
    name = f"{cell.model} on {cell.data or 'the built-in text'} at {cell.length} tokens"
    try:
        summary = run.team.first(lambda: None if overwrite else _finished(cell, folder))
        if summary is None:
            command: Any = profile if cell.command == "profile" else intervene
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


def _finished(cell: Cell, folder: Path | None) -> Summary | None:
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
