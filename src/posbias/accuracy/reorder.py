"""`posbias.reorder`."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from posbias.accuracy.guides import Guide, correction_in, curve_of
from posbias.corrections.prompts.ordering import best_order
from posbias.errors import InputError
from posbias.values import check_numbers

T = TypeVar("T")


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
    curve = curve_of(result, len(ranked))
    return ranked if curve is None or len(ranked) < 2 else [ranked[rank] for rank in best_order(curve, sizes)]
