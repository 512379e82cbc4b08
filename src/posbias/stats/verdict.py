"""The shape of a profile in plain words, drawn from the intervals of its regions' ratios."""

import numpy as np

from posbias.schema import Verdict
from posbias.stats.bootstrap import Draws, interval
from posbias.stats.distances import Floats
from posbias.stats.estimates import estimate
from posbias.stats.regions import NEGLIGIBLE, Regions, mass_in, ratio, reach, regions, weakest_tenth

FLAT = 1.15
"""Regions whose ratios are known to lie within this factor count as level."""

_TOWERING = 3
_REGIONS = ("first fifth", "middle", "last fifth")

_HEADLINES = {
    "u-shaped": "U-shaped: both ends of the context weigh more than the middle.",
    "primacy": "Primacy: the start of the context weighs more than the end.",
    "recency": "Recency: the end of the context weighs more than the start.",
    "middle": "Peaked in the middle: both ends of the context weigh less than the middle.",
    "flat": f"Flat: the start, the middle and the end are within {FLAT - 1:.0%} of each other.",
    "undecided": "Too few prompts to tell the shape of the profile.",
}


def verdict(draws: Draws, *, enough: bool = True, skipped: int | None = None, relative: bool = False) -> Verdict:
    """`shape`, `sentences` and the `weakest` range, from draws of a profile less its `skipped` first tokens.

    A single draw stands for an exact profile. On a `relative` axis, positions are parts of a prompt. `skipped` is
    None for a command that has no `--skip-first`.
    """
    parts = regions(draws)
    shape = _shape(parts) if enough else "undecided"
    start, end = ratio(parts.left, parts.middle), ratio(parts.right, parts.middle)
    sentences = [
        _HEADLINES[shape],
        f"A token in the first fifth has {_times(start)} the influence of a token in the middle. "
        f"A token in the last fifth has {_times(end)}.",
    ]
    unreached = [name for name, mass in zip(_REGIONS, parts.masses, strict=True) if not mass[0] >= NEGLIGIBLE]
    hollow = "middle" in unreached
    if unreached:
        sentences[-1] = _out_of_reach(unreached, draws[0], relative)
    if skipped:
        sentences[-1] += f" The first {skipped} token{'s are' if skipped > 1 else ' is'} left out."
    span = weakest_tenth(draws[0])
    share = ratio(mass_in(draws, span) / (span.stop - span.start), mass_in(draws) / draws.shape[-1])
    offset = 0 if relative else skipped or 0
    weakest = {"first": span.start + offset + 1, "last": span.stop + offset, **estimate("ratio", share)}
    if shape not in ("flat", "undecided") and not unreached:
        where = f"tokens {weakest['first']:,} to {weakest['last']:,}"
        if relative:
            where = f"{span.start / draws.shape[-1]:.0%} to {span.stop / draws.shape[-1]:.0%} of the prompt"
        sentences.append(f"The weakest range is {where}, with {_times(share)} the average influence.")
        other = {"primacy": ("end", end), "recency": ("start", start)}.get(shape)
        if other and len(draws) > 1 and _bounds(other[1])[1] > FLAT:
            sentences.append(f"More prompts are needed to tell whether the {other[0]} is raised too.")
    spikes = _spikes(draws, parts) if enough and not hollow and shape != "flat" else {}
    sentences += [_spike_sentence(side, rest, skipped, relative) for side, rest in spikes.items()]
    for side, edge, token in (("first", parts.left, draws[:, 0]), ("last", parts.right, draws[:, -1])):
        if enough and not hollow and not _above(edge, parts.middle) and _above(token, _TOWERING * parts.middle):
            sentences.append(
                f"The {side} {'bin' if relative else 'token'} alone has {_times(ratio(token, parts.middle))} the "
                f"influence of one in the middle. That is too little to raise the whole {side} fifth above the middle."
            )
    return {"shape": shape, "sentences": sentences, "weakest": weakest, "single_token_peaks": list(spikes)}


def _out_of_reach(names: list[str], profile: Floats, relative: bool) -> str:
    subject = f"The {' and the '.join(names)} {'are' if len(names) > 1 else 'is'}"
    sentence = f"{subject} out of reach, with under a millionth of the influence."
    if "first fifth" in names and not relative:
        return f"{sentence} The rest lies in the last {reach(profile):,} of the {len(profile):,} tokens."
    return sentence


def _bounds(draws: Floats) -> tuple[float, float]:
    low, high = interval(draws) if len(draws) > 1 else (draws[0], draws[0])
    return float(low), float(high)


def _above(a: Floats, b: Floats) -> bool:
    return _bounds(ratio(a, b))[0] > 1 + 1e-9


def _shape(parts: Regions) -> str:
    left, middle, right = parts
    ratios = [_bounds(ratio(a, b)) for a, b in ((left, middle), (right, middle), (left, right))]
    if all(low > 1 / FLAT and high < FLAT for low, high in ratios):
        return "flat"
    if _above(left, middle) and _above(right, middle):
        return "u-shaped"
    if _above(middle, left) and _above(middle, right):
        return "middle"
    if _above(left, right):
        return "primacy"
    return "recency" if _above(right, left) else "undecided"


def _spikes(draws: Draws, parts: Regions) -> dict[str, Floats]:
    """For each raised edge that is mostly its outermost token: the edge-to-middle ratio without it."""
    length, found = draws.shape[-1], {}
    for side, edge, position in (("first", parts.left, 0), ("last", parts.right, -1)):
        if length >= 10 and _above(edge, parts.middle):
            rest = np.maximum(edge * length / 5 - draws[:, position], 0) / (length / 5 - 1)
            excess = (edge[0] - parts.middle[0]) * length / 5
            if draws[0, position] - parts.middle[0] > excess / 2:
                found[side] = ratio(rest, parts.middle)
    return found


def _spike_sentence(side: str, rest: Floats, skipped: int | None, relative: bool) -> str:
    extent = "mostly" if _bounds(rest)[0] > 1 + 1e-9 else "just"
    sentence = (
        f"The peak at the {'start' if side == 'first' else 'end'} is {extent} the {side} "
        f"{'bin' if relative else 'token'}. Without it, that fifth has {_times(rest)} the influence of the middle."
    )
    if side == "first" and skipped is not None:
        return f"{sentence} Pass --skip-first {skipped + 1} to leave that token out."
    return sentence


def _times(draws: Floats) -> str:
    low, high = _bounds(draws)
    return f"{_short(draws[0])}×" + (f" ({_short(low)} to {_short(high)})" if len(draws) > 1 else "")


def _short(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.2f}" if 0.1 <= value < 10 else f"{value:.3g}"
