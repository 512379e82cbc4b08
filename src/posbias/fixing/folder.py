"""What a fix keeps in its folder beside the result."""

import shutil
from pathlib import Path

from posbias.errors import InputError
from posbias.runs.run import Run
from posbias.storage.atomic import writing
from posbias.storage.folder import REPORT, SUMMARY

CORRECTIONS, MODEL = "corrections", "model"


def check_folder(folder: Path, model: object) -> None:
    """The folder `model` gets replaced, so it must be one that an earlier fix wrote, and not the model to be fixed."""
    checkpoint, name = folder / MODEL, getattr(model, "name_or_path", model)
    is_source = isinstance(name, str | Path) and Path(name).expanduser().resolve() == checkpoint.resolve()
    if checkpoint.exists() and (is_source or not (folder / CORRECTIONS).is_dir()):
        raise InputError(f"The corrected model would replace {checkpoint}. Name another --out folder.")


def prepare_folder(run: Run, folder: Path) -> None:
    """A run that starts afresh removes the corrections and the model of the one before, and their proof."""

    def prepare() -> None:
        with writing(folder / CORRECTIONS):
            if "tried" not in run.earlier and (folder / CORRECTIONS).exists():
                for name in (SUMMARY, REPORT):
                    (folder / name).unlink(missing_ok=True)
                shutil.rmtree(folder / MODEL, ignore_errors=True)
                shutil.rmtree(folder / CORRECTIONS)
            (folder / CORRECTIONS).mkdir(exist_ok=True)

    run.save(even_unchanged=True)
    run.team.first(prepare)
