"""The parts of a profile's report that look inside the model: influence by depth, and the maps of heads."""

from typing import NamedTuple

import numpy as np

from posbias.influence.profile.schema import ProfileSummary
from posbias.render import parts
from posbias.render.page import Figure, Heat, Section, Table
from posbias.render.parts import with_interval
from posbias.schema import Fields
from posbias.stats.bootstrap import ENOUGH_UNITS

_ENDS = {"prefix": "the first tenth", "recency": "the last tenth"}
_NAMED, _LISTED = 3, 5
_HEADS = (
    "A head's value says how fast an end's share of the influence changes as that head's output is scaled. Making a "
    "head with the value +2 stronger by a tenth adds about 0.2 points. Head 3.5 is head 5 of layer 3, both counted "
    "from 0. `posbias intervene --head-scales 3.5=0.5` halves that head and measures what really changes. A map "
    "of many heads shows some extremes by chance, so a head is named only if it clears intervals that hold for all "
    "heads at once."
)


class _Head(NamedTuple):
    name: str
    points: Fields
    """`value` and `value_interval`."""


def depth_section(summary: ProfileSummary) -> Section:
    shares = np.array(summary["depth"]["influence"], dtype=np.float64)
    relative, length = summary["settings"]["whole_prompts"], len(summary["profiles"]["gradient"])
    heat = Heat(
        shares * shares.shape[1],
        "relative position" if relative else "token position",
        "input of layer, from 0",
        "influence, where 1 is flat",
        x_range=(0, 1) if relative else (0.5, length + 0.5),
        log=True,
        first_row=0,
    )
    caption = (
        "The gradient profile at the input of each layer, with each row scaled to a mean of 1. Read it from the top "
        "down to see in which layers influence leaves the last token and gathers at the start."
    )
    return Section("Influence by depth", [Figure("depth", caption, [heat])])


def heads_section(summary: ProfileSummary) -> Section:
    maps = [
        Figure(f"heads-{end}", f"How each head moves the mass of {words}. Red heads add to it.", [_map(summary, end)])
        for end, words in _ENDS.items()
    ]
    is_joint = "prompts_needed" in summary["heads"]
    listed = _clear if is_joint else _strongest
    rows = [
        [end, head.name, with_interval(head.points, "value", "+.2f")]
        for end in _ENDS
        for head in listed(summary, end)[:_LISTED]
    ]
    table = Table(
        ["Mass", "Head", "Points"],
        rows,
        "The heads with most effect on the first tenth (prefix) and the last (recency), as layer.head from 0"
        + ("" if is_joint else ". Each interval holds only for its own head"),
        in_terminal=True,
    )
    return Section("Heads", [*maps, *([table] if rows else []), _HEADS])


def heads_sentence(summary: ProfileSummary) -> str:
    if not summary["sample"]["enough"]:
        return f"There are too few prompts to tell which heads matter. That takes at least {ENOUGH_UNITS} documents."
    if "prompts_needed" not in summary["heads"]:
        return "This result has no intervals that hold for all heads at once, so it names none. Measure it again."
    if needed := summary["heads"]["prompts_needed"]:
        return (
            "No head stands out from the noise of so many heads. If the clearest effect is real, about "
            f"{float(f'{needed:.2g}'):,.0f} prompts would show it. Raise --prompts."
        )

    def clause(end: str) -> str:
        clear = _clear(summary, end)[:_NAMED]
        named = [f"{head.name} ({'raises' if head.points['value'] > 0 else 'lowers'} it)" for head in clear]
        if not named:
            return f"No head moves the influence on {_ENDS[end]} by more than sampling noise."
        heads = f"{'heads' if len(named) > 1 else 'head'} {', '.join(named)}"
        return f"Of the heads with a clear effect, the influence on {_ENDS[end]} depends most on {heads}."

    return " ".join(map(clause, _ENDS))


def _clear(summary: ProfileSummary, end: str) -> list[_Head]:
    return [head for head in _strongest(summary, end) if parts.excludes_zero(head.points, "value")]


def _strongest(summary: ProfileSummary, end: str) -> list[_Head]:
    values, bounds = (summary["heads"][f"{end}_mass{part}"] for part in ("", "_interval"))
    heads = [
        _Head(f"{t}.{h}", {"value": 100 * value, "value_interval": [b if b is None else 100 * b for b in bounds[t][h]]})
        for t, layer in enumerate(values)
        for h, value in enumerate(layer)
    ]
    return sorted(heads, key=lambda head: -abs(head.points["value"]))


def _map(summary: ProfileSummary, end: str) -> Heat:
    layers = summary["heads"][f"{end}_mass"]
    values = np.full((len(layers), max(map(len, layers))), np.nan)
    for row, layer in zip(values, layers, strict=True):
        row[: len(layer)] = 100 * np.array(layer, dtype=np.float64)
    span = (-0.5, values.shape[1] - 0.5)
    return Heat(
        values, "head, from 0", "layer, from 0", f"{end} mass, points", x_range=span, first_row=0, is_signed=True
    )
