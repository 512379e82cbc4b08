"""How reports name and draw the slots of a task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.render.page import Lines, Series
from posbias.render.parts import in_points, with_interval
from posbias.schema import Fields

DEPTH = "depth of the item (%)"
SHARES = (-0.03, 1.03)


def trials(summary: Fields) -> str:
    return f"{summary['trials']:,} questions, each asked at {summary['settings']['positions']} positions (slots)"


def figure(found: Fields, name: str) -> str:
    """An accuracy in per cent, or the gap in points, with its interval."""
    return in_points(found, name, ".0f") if name == "gap" else with_interval(found, name, ".0%")


def slot_name(summary: Fields, slot: int) -> str:
    """Such as "passage 7 of 12". Where prompts differ in size, the numbers are means."""
    if "labels" in summary:
        return f"{summary['noun']} {summary['labels'][slot]}"
    if "by_distance" in summary:  # a chain's facts are in several places
        return f"position {slot + 1} of {len(summary['positions'])}"
    if "places" not in summary:
        return f"depth {summary['positions'][slot]:.0%}"
    name = f"{summary['noun']} {summary['places'][slot]:,.0f} of {summary['items']:,.0f}"
    return f"about {name}" if summary["items_vary"] else name


def slot_names(summary: Fields) -> list[str]:
    return [slot_name(summary, slot) for slot in range(len(summary.get("labels") or summary["positions"]))]


def curve(values: Fields, name: str, label: str, depths: Sequence[float] | None = None, **more: Any) -> Series:
    """The estimates `name` with their intervals: at `depths` from 0 to 1, or else at 1, 2, 3 and so on."""
    low, high = np.array(values[f"{name}_interval"], dtype=np.float64).T
    return Series(label, values[name], None if depths is None else 100 * np.array(depths), low, high, "points", **more)


def by_letter(summary: Fields, series: Sequence[Series], y_label: str, x_label: str = "", **more: Any) -> Lines:
    x_label = x_label or f"letter of the right {summary['noun']}"
    return Lines(series, x_label, y_label, x_ticks=summary["labels"], **{"y_range": SHARES, **more})


def at_slot(values: Fields, name: str, slot: int) -> dict[str, Any]:
    """One of a list of estimates, with its interval."""
    return {key: values[key][slot] for key in (name, f"{name}_interval")}


def labelling(summary: Fields) -> list[str]:
    """Say so if a model made the questions or the scores."""
    grader = summary["settings"].get("grader")
    graded = [f"The scores are model-labelled: {grader} graded each reply, blind to its slot."] if grader else []
    if not summary["settings"].get("model_labelled"):
        return graded
    return [
        *graded,
        "The questions are model-labelled: they were made from the documents, and kept if a model answered them from "
        "their passage alone. They are easier than real ones.",
    ]
