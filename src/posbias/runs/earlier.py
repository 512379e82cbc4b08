"""Reading a saved run, with the settings that the version which made it did not record yet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from posbias.storage import folder as files
from posbias.storage.journal import journal_rows
from posbias.storage.rows import Measured, place_rows, read_rows


def completed(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {"correction": None} if "revision" in settings else {}
    if kind in ("profile", "intervene"):
        implied["drop_sink"] = False
        if settings.get("kernel"):
            implied["rollout_rows"] = "all"
    if kind == "intervene":
        implied["head_scales"] = []
    if kind != "retrieve":
        return {**implied, **settings}
    # The first release saved no name for the paper's rule, and a name only for a function.
    implied.update(prompt_rules=1, influence_target="first token", scorer_is_function=bool(settings.get("scorer")))
    implied.update(system=None, item_template=None, columns=None)
    if "base_url" in settings:
        implied["chat_template"] = True
    return {**implied, **settings, "scorer": settings.get("scorer") or "study"}


def saved_run(folder: Path) -> tuple[dict[str, Any], Measured] | None:
    if (folder / files.PROGRESS).is_file():
        measured, header = read_rows(folder / files.PROGRESS)
        files.check_format(folder / files.PROGRESS, header)
        place_rows(measured.rows, journal_rows(folder / files.JOURNAL, header.get("journal")))
        return header, measured
    return files.read_result(folder) if (folder / files.SUMMARY).is_file() else None
