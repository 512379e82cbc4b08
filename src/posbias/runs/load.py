"""`posbias.load`."""

import os
from pathlib import Path

from posbias.runs.result import Result
from posbias.runs.storage.folder import read_result


def load(folder: str | os.PathLike[str]) -> Result:
    """Read a saved result. This needs no torch, and runs no code from the folder.

    Args:
        folder: The folder that a command was given as `out`.
    """
    return Result(*read_result(Path(folder).expanduser()))
