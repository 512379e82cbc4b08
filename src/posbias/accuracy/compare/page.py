"""The report of `posbias compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from posbias.accuracy import measures
from posbias.accuracy.compare import page_accuracy as compared_accuracy
from posbias.accuracy.compare.schema import CompareSummary
from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Table
from posbias.render.parts import in_points, number, profile_lines, profile_series, with_interval
from posbias.schema import Fields, Row
from posbias.stats.regions import NEGLIGIBLE

_METHOD = (
    "Each result is compared with the first. Two results with the same prompts are paired, which means that they are "
    "resampled together and get narrower intervals. Profiles of different lengths are compared by their relative "
    "positions. The noise is the W1 that equal profiles would stay under 95 times in 100."
)


def page(summary: CompareSummary) -> Page:
    labels, warnings = ", ".join(summary["settings"]["results"]), summary["warnings"]
    if "accuracies" in summary:
        influence = [_profiles(summary, "Influence", in_terminal=False)] if summary["profiles"] else []
        sections = [
            compared_accuracy.section(summary),
            *influence,
            parts.method_section(summary, compared_accuracy.METHOD),
        ]
        title = f"{summary.get('measure', 'accuracy').capitalize()} compared"
        return measures.reworded(Page(title, labels, compared_accuracy.verdict(summary), sections, warnings), summary)
    ((first, distances),) = summary["distances"].items()
    sections = [_profiles(summary, "Differences", in_terminal=True), parts.method_section(summary, _METHOD)]
    verdict = [_sentence(name, first, found, summary["differences"][name]) for name, found in distances.items()]
    if all(entry["profile"] == "predicted" for entry in summary["settings"]["results"].values()) and _has_reach(
        summary
    ):
        verdict = [_best_design(summary["shape"]), *starmap(_design_sentence, summary["shape"].items())]
    return Page("Profiles compared", labels, verdict, sections, warnings)


def _has_reach(summary: CompareSummary) -> bool:
    return all(shape.get("reach") for shape in summary["shape"].values())


def _best_design(shapes: Fields) -> str:
    most = max(shape["middle_mass"] for shape in shapes.values())
    best = [name for name, shape in shapes.items() if shape["middle_mass"] >= most * (1 - 1e-9)]
    if most < NEGLIGIBLE:
        return "None of these designs reaches the middle of the context."
    if len(best) == len(shapes):
        return "These designs give the middle of the context the same influence."
    return f"The middle of the context has the most influence in {' and '.join(best)}."


def _design_sentence(name: str, shape: Fields) -> str:
    if shape["middle_mass"] < NEGLIGIBLE:
        return f"{name} leaves the middle out of reach: it reads only the last {shape['reach']:,} tokens."
    middle = parts.percent(shape["middle_mass"])
    return f"{name} gives the middle {middle} of the influence, and reaches the last {shape['reach']:,} tokens."


def _profiles(summary: CompareSummary, title: str, *, in_terminal: bool) -> Section:
    ((first, distances),) = summary["distances"].items()
    differences, bins = summary["differences"], len(summary["profiles"][first])
    # A long profile is kept in bins, each of which holds the share of several tokens.
    span = 100 if summary["relative"] else summary.get("length") or bins
    x = (np.arange(bins) + 0.5) * span / bins + (0 if summary["relative"] else 0.5)
    tokens = bins if summary["relative"] else span
    looks: dict[str, Any] = {name: {"x": x, "colour": place} for place, name in enumerate(summary["profiles"])}
    series = (replace(profile_series(summary, n, n), **looks[n]).scaled(bins / tokens) for n in summary["profiles"])
    lines = profile_lines(series, length=tokens)
    lines = replace(lines, x_label="position in the prompt (%)") if summary["relative"] else lines
    rows = [
        [
            f"{name} ({'paired' if change['paired'] else 'unpaired'})",
            in_points(change, "prefix_mass", "+.1f"),
            in_points(change, "recency_mass", "+.1f"),
            with_interval(change, "index", "+.2f"),
        ]
        for name, change in differences.items()
    ]
    header = ["Result", "Prefix mass, points", "Recency mass, points", "Index"]
    shifts = Lines(
        [replace(_shift(n, c), **looks[n]) for n, c in differences.items()], lines.x_label, "points", level=0
    )
    blocks: list[Block] = [
        Figure("profile", f"The profiles{parts.with_bounds([lines])}.", [lines]),
        *([parts.reach_table(summary["shape"], "Result", in_terminal=in_terminal)] if _has_reach(summary) else []),
        parts.distance_table(distances, f"Distance to {first}", in_terminal=in_terminal),
        Table(header, rows, f"Difference from {first}", in_terminal),
        Figure(
            "difference",
            f"The influence up to each position, minus that of {first}. Above zero, the influence lies earlier.",
            [shifts],
        ),
        parts.shape_table(summary["shape"]),
        parts.NOT_ACCURACY,
    ]
    return Section(title, blocks)


def _sentence(name: str, first: str, distance: Fields, change: Fields) -> str:
    w1, noise = distance["w1"], distance["noise"]
    size = f"the W1 distance between the profiles is {number(w1)}"
    size += "" if noise is None else f", and sampling alone could give {number(noise)}"
    if w1 <= max(noise or 0, 1e-12):
        return f"{name} cannot be told from {first}: {size}."
    ahead = np.array(change["cumulative"], dtype=np.float64)
    # Their mean is how far the centre of the influence has moved towards the start.
    if abs(earlier := ahead.sum() / (len(ahead) - 1)) >= w1 / 2:
        when = "earlier" if earlier > 0 else "later"
        how = f"lies {when} than in {first}, on average by {abs(earlier):.1%} of the context"
    else:
        to_middle = ahead[4 * len(ahead) // 5] > ahead[len(ahead) // 5]
        how = f"lies more {'in the middle' if to_middle else 'at the ends'} of the context than in {first}"
    return f"In {name}, influence {how}: {size}."


def _shift(name: str, change: Fields) -> Series:
    low, high = 100 * np.array(change["cumulative_interval"], dtype=np.float64).T
    return Series(name, 100 * np.array(change["cumulative"], dtype=np.float64), low=low, high=high)


def table(summary: CompareSummary, rows: Sequence[Row]) -> Iterator[Row]:
    if "accuracies" not in summary:
        yield from parts.profile_rows(summary)
    for label, figures in summary.get("accuracies", {}).items():
        by_slot = zip(figures["positions"], figures["accuracy"], figures["accuracy_interval"], strict=True)
        for slot, (depth, accuracy, (low, high)) in enumerate(by_slot):
            yield {"result": label, "slot": slot, "depth": depth, "accuracy": accuracy, "low": low, "high": high}
