"""The summary of a `ProfileCallback`, whose rows hold a gradient `step<N>` for each step measured."""

from collections.abc import Sequence

from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.verdict import verdict
from posbias.training.monitor.schema import MonitorSummary


def steps_of(rows: Sequence[Row]) -> list[int]:
    return sorted(int(name[4:]) for name in (rows[0] if rows else ()) if name.startswith("step"))


def until(rows: Sequence[Row], step: int) -> list[Row]:
    """The rows without `step` and any later one."""
    dropped = {f"step{later}" for later in steps_of(rows) if later >= step}
    return [{name: value for name, value in row.items() if name not in dropped} for row in rows]


def summarise(rows: Sequence[Row], seed: int) -> MonitorSummary:
    bootstrap, history = estimates.resampling(rows, seed), []
    for step in steps_of(rows):
        draws = bootstrap.profile([row[f"step{step}"] for row in rows])
        history.append({"step": step, "profile": draws[0], **estimates.shape(draws)})
    summary: MonitorSummary = {
        "kind": "monitor",
        "verdict": verdict(draws, enough=bootstrap.enough),
        "profiles": {},
        "shape": {"gradient": estimates.shape(draws)},
        "history": history,
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    return estimates.with_profiles(summary, {"gradient": draws})
