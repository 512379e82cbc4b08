"""Failures to write the checkpoints and the models of `posbias train`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posbias.errors import PosbiasError, first_line


@contextmanager
def saving_into(folder: Path) -> Iterator[None]:
    """Explain a failure to fill `folder`, and free the room that its unfinished files take."""
    try:
        yield
    except Exception as error:  # torch, safetensors and tokenizers each report a full disk in their own way
        shutil.rmtree(folder, ignore_errors=True)
        raise PosbiasError(
            f"Cannot write {folder} ({first_line(error)}). Check that the disk has room. What was saved before "
            "is intact."
        ) from error
