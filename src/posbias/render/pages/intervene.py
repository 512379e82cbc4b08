"""The report of `posbias intervene`."""

import numpy as np

from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Summary, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval

_METHOD = (
    "The measurement is the gradient profile of the token that the unmodified model predicts. Predictions use the "
    "unmodified model only. Brackets are paired 95% bootstrap intervals. Prefix and recency mass are those of the "
    "first and the last tenth."
)
_CONDITIONS = {
    "scales": "A scale multiplies every branch that mixes tokens, such as attention, before it joins the residual "
    "stream. Its prediction keeps the rollout's kernels and recomputes the mixing coefficients.",
    "heads": "A head's factor multiplies its output before the layer's output projection. Its prediction is linear: "
    "each mass's derivative by that factor, times the factor less 1. It is best for factors near 1.",
}
_ENDS = ("prefix", "recency")


def _name(entry: Summary) -> str:
    scale = entry["scale"]
    return "by layer" if isinstance(scale, list) else "by head" if isinstance(scale, str) else f"{scale:g}"


def _entries(summary: Summary) -> list[Summary]:
    return [*summary["scales"], *([summary["heads"]] if "heads" in summary else [])]


def page(summary: Summary) -> Page:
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
        Table(["Scale", "Mass", "Predicted", "Measured"], changes, "Change in percentage points", in_terminal=True),
        Table(["Scale", "KL", "Top-1 kept"], costs, "How far the next-token distribution moves", in_terminal=True),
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


def _headline(summary: Summary) -> str:
    if not summary["sample"]["enough"]:
        return "Too few prompts to tell whether the profile moves as predicted."
    agreeing = [
        entry["measured"][f"{end}_change"] * entry["predicted"][f"{end}_change"] > 0
        for entry in _entries(summary)
        for end in _ENDS
        if parts.excludes_zero(entry["measured"], f"{end}_change")
    ]
    if not agreeing:
        return "No change of prefix or recency mass stands out from sampling noise."
    return f"Of {len(agreeing)} measured changes beyond sampling noise, {sum(agreeing)} go the predicted way."


def _sentence(entry: Summary) -> str:
    moves = " and ".join(
        f"{end} mass by {number(entry['measured'][f'{end}_change'], '+.1f')} points "
        f"(predicted {number(entry['predicted'][f'{end}_change'], '+.1f')})"
        for end in _ENDS
    )
    what = f"Scaling the heads {entry['scale']}" if isinstance(entry["scale"], str) else f"Scale {_name(entry)}"
    return f"{what} moves {moves}; {entry['top1']:.0%} of prompts keep their top token."


def _shift(summary: Summary) -> Lines:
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
