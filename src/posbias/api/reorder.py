"""`posbias.reorder`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from posbias.corrections import PromptCorrection, load
from posbias.corrections.files import CONFIG
from posbias.corrections.ordering import Curve, best_order, profile_curve, retrieval_curve
from posbias.errors import InputError, check_numbers
from posbias.results.compare import MAIN_PROFILES
from posbias.results.result import Result
from posbias.storage.folder import read_summary

T = TypeVar("T")
Guide = Result | PromptCorrection | str | os.PathLike[str] | Sequence[float] | NDArray[np.floating]


def reorder(documents: Iterable[T], result: Guide, *, lengths: Sequence[float] | None = None) -> list[T]:
    """Put the best documents where the model reads best. Needs no torch.

    With a result, every document is kept exactly once, and so is their order if it shows no real difference.

    Args:
        documents: Any objects, ranked best first.
        result: A result of `retrieve` or its folder. An influence profile also serves, as a result or as numbers,
            but is a much weaker guide. A correction of the prompt from `fix`, or its folder, is applied as proved.
        lengths: Each document's size, in any one unit. By default they count as equally long.
    """
    if isinstance(documents, str | bytes):
        raise InputError("documents must be a list of documents, not one text.")
    ranked = list(documents)
    if correction := correction_in(result):
        if correction.lead(""):
            raise InputError(
                "This correction adds the question, and keeps the order. Apply it with its lead(question)."
            )
        return correction.arrange(ranked)
    sizes = np.ones(len(ranked)) if lengths is None else np.array(check_numbers("lengths", lengths, least=0))
    if len(sizes) != len(ranked):
        raise InputError(f"There are {len(sizes)} lengths for {len(ranked)} documents. Give one for each.")
    curve = _curve(result, len(ranked))
    return ranked if curve is None or len(ranked) < 2 else [ranked[rank] for rank in best_order(curve, sizes)]


def correction_in(guide: Guide) -> PromptCorrection | None:
    is_saved = isinstance(guide, str | os.PathLike) and os.path.isfile(Path(guide).expanduser() / CONFIG)  # noqa: PTH113
    found = load(guide) if is_saved else guide  # type: ignore[arg-type]
    if is_saved and not isinstance(found, PromptCorrection):
        raise InputError(f"The correction {found.method} changes the model, not the documents. Apply it to the model.")  # type: ignore[union-attr]
    return found if isinstance(found, PromptCorrection) else None


def _curve(result: Guide, documents: int) -> Curve | None:
    if not isinstance(result, Result | str | os.PathLike):
        profile = np.array(check_numbers("A profile's value", result, least=0))
        if not profile.any():
            raise InputError("The profile is empty or all zero. Pass a result of `posbias retrieve`.")
        return profile_curve(profile, documents)
    summary = result._summary if isinstance(result, Result) else read_summary(Path(result).expanduser())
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
