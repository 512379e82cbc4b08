"""The report of `posbias intervene`."""

from collections.abc import Iterator, Sequence

import numpy as np

from posbias.influence.intervene.schema import InterveneSummary
from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval
from posbias.schema import Fields, Row

_METHOD = (
    "The measurement is the gradient profile of the token that the unmodified model predicts. Predictions use the "
    "unmodified model only. Brackets are paired 95% bootstrap intervals. Prefix and recency mass are those of the "
    "first and the last tenth."
)
_CONDITIONS = {
    "scales": "A scale multiplies every branch that mixes tokens, such as attention, before it joins the residual "
    "stream. Its prediction keeps the rollout's kernels and recomputes the mixing coefficients.",
    "heads": "A head's factor multiplies its output before the layer's output projection. Its prediction is linear: "
    "each mass's derivative by that factor, times the factor minus 1. It is best for factors near 1.",
}
_ENDS = {"prefix": "first", "recency": "last"}


def _name(entry: Fields) -> str:
    scale = entry["scale"]
    return "by layer" if isinstance(scale, list) else "by head" if isinstance(scale, str) else f"{scale:g}"


def _entries(summary: InterveneSummary) -> list[Fields]:
    return [*summary["scales"], *([summary["heads"]] if "heads" in summary else [])]


def page(summary: InterveneSummary) -> Page:
    entries = _entries(summary)
    method = [text for key, text in _CONDITIONS.items() if summary.get(key)]
    changes = [
        [
            _name(entry),
            end,
            with_interval(entry["predicted"], f"{end}_change", "+.2f"),
            with_interval(entry["measured"], f"{end}_change", "+.2f"),
        ]
        for entry in entries
        for end in _ENDS
    ]
    costs = [[_name(entry), with_interval(entry, "kl"), with_interval(entry, "top1", ".0%")] for entry in entries]
    measured = [profile_series(entry, "gradient", f"scale {_name(entry)}") for entry in entries]
    unmodified = profile_series(summary, "gradient", "unmodified")
    blocks: list[Block] = [
        Table(
            ["Scale", "Mass", "Predicted", "Measured"],
            changes,
            "How the influence on the first tenth (prefix) and the last (recency) changes, in percentage points",
            in_terminal=True,
        ),
        Table(
            ["Scale", "KL", "Top-1 kept"],
            costs,
            "How far the prediction of the next token moves (KL, in nats), and how often its likeliest token stays",
            in_terminal=True,
        ),
        Figure("profile", "The gradient profile under each scale.", [profile_lines([unmodified, *measured])]),
        Figure(
            "change",
            "Change of the mass up to each position. Above zero, influence has moved towards the start.",
            [_shift(summary)],
        ),
        parts.NOT_ACCURACY,
    ]
    return Page(
        title=f"Scaling attention in {summary['settings']['model']}",
        subtitle=parts.sample_line(summary),
        verdict=[_headline(summary), *map(_sentence, entries)],
        sections=[Section("Predicted and measured", blocks), parts.method_section(summary, *method, _METHOD)],
        warnings=summary["warnings"],
    )


def _headline(summary: InterveneSummary) -> str:
    if not summary["sample"]["enough"]:
        return "Too few prompts to tell whether the profile moves as predicted."
    agreeing = [
        entry["measured"][f"{end}_change"] * entry["predicted"][f"{end}_change"] > 0
        for entry in _entries(summary)
        for end in _ENDS
        if parts.excludes_zero(entry["measured"], f"{end}_change")
    ]
    if not agreeing:
        return "The influence on the two ends does not change by more than sampling noise."
    return f"Of the {len(agreeing)} measured changes that exceed sampling noise, {sum(agreeing)} go the predicted way."


def _sentence(entry: Fields) -> str:
    moves = " and ".join(
        f"the {tenth} tenth by {number(entry['measured'][f'{end}_change'], '+.1f')} points "
        f"(predicted {number(entry['predicted'][f'{end}_change'], '+.1f')})"
        for end, tenth in _ENDS.items()
    )
    scale = entry["scale"]
    what = (
        f"the heads {scale}" if isinstance(scale, str) else "each layer" if isinstance(scale, list) else f"by {scale:g}"
    )
    return (
        f"Scaling {what} changes the influence on {moves}. "
        f"The likeliest next token stays the same in {entry['top1']:.0%} of the prompts."
    )


def _shift(summary: InterveneSummary) -> Lines:
    series = [
        Series(
            f"scale {_name(entry)}, {source}",
            100 * np.cumsum(np.array(entry["profiles"][name], dtype=float) - summary["profiles"][name]),
            style="line" if name == "gradient" else "dashed",
        )
        for entry in _entries(summary)
        for name, source in (("gradient", "measured"), ("adaptive", "predicted"))
        if name in entry["profiles"]
    ]
    return Lines(series, "token position", "percentage points", level=0)


def table(summary: InterveneSummary, rows: Sequence[Row]) -> Iterator[Row]:
    scales = [entry for entry in summary["scales"] if entry["scale"] != 1]
    for entry in [{**summary, "scale": 1.0}, *scales, *([summary["heads"]] if "heads" in summary else [])]:
        scale = entry["scale"]
        yield from parts.profile_rows(entry, scale=",".join(map(str, scale)) if isinstance(scale, list) else scale)
