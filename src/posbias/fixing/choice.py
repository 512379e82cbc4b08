"""The one rule by which the proof of a candidate decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from posbias.accuracy.scores import LOST, MOST_LOST
from posbias.fixing.schema import SKILLS
from posbias.schema import Fields, Row
from posbias.stats import paired
from posbias.stats.distances import Floats
from posbias.stats.sampling import INDEPENDENT, Sampling

GAIN_WORTH_HAVING = 0.03
"""A proof stops for want of a gain only once it rules out one of this size."""
CHEAPER, MARGIN = 0.8, 0.02
"""A candidate that takes at most this share of the tokens is as good if it is shown to lose less than the margin."""

Finding = Literal["gain", "as good", "no gain", "unclear"]


@dataclass(frozen=True)
class Comparison:
    """These are the scores without and with a candidate, as `[trials, slots]`."""

    before: Floats
    after: Floats
    sampling: Sampling = INDEPENDENT
    cost: float = 1.0
    """Its prompts take so many times the tokens."""

    @cached_property
    def change(self) -> Floats:
        """It has the change of the mean, and then its bounds."""
        return paired.overall_change(self.before, self.after, self.sampling)

    @property
    def is_cheaper(self) -> bool:
        return self.cost <= CHEAPER


def has_too_many_lost(rows: Sequence[Row]) -> bool:
    """A trial that lost any of its requests is left out whole, so at least half of the trials must be left too."""
    lost = [row["document"] for row in rows if row["outcome"] in LOST]
    return len(lost) > MOST_LOST * len(rows) or 2 * len(set(lost)) > len({row["document"] for row in rows})


def finding(proof: Comparison) -> Finding:
    _, low, high = proof.change
    if low > 0:
        return "gain"
    if proof.is_cheaper and low > -MARGIN:
        return "as good"
    return "no gain" if high < (0 if proof.is_cheaper else GAIN_WORTH_HAVING) else "unclear"


def rejected(proof: Comparison, harm: Fields | None, max_harm: float) -> str | None:
    """Give why a candidate is not delivered, if it is not."""
    if reason := too_harmful(harm, max_harm):
        return f"on the test rows {reason}"
    if finding(proof) not in ("gain", "as good"):
        if proof.change[2] < 0:
            return "on the test rows it lowers the accuracy"
        return f"it is not shown to {'be as accurate' if proof.is_cheaper else 'raise the accuracy'}"
    falls = paired.worst_change(proof.before, proof.after, proof.sampling)[2] < 0
    return "on the test rows it lowers the worst slot" if falls and proof.before.shape[1] > 1 else None


def too_harmful(harm: Fields | None, max_harm: float) -> str | None:
    if harm is None:
        return None
    if not harm["loss_change"] <= max_harm:
        return "it raises the loss on ordinary text by more than --max-harm allows"
    lowered = (figure for skill, figure in SKILLS.items() if (harm[f"{skill}_change_interval"][1] or 0) < 0)
    return next((f"it lowers {figure}" for figure in lowered), None)
