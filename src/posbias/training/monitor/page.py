"""The report of a `ProfileCallback`."""

from collections.abc import Iterator, Sequence

import numpy as np

from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series
from posbias.render.parts import profile_lines, profile_series
from posbias.schema import Row
from posbias.training.monitor.schema import MonitorSummary

_METHOD = (
    "The gradient profile of `posbias profile`, on the same prompts at each step. Bands are 95% bootstrap intervals."
)
_MOST_CURVES = 8


def page(summary: MonitorSummary) -> Page:
    history = summary["history"]
    shown = [history[place] for place in np.unique(np.linspace(0, len(history) - 1, _MOST_CURVES, dtype=int))]
    low, high = np.array([shot["index_interval"] for shot in history], dtype=np.float64).T
    index = Series("index", [shot["index"] for shot in history], [shot["step"] for shot in history], low, high)
    blocks: list[Block] = [
        Figure(
            "profile",
            "The profile during training.",
            [profile_lines((Series(f"step {s['step']}", s["profile"]) for s in shown), ordered=True)],
        ),
        Figure(
            "index",
            "Above zero, both ends outweigh the middle.",
            [Lines([index], "step", "lost-in-the-middle index", level=0)],
        ),
        parts.shape_table({f"step {shot['step']}": shot for shot in shown}, in_terminal=True),
        parts.NOT_ACCURACY,
    ]
    return Page(
        title=f"Position bias of {summary['settings']['model']} at step {history[-1]['step']:,}",
        subtitle=parts.sample_line(summary),
        verdict=summary["verdict"]["sentences"],
        sections=[Section("During training", blocks), parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "gradient"),
    )


def table(summary: MonitorSummary, rows: Sequence[Row]) -> Iterator[Row]:
    for entry in summary["history"]:
        for place, share in enumerate(entry["profile"], 1):
            yield {"step": entry["step"], "position": place, "share": share}
