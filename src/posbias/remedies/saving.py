"""Where `posbias train` keeps its checkpoints and models, so that a summary never stands beside other weights."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from posbias.errors import PosbiasError, first_line
from posbias.models.source import no_progress_bars
from posbias.storage.atomic import PARTIAL, writing
from posbias.storage.folder import REPORT, SUMMARY


@contextmanager
def saving_into(folder: Path) -> Iterator[None]:
    """Explain a failure to fill `folder`, and free the room that its unfinished files take."""
    try:
        yield
    except Exception as error:  # torch, safetensors and tokenizers each report a full disk in their own way
        shutil.rmtree(folder, ignore_errors=True)
        raise PosbiasError(
            f"Cannot write {folder} ({first_line(error)}). Check that the disk has room, and run the command again "
            "without --overwrite: it goes on from what was saved before."
        ) from error


@dataclass(frozen=True)
class TrainingFolder:
    """New models wait under a hidden name until the result that describes them is about to be written."""

    root: Path

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def _waiting(self) -> Path:
        return self.root / f".models{PARTIAL}"

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def model(self, name: str) -> Path:
        """Of a model that this run has trained."""
        return waiting if (waiting := self._waiting / name).exists() else self.root / "models" / name

    def save(self, name: str, *parts: Any) -> None:
        with saving_into(folder := self._waiting / name), no_progress_bars():
            shutil.rmtree(folder, ignore_errors=True)
            for part in parts:
                part.save_pretrained(folder)

    def publish(self, new: Collection[str], dropped: Collection[str]) -> None:
        """Put the `new` models in their places, and remove the `dropped` ones of an earlier result."""
        models, new = self.root / "models", [name for name in new if (self._waiting / name).exists()]
        with writing(models):
            if outdated := [models / name for name in (*new, *dropped) if (models / name).exists()]:
                for name in (SUMMARY, REPORT):
                    (self.root / name).unlink(missing_ok=True)
            for folder in outdated:
                shutil.rmtree(folder)
            models.mkdir(exist_ok=True)
            for name in new:
                (self._waiting / name).replace(models / name)
        shutil.rmtree(self._waiting, ignore_errors=True)
