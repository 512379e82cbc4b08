"""The one rule by which a candidate is chosen, and by which its proof can still reject it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posbias.accuracy.scores import LOST, MOST_LOST, Scores
from posbias.fixing.schema import Harm
from posbias.schema import Row
from posbias.stats import paired
from posbias.stats.distances import Floats
from posbias.stats.slots import SIGNIFICANCE


@dataclass(frozen=True)
class Comparison:
    """These are the scores without and with a candidate, as `[trials, slots]`."""

    before: Floats
    after: Floats
    harm: Harm | None = None
    tokens: float = 0.0
    """The prompts for one question take so many with the candidate."""


def complete_trials(scores: Scores, split: str, name: str) -> NDArray[np.bool_]:
    """Say which trials have no failed request, with the candidate or without it."""
    return np.asarray(np.isfinite(scores.table(split, "none") + scores.table(split, name)).all(axis=1))


def has_too_many_lost(rows: Sequence[Row]) -> bool:
    """A trial that lost any of its requests is left out whole, so at least half of the trials must be left too."""
    lost = [row["document"] for row in rows if row["outcome"] in LOST]
    return len(lost) > MOST_LOST * len(rows) or 2 * len(set(lost)) > len({row["document"] for row in rows})


def ruled_out(one: Comparison, max_harm: float, candidates: int) -> str | None:
    """Several candidates share the chance of a false gain, so that trying more does not make one likelier."""
    if reason := _too_harmful(one.harm, max_harm):
        return reason
    if not paired.overall_change(one.before, one.after, SIGNIFICANCE / candidates)[1] > 0:
        return "it is not shown to raise the accuracy"
    return "it lowers the worst slot" if one.after.mean(axis=0).min() < one.before.mean(axis=0).min() else None


def best(passed: Mapping[str, Comparison]) -> str:
    """Give the best by its worst slot and its mean together, and of equals the cheapest."""

    def standing(name: str) -> tuple[float, float]:
        accuracy = passed[name].after.mean(axis=0)
        return round(accuracy.min() + accuracy.mean(), 9), -passed[name].tokens

    return max(passed, key=standing, default="none")


def rejected(proof: Comparison, max_harm: float) -> str | None:
    """Give why a chosen candidate is not delivered after all, if it is not."""
    if paired.overall_change(proof.before, proof.after)[2] < 0:
        return "on the test rows it lowers the accuracy"
    reason = _too_harmful(proof.harm, max_harm)
    return reason and f"on the test rows {reason}"


def _too_harmful(harm: Harm | None, max_harm: float) -> str | None:
    if harm is None:
        return None
    if not harm["loss_change"] <= max_harm:
        return "it raises the loss on ordinary text by more than --max-harm allows"
    return "it lowers the accuracy on reading questions" if (harm["reading_change_interval"][1] or 0) < 0 else None
