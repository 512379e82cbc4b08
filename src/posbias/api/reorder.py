"""`posbias.reorder`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from posbias.errors import InputError, check_numbers
from posbias.results.compare import MAIN_PROFILES
from posbias.results.result import Result
from posbias.retrieval.ordering import Curve, best_order, profile_curve, retrieval_curve
from posbias.storage.folder import read_summary

T = TypeVar("T")
Guide = Result | str | os.PathLike[str] | Sequence[float] | NDArray[np.floating]


def reorder(documents: Iterable[T], result: Guide, *, lengths: Sequence[float] | None = None) -> list[T]:
    """Put the best documents where the model reads best. Needs no torch.

    Every document is kept exactly once. Where the result shows no real difference, so is their order.

    Args:
        documents: Any objects, ranked best first.
        result: A result of `retrieve` or its folder. An influence profile also serves, as a result or as numbers,
            but is a much weaker guide.
        lengths: Each document's size, in any one unit. By default they count as equally long.
    """
    if isinstance(documents, str | bytes):
        raise InputError("documents must be a list of documents, not one text.")
    ranked = list(documents)
    sizes = np.ones(len(ranked)) if lengths is None else np.array(check_numbers("lengths", lengths, least=0))
    if len(sizes) != len(ranked):
        raise InputError(f"There are {len(sizes)} lengths for {len(ranked)} documents. Give one for each.")
    curve = _curve(result, len(ranked))
    return ranked if curve is None or len(ranked) < 2 else [ranked[rank] for rank in best_order(curve, sizes)]


def _curve(result: Guide, documents: int) -> Curve | None:
    if not isinstance(result, Result | str | os.PathLike):
        profile = np.array(check_numbers("A profile's value", result, least=0))
        if not profile.any():
            raise InputError("The profile is empty or all zero. Pass a result of `posbias retrieve`.")
        return profile_curve(profile, documents)
    summary = result._summary if isinstance(result, Result) else read_summary(Path(result).expanduser())
    if summary["kind"] == "retrieve" and not summary.get("dry_run"):
        return retrieval_curve(summary)
    name = next((name for name in MAIN_PROFILES if name in summary["profiles"]), None)
    if name is None:
        raise InputError(f"This result of `posbias {summary['kind']}` has no curve. Pass one of `posbias retrieve`.")
    if summary.get("verdict", {}).get("shape") in ("flat", "undecided"):
        return None
    return profile_curve(np.array(summary["profiles"][name], dtype=np.float64), documents)
