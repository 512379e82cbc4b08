"""A result of `intervene`. Its profiles `gradient` and `adaptive` are those of the unchanged model.

A condition is one of the `scales`, then `layer_scales`, then `head_scales`, in that order.

Rows:
    gradient: At each position, the norm of the gradient in the unchanged model.
    adaptive: The rollout of the unchanged model.
    scaled_gradient: `[conditions, positions]`: the measured norms under each condition.
    scaled_adaptive: The predicted rollout under each condition that scales whole layers.
    scaled_kl: For each condition, the KL divergence of the next token's distribution from the unchanged one.
    scaled_top1: For each condition, whether the likeliest token is still the same.
    end_sums: With `head_scales`, as for `profile`.
    head_slopes: With `head_scales`, as for `profile`.
"""

from typing import Literal, NotRequired, TypedDict

from posbias.schema import Base, Interval, Profiles, Sample


class Movement(TypedDict):
    """How the influence on the two ends changes, in percentage points."""

    prefix_change: float
    """The change on the first tenth."""
    prefix_change_interval: Interval
    recency_change: float
    """The change on the last tenth."""
    recency_change_interval: Interval


class Condition(Profiles):
    """One way of scaling the model. Its profiles are those of the scaled model."""

    scale: float | list[float] | str
    """The factor on all layers, the factor on each layer, or the heads with their factors."""
    predicted: Movement
    """What the unchanged model predicts."""
    measured: Movement
    """What really happens."""
    kl: float
    """The mean of `scaled_kl`."""
    kl_interval: Interval
    top1: float
    """The share of prompts that keep their likeliest token."""
    top1_interval: Interval


class InterveneSummary(Base):
    kind: Literal["intervene"]
    sample: Sample
    """What the intervals rest on."""
    scales: list[Condition]
    """The conditions that scale whole layers."""
    heads: NotRequired[Condition]
    """The condition that scales single heads."""
