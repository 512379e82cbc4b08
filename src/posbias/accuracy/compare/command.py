"""`posbias.compare`."""

import os
from collections.abc import Sequence
from pathlib import Path

from posbias.accuracy.compare.accuracy import add_accuracies
from posbias.accuracy.compare.schema import CompareSummary
from posbias.accuracy.compare.setups import Saved
from posbias.accuracy.compare.summary import MAIN_PROFILES, summarise
from posbias.accuracy.gates import comparison_misses
from posbias.accuracy.grading import by_todays_rule
from posbias.errors import GateError, InputError
from posbias.render.parts import short_names
from posbias.runs.load import load
from posbias.runs.result import Result, summary_of
from posbias.runs.run import started
from posbias.runs.storage.names import PROGRESS
from posbias.values import check_count, listed

_Saved = Result | str | os.PathLike[str]


def compare(
    *results: _Saved | Sequence[_Saved],
    labels: str | Sequence[str] | None = None,
    profile: str | None = None,
    fail_on_regression: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Show whether saved results really differ.

    Each result is compared with the first, with 95% intervals. Results of `retrieve` are compared by their accuracy,
    and others by their profile. This needs no torch.

    The other arguments are those of `profile`.

    Args:
        results: The folders of two or more results. In Python they can be the results themselves.
        labels: A name for each result.
        profile: The name of the profile to compare, such as `adaptive`. The default is the main one of each result.
        fail_on_regression: Fail, once the comparison is saved, if a result is less accurate than the first by more than
            chance explains, or if that cannot be checked. The exit code is then 3. In Python it raises `GateError`.

    Examples:
        posbias compare results/before results/after --fail-on-regression
    """
    given = [one for item in results for one in ([item] if isinstance(item, Result | str | os.PathLike) else item)]
    if len(given) < 2:
        raise InputError("Name at least two results to compare.")
    loaded = [item if isinstance(item, Result) else load(item) for item in given]
    names = listed(labels) or _labels(given)
    if len(set(names)) != len(given) or len(names) != len(given):
        raise InputError(f"--labels needs {len(given)} different names, one for each result.")
    named = dict(zip(names, loaded, strict=True))
    if dry := [label for label, result in named.items() if summary_of(result).get("dry_run")]:
        raise InputError(f"{dry[0]} is a dry run, and holds no replies. Run it without --dry-run.")
    by_accuracy = profile is None and all(result.kind == "retrieve" for result in loaded)
    if fail_on_regression and not by_accuracy:
        raise InputError("--fail-on-regression compares accuracy. Name only results of retrieve, and no --profile.")
    has_profiles = not by_accuracy or all(result.profiles for result in loaded)
    chosen = {label: (r, _profile_of(r, label, profile)) for label, r in named.items()} if has_profiles else {}
    compared = {
        label: {
            "profile": chosen[label][1] if chosen else None,
            **{k: summary_of(result)["settings"].get(k) for k in ("model", "data", "length", "fingerprint")},
        }
        for label, result in named.items()
    }
    settings = {"results": compared, "seed": check_count("--seed", seed, least=0)}
    with started("compare", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=given, alone=True) as run:
        summary: CompareSummary = {"kind": "compare", "profiles": {}, "warnings": []}
        if chosen:
            summary = summarise(chosen, seed)
        if by_accuracy:  # its warnings replace those on the influence, which is only a side note here
            add_accuracies(summary, {label: _scored_alike(result) for label, result in named.items()})
        elif profile is None and any(result.kind == "retrieve" for result in loaded):
            run.warn("Only some of these are results of retrieve, so their influence is compared, and not accuracy.")
        comparison = run.finish(summary)
    if fail_on_regression and (misses := [*_outdated(given), *comparison_misses(summary)]):
        raise GateError(" ".join(misses), comparison)
    return comparison


def _scored_alike(result: Result) -> Saved:
    summary = summary_of(result)
    return Saved(summary, by_todays_rule(result.rows, summary["settings"]))


def _outdated(given: Sequence[_Saved]) -> list[str]:
    """A run that fails leaves the result of the one before in its folder, and that must not pass in its place."""
    folders = [Path(item).expanduser() for item in given[1:] if not isinstance(item, Result)]
    return [f"The latest run in {folder} is unfinished." for folder in folders if (folder / PROGRESS).exists()]


def _labels(given: Sequence[_Saved]) -> list[str]:
    names = short_names(
        [
            str(summary_of(item)["settings"].get("model") or item.kind) if isinstance(item, Result) else str(Path(item))
            for item in given
        ]
    )
    return [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]


def _profile_of(result: Result, label: str, asked: str | None) -> str:
    name = asked or next((name for name in MAIN_PROFILES if name in result.profiles), None)
    if name not in result.profiles:
        remedy = f"Pass --profile with one of: {', '.join(result.profiles)}." if result.profiles else "Leave it out."
        raise InputError(f"{label} has no {asked or 'main'} profile. {remedy}")
    return str(name)
