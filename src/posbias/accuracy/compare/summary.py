"""The summary of `posbias compare`: one profile of each result, and its differences from the first's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posbias.accuracy.compare.schema import CompareSummary
from posbias.runs.result import Result, summary_of
from posbias.stats import estimates
from posbias.stats.distances import Floats, rebin
from posbias.stats.regions import prefix_mass, reach, recency_mass, regions

MAIN_PROFILES = ("gradient", "influence", "untrained", "predicted")
_MOST_BINS = 8192


def summarise(results: Mapping[str, tuple[Result, str]], seed: int) -> CompareSummary:
    """`results` maps each label to a result and the name of its profile."""
    (first, (base, base_name)), *others = results.items()
    lengths = [len(result.profiles[name]) for result, name in results.values()]
    bins = min(*lengths, _MOST_BINS)
    paired = {label: _same_prompts(base, base_name, *entry) for label, entry in results.items()}
    draws, warnings = {}, []
    for place, (label, (result, name)) in enumerate(results.items()):
        # The same seed on the same documents draws the same resamples, which is what pairs them.
        draws[label], notes = _draws(result, name, bins, seed if paired[label] else seed + place)
        warnings += [f"{label}: {note}" for note in notes]
    if len(names := {name for _, name in results.values()}) > 1:
        warnings.append(f"These are different measurements ({', '.join(sorted(names))}), so their shapes may differ.")
    # A measurement of too few prompts has no resamples, and an interval from the other side alone would hide its noise.
    too_few = {
        label: len(draws[label]) == 1 and any(name in row for row in r.rows) for label, (r, name) in results.items()
    }
    is_relative = len(set(lengths)) > 1 or any(_is_binned(result) for result, _ in results.values())
    differences, distances = {}, {}
    for label, _ in others:
        unsure = too_few[first] or too_few[label]
        a, b = (draws[side][: 1 if unsure else None] for side in (first, label))
        differences[label] = {"paired": paired[label], **_difference(a, b)}
        distances[label] = estimates.distance(a, b, exact=not unsure)
    summary: CompareSummary = {
        "kind": "compare",
        "profiles": {},
        "distances": {first: distances},
        "differences": differences,
        "shape": {
            label: {**estimates.shape(draws[label]), "reach": None if _is_binned(r) else reach(r.profiles[name])}
            for label, (r, name) in results.items()
        },
        "relative": is_relative,
        "length": None if is_relative else lengths[0],
        "warnings": warnings,
    }
    return estimates.with_profiles(summary, draws)


def _is_binned(result: Result) -> bool:
    """Whether its positions are equal parts of each prompt, and not tokens."""
    return bool(result.kind == "retrieve" or summary_of(result)["settings"].get("whole_prompts"))


def _same_prompts(a: Result, a_name: str, b: Result, b_name: str) -> bool:
    ours, theirs = [row for row in a.rows if a_name in row], [row for row in b.rows if b_name in row]
    return 0 < len(ours) == len(theirs) and all(
        x["document"] == y["document"] and np.array_equal(x["tokens"], y["tokens"])
        for x, y in zip(ours, theirs, strict=True)
    )


def _draws(result: Result, name: str, bins: int, seed: int) -> tuple[Floats, list[str]]:
    if rows := [row for row in result.rows if name in row]:
        bootstrap = estimates.resampling(rows, seed)
        return bootstrap.profile([rebin(row[name], bins) for row in rows])[:], estimates.sample_warnings(bootstrap)
    notes = [] if result.kind == "predict" else ["It has no rows to resample, so the intervals leave out its noise."]
    return rebin(result.profiles[name], bins)[None], notes


def _difference(a: Floats, b: Floats) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):
        changes = {
            "prefix_mass": prefix_mass(b) - prefix_mass(a),
            "middle_mass": regions(b).masses.middle - regions(a).masses.middle,
            "recency_mass": recency_mass(b) - recency_mass(a),
            "index": regions(b).lost_in_middle - regions(a).lost_in_middle,
            "cumulative": np.cumsum(b - a, axis=-1),
        }
    return {key: item for name, change in changes.items() for key, item in estimates.estimate(name, change).items()}
