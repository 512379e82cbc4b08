"""A result of `birth`. Its measured profiles are `untrained`, `without_rope` and `pretrained`. Its theoretical ones
are `theory` and `continuous`.

Rows:
    untrained: At each position, the norm of the gradient of the summed last logits, with fresh weights.
    without_rope: The same with the rotary position embedding turned off.
    pretrained: The same with the trained weights.
    stepN: The same after N steps of training.
    stepN/value: The part of that gradient that is left when the attention probabilities are held constant.
    stepN/score: The rest of it.
"""

from typing import Any, Literal

from posbias.schema import Base, Distance, Interval, Sample, Verdict


class BirthSummary(Base):
    kind: Literal["birth"]
    verdict: Verdict
    """The shape of the untrained profile."""
    sample: Sample
    """What the intervals rest on."""
    alpha: float
    """The mixing of every layer with which the theory fits best."""
    alpha_interval: Interval
    good_fit: bool
    """Whether the theory is within a W1 of 0.05, with a rank correlation of at least 0.95."""
    distances: dict[str, dict[str, Distance]]
    """From the untrained profile to each other one."""
    parts: dict[str, dict[str, Any]]
    """For each profile, the shares of the first fifth (`primacy_tail`), the last token (`recency_delta`) and the rest
    (`dead_zone`), and the ratio of its highest value to its lowest (`peak_to_trough`)."""
    dead_zone: dict[str, Any]
    """What the theory says of the middle, with and without residual connections."""
    training: list[dict[str, Any]]
    """For each `step` that was measured, its `loss`, its `profile`, its `pathways` and its parts."""
    boundaries: dict[str, Any] | None
    """The profiles of one packed prompt, and the `starts` of its documents."""
