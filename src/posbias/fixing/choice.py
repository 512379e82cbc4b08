"""The one rule by which the proof of a candidate decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from posbias.accuracy.figures import share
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

_STILL_DECIDED = 0.5
"""A steadier candidate must still decide this share of the questions that the model decides without it."""

Finding = Literal["gain", "as good", "steadier", "no gain", "unclear"]


@dataclass(frozen=True)
class Steadiness:
    """This says what a candidate does to the order bias of picks."""

    change: Floats
    """It has the change of the share of questions with one verdict in all orders, and then its bounds."""
    decided_before: Floats
    decided: Floats
    """For each question, this is the share of its orders in which an option is picked, and not by lot."""
    is_labelled: bool
    only_withholds: bool

    @property
    def decides_enough(self) -> bool:
        return bool(self.decided.sum() >= _STILL_DECIDED * self.decided_before.sum() and self.decided.any())

    def is_shown_to_decide_little(self, level: float) -> bool:
        most = np.nan_to_num(share(self.decided, level)[1][1] or 1, nan=1)
        return bool(most < _STILL_DECIDED * self.decided_before.mean())


@dataclass(frozen=True)
class Comparison:
    """These are the scores without and with a candidate, as `[trials, slots]`."""

    before: Floats
    after: Floats
    sampling: Sampling = INDEPENDENT
    cost: float = 1.0
    """Its prompts take so many times the tokens."""
    steadiness: Steadiness | None = None

    @cached_property
    def change(self) -> Floats:
        """It has the change of the mean, and then its bounds."""
        return paired.overall_change(self.before, self.after, self.sampling)

    @property
    def merit(self) -> Floats:
        """Candidates are ranked by this change, which without labels is that of the verdicts that stay the same."""
        return self.steadiness.change if self.steadiness and not self.steadiness.is_labelled else self.change

    @property
    def is_cheaper(self) -> bool:
        return self.cost <= CHEAPER


def has_too_many_lost(rows: Sequence[Row]) -> bool:
    """A trial that lost any of its requests is left out whole, so at least half of the trials must be left too."""
    lost = [row["document"] for row in rows if row["outcome"] in LOST]
    return len(lost) > MOST_LOST * len(rows) or 2 * len(set(lost)) > len({row["document"] for row in rows})


def finding(proof: Comparison) -> Finding:
    (_, low, high), order = proof.change, proof.steadiness
    if low > 0 and (not order or order.is_labelled):
        return "gain"
    if order and ((found := _of_order(proof, order)) != "no gain" or not order.is_labelled):
        return found
    if proof.is_cheaper and low > -MARGIN:
        return "as good"
    return "no gain" if high < (0 if proof.is_cheaper else GAIN_WORTH_HAVING) else "unclear"


def _of_order(proof: Comparison, order: Steadiness) -> Finding:
    """Fewer verdicts must change, and the score must be shown to hold. A tie loses none that was to be trusted."""
    _, low, high = np.zeros(3) if order.only_withholds else proof.change
    if order.change[1] > 0 and low > -MARGIN and order.decides_enough:
        return "steadier"
    is_hopeless = order.change[2] < GAIN_WORTH_HAVING or high < 0
    return "no gain" if is_hopeless or order.is_shown_to_decide_little(proof.sampling.level) else "unclear"


def decides_little(proof: Comparison) -> str:
    assert proof.steadiness
    return f"it picks an option in only {proof.steadiness.decided.mean():.0%} of the questions, without drawing lots"


def rejected(proof: Comparison, harm: Fields | None, max_harm: float) -> str | None:
    """Give why a candidate is not delivered, if it is not."""
    if reason := too_harmful(harm, max_harm):
        return f"on the test rows {reason}"
    if (found := finding(proof)) == "steadier":
        return None
    if found not in ("gain", "as good"):
        if (order := proof.steadiness) and order.change[1] > 0:
            if not order.decides_enough:
                return decides_little(proof)
            return "it changes fewer verdicts, but is not shown to keep the accuracy"
        if order and not order.is_labelled:
            return "it is not shown to lower the share of verdicts that change"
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
