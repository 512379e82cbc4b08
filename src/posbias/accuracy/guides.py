"""What can guide the order of documents: a result, a profile or a correction of the prompt."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from posbias.accuracy.compare.summary import MAIN_PROFILES
from posbias.corrections import PromptCorrection, load
from posbias.corrections.files import CONFIG
from posbias.corrections.prompts.ordering import Curve, profile_curve, retrieval_curve
from posbias.errors import InputError
from posbias.runs.result import Result, summary_of
from posbias.runs.storage.folder import read_summary
from posbias.schema import Fields
from posbias.values import check_numbers

Guide = Result | PromptCorrection | str | os.PathLike[str] | Sequence[float] | NDArray[np.floating]


def correction_in(guide: Guide) -> PromptCorrection | None:
    is_saved = isinstance(guide, str | os.PathLike) and os.path.isfile(Path(guide).expanduser() / CONFIG)  # noqa: PTH113
    found = load(guide) if is_saved else guide  # type: ignore[arg-type]
    if is_saved and not isinstance(found, PromptCorrection):
        raise InputError(f"The correction {found.method} changes the model, not the documents. Apply it to the model.")  # type: ignore[union-attr]
    return found if isinstance(found, PromptCorrection) else None


def curve_of(result: Guide, documents: int) -> Curve | None:
    if not isinstance(result, Result | str | os.PathLike):
        profile = np.array(check_numbers("A profile's value", result, least=0))
        if not profile.any():
            raise InputError("The profile is empty or all zero. Pass a result of `posbias retrieve`.")
        return profile_curve(profile, documents)
    summary: Fields = summary_of(result) if isinstance(result, Result) else read_summary(Path(result).expanduser())
    if summary["kind"] == "retrieve" and not summary.get("dry_run"):
        if "labels" in summary:
            raise InputError("This result is about the letters of options. Pass one of a task with documents.")
        return retrieval_curve(summary)
    if summary["kind"] == "fix":
        raise InputError("This is the result of a fix. Pass one of the folders in its folder corrections.")
    name = next((name for name in MAIN_PROFILES if name in summary["profiles"]), None)
    if name is None:
        raise InputError(f"This result of `posbias {summary['kind']}` has no curve. Pass one of `posbias retrieve`.")
    if summary.get("verdict", {}).get("shape") in ("flat", "undecided"):
        return None
    return profile_curve(np.array(summary["profiles"][name], dtype=np.float64), documents)
