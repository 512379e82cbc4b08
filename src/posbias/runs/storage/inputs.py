"""Keeping a command's inputs out of the folder that it writes."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from posbias.errors import InputError


def refuse_inputs_in(folder: Path, inputs: Iterable[object]) -> None:
    """`inputs` are the values of options that may name a file or a folder, or be a model that was loaded from one."""
    if not folder.is_dir():
        return
    for path in (path for given in inputs for path in _paths(given)):
        real = path.resolve()
        if any(place.samefile(folder) for place in (real, *real.parents)):
            raise InputError(
                f"The input {path} lies in the output folder {folder}, whose result gets replaced. Name another --out "
                "folder, or move the input."
            )


def _paths(given: object) -> Iterator[Path]:
    loaded_from = getattr(given, "name_or_path", None)
    if isinstance(loaded_from, str) and os.path.isfile(os.path.join(loaded_from, "config.json")):  # noqa: PTH113, PTH118
        given = loaded_from
    if not isinstance(given, str | os.PathLike) or not os.path.exists(name := os.path.expanduser(given)):  # noqa: PTH110, PTH111
        return
    yield (path := Path(name))
    with suppress(OSError):  # it is no folder
        yield from (inner for inner in path.iterdir() if inner.is_symlink() and inner.exists())
    with suppress(OSError, ValueError, LookupError, TypeError):  # it is no adapter
        base = json.loads((path / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        yield Path(base).expanduser().resolve(strict=True)
