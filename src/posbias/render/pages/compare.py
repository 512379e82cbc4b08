"""The report of `posbias compare`."""

import numpy as np

from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Summary, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval

_METHOD = (
    "Each result is compared with the first. Where two share their prompts, the bootstrap resamples them together "
    "(paired); otherwise apart, which gives wider intervals. Profiles of different lengths are put on one relative "
    "axis. Noise is the W1 that equal profiles would stay under 95 times in 100."
)


def page(summary: Summary) -> Page:
    ((first, distances),) = summary["distances"].items()
    differences = summary["differences"]
    lines = profile_lines((profile_series(summary, n, n) for n in summary["profiles"]), relative=summary["relative"])
    rows = [
        [
            f"{name} ({'paired' if change['paired'] else 'unpaired'})",
            with_interval(change, "prefix_mass", "+.1%"),
            with_interval(change, "recency_mass", "+.1%"),
            with_interval(change, "index", "+.2f"),
        ]
        for name, change in differences.items()
    ]
    shifts = Lines(
        [_shift(n, change) for n, change in differences.items()], lines.x_label, "percentage points", level=0
    )
    blocks: list[Block] = [
        Figure("profile", "The profiles, with 95% bands.", [lines]),
        parts.distance_table(distances, f"Distance to {first}", in_terminal=True),
        Table(["Result", "Prefix mass", "Recency mass", "Index"], rows, f"Difference from {first}", in_terminal=True),
        Figure("difference", f"Mass up to each position, less that of {first}. Above zero, it lies earlier.", [shifts]),
        parts.shape_table(summary["shape"]),
        parts.NOT_ACCURACY,
    ]
    return Page(
        title="Profiles compared",
        subtitle=", ".join(summary["profiles"]),
        verdict=[_sentence(name, first, found) for name, found in distances.items()],
        sections=[Section("Differences", blocks), parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
    )


def _sentence(name: str, first: str, found: Summary) -> str:
    apart = f"W1 {number(found['w1'])}"
    if found["noise"] is None:
        return f"{name} is {apart} from {first}."
    relation = "differs from" if found["w1"] > max(found["noise"], 1e-12) else "cannot be told from"
    return f"{name} {relation} {first}: {apart}, against a sampling noise of {number(found['noise'])}."


def _shift(name: str, change: Summary) -> Series:
    low, high = 100 * np.array(change["cumulative_interval"], dtype=np.float64).T
    return Series(name, 100 * np.array(change["cumulative"], dtype=np.float64), low=low, high=high)
