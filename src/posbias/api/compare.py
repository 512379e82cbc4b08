"""`posbias.compare`."""

import os
from collections.abc import Sequence
from pathlib import Path

from posbias.api.finish import finish
from posbias.api.load import load
from posbias.errors import InputError, check_count, listed
from posbias.render.parts import short_names
from posbias.results.compare import MAIN_PROFILES, summarise
from posbias.results.result import Result
from posbias.runs.run import started

_Saved = Result | str | os.PathLike[str]


def compare(
    *results: _Saved | Sequence[_Saved],
    labels: str | Sequence[str] | None = None,
    profile: str | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Overlay results or their folders, with intervals on how each differs from the first. Needs no torch.

    Args:
        labels: A name for each result.
        profile: The profile to compare. By default each result's main one, such as `gradient`.
    """
    given = [one for item in results for one in ([item] if isinstance(item, Result | str | os.PathLike) else item)]
    if len(given) < 2:
        raise InputError("Name at least two results to compare.")
    loaded = [item if isinstance(item, Result) else load(item) for item in given]
    names = listed(labels) or _labels(given)
    if len(set(names)) != len(given) or len(names) != len(given):
        raise InputError(f"--labels needs {len(given)} different names, one for each result.")
    chosen = {name: (result, _profile_of(result, name, profile)) for name, result in zip(names, loaded, strict=True)}
    compared = {
        label: {
            "profile": name,
            **{k: result._summary["settings"].get(k) for k in ("model", "data", "length", "fingerprint")},
        }
        for label, (result, name) in chosen.items()
    }
    settings = {"results": compared, "seed": check_count("--seed", seed, least=0)}
    with started("compare", settings, out=out, overwrite=overwrite, quiet=quiet, alone=True) as run:
        return finish(run, summarise(chosen, seed))


def _labels(given: Sequence[_Saved]) -> list[str]:
    names = short_names(
        [
            str(item._summary["settings"].get("model") or item.kind) if isinstance(item, Result) else str(Path(item))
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
