"""The plan of a study: from flags and a TOML file to the cells that each table needs."""

import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from posbias.corpus.files import Warn, read_small
from posbias.corpus.settings_files import known_fields
from posbias.errors import InputError, brief
from posbias.values import check_count, check_counts, check_length, check_numbers, listed

TABLES = range(3, 10)
_FILE_LIMIT = 1_000_000
_GRID = ("models", "data", "lengths", "prompts", "pack")
_ROLLOUT = ("mixing_rule", "rollout_rows", "drop_sink")
_SHARED = (*_ROLLOUT, "column", "encoding", "batch_size", "dtype", "device", "device_map", "seed", "trust_remote_code")
# A file cannot allow remote code: only the flag can.
_KEYS = (*_GRID, *_SHARED[:-1], "tables", "table", "scales", "blank_out_prompts")


@dataclass
class StudyCell:
    """One call of `profile` or `intervene`, which serves one or more tables."""

    command: str
    model: str
    data: str | None
    length: int
    options: dict[str, Any]
    prompts: int = 0
    tables: list[int] = field(default_factory=list)

    @property
    def folder_name(self) -> str:
        """Stays the same when the study grows, and changes with anything that changes the rows."""
        free = ("batch_size", "device", "device_map", "trust_remote_code", "blank_out_prompts")
        fixed = sorted(item for item in self.options.items() if item[0] not in free)
        digest = hashlib.sha256(repr((self.command, self.model, self.data, self.length, fixed)).encode())
        words = f"{self.command}-{Path(self.model).name}-{Path(self.data or 'built-in').stem}-{self.length}"
        return f"{re.sub(r'[^A-Za-z0-9.-]+', '_', words)[:100]}-{digest.hexdigest()[:8]}"


def read_study(path: Path, warn: Warn) -> dict[str, Any]:
    """A study file's settings, with paths that exist beside the file made to point there."""
    try:
        document = tomllib.loads(read_small(path, warn, _FILE_LIMIT))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {str(error)[:200]}. Mend it.") from error
    settings = known_fields(document, str(path), _KEYS)
    sections = known_fields(settings.get("table"), f"{path}: table", [str(number) for number in TABLES])
    settings["table"] = {key: known_fields(value, f"{path}: table.{key}", _GRID) for key, value in sections.items()}
    for section in (settings, *settings["table"].values()):
        for key in {"models", "data"} & section.keys():
            beside = {name: os.path.normpath(path.parent / name) for name in _names(key, section[key])}
            section[key] = [there if os.path.exists(there) else name for name, there in beside.items()]  # noqa: PTH110
    return settings


def _names(key: str, value: object) -> list[str]:
    names = listed(value)
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError(f"{key} must be a list of names or paths, not {brief(value)}.")
    return [os.fspath(name) for name in names]


def plan(settings: Mapping[str, Any]) -> list[StudyCell]:
    """Tables 3, 4 and 9 take the first length; 5 the other lengths; 6 to 8 the first length and corpus."""
    cells: dict[tuple[Any, ...], StudyCell] = {}
    shared = {key: settings[key] for key in _SHARED if key in settings}
    for table in check_counts("tables", settings.get("tables", TABLES), TABLES[0], TABLES[-1]):
        own = settings.get("table", {}).get(str(table), {})
        grid = {"lengths": 256, "prompts": 100, "pack": False, **settings, **own}
        models, lengths = (
            _names("models", grid.get("models")),
            [check_length("lengths", n) for n in listed(grid["lengths"])],
        )
        corpora: list[Any] = _names("data", grid.get("data")) or [None]
        if not models:
            raise InputError("A study needs models. Pass --models A,B, or a TOML file that lists them.")
        for switch in ("pack", "drop_sink"):
            if not isinstance(grid.get(switch, False), bool):
                raise InputError(f"{switch} must be true or false, without quotes.")
        if "lengths" not in own:
            lengths = lengths[1:] if table == 5 else lengths[:1]
        if "data" not in own and table in (6, 7, 8):
            corpora = corpora[:1]
        command = "intervene" if table in (7, 8) else "profile"
        for model, data, length in product(models, corpora, lengths):
            new = StudyCell(command, model, data, length, {**shared, "pack": grid["pack"]})
            cell = cells.setdefault((command, model, data, length, grid["pack"]), new)
            cell.tables.append(table)
            cell.prompts = max(cell.prompts, check_count("prompts", grid["prompts"]))
            cell.options.update(_needs(table, settings))
    if not cells:
        raise InputError("These tables need no runs: table 5 takes the lengths after the first. Add one to --lengths.")
    return list(cells.values())


def _needs(table: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    if table in (4, 9):
        return {"ablations": True}
    if table == 6:
        count = check_count("blank_out_prompts", settings.get("blank_out_prompts", 4))
        return {"blank_out": True, "blank_out_prompts": count}
    return {"scales": check_numbers("scales", settings.get("scales", (0.8, 1.2)), least=0)} if table in (7, 8) else {}
