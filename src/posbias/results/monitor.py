"""The summary of a `ProfileCallback`, whose rows hold a gradient `step<N>` for each step measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from posbias.results import estimates
from posbias.results.verdict import verdict
from posbias.storage.rows import Row


def steps_of(rows: Sequence[Row]) -> list[int]:
    return sorted(int(name[4:]) for name in (rows[0] if rows else ()) if name.startswith("step"))


def until(rows: Sequence[Row], step: int) -> list[Row]:
    """The rows without `step` and any later one."""
    dropped = {f"step{later}" for later in steps_of(rows) if later >= step}
    return [{name: value for name, value in row.items() if name not in dropped} for row in rows]


def summarise(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    bootstrap, history = estimates.resampling(rows, settings["seed"]), []
    for step in steps_of(rows):
        draws = bootstrap.profile([row[f"step{step}"] for row in rows])
        history.append({"step": step, "profile": draws[0], **estimates.shape(draws)})
    return {
        "verdict": verdict(draws, enough=bootstrap.enough),
        **estimates.profiles_summary({"gradient": draws}),
        "shape": {"gradient": estimates.shape(draws)},
        "history": history,
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
