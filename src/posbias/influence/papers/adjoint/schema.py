"""A result of `adjoint`. Its profiles are `influence` and, if it was asked for, `observability`.

A row's `tokens` has one more than the model reads, since the last is only predicted.

Rows:
    influence: At each position, the squared norm of the loss's gradient, which is called its energy.
    loss: The mean loss of the prompt's tokens.
    terms: `[6, positions]`: the energies of the residual, cone and local channels, and then their three cross terms.
    layer_terms: `[layers, 6, 3]`: the same at the input of each layer, for the start, the middle and the end.
    rate/N: With `rate`, how fast each position's energy changes under gradient descent on the first N prompts.
    probes: With `observability`, `[probes, positions]`: the squared gradient of each random projection of the output.
"""

from typing import Any, Literal, NotRequired

from posbias.schema import Base, Interval, Sample, Shape, Verdict


class AdjointSummary(Base):
    kind: Literal["adjoint"]
    verdict: Verdict
    """The shape of the influence."""
    sample: Sample
    """What the intervals rest on."""
    shape: dict[str, Shape]
    """The figures of each profile."""
    energy: float
    """The mean energy of a position."""
    energy_interval: Interval
    imbalance: float
    """The mean of (m − 1)², where m is a position's energy divided by the mean. It is 0 for a flat profile."""
    imbalance_interval: Interval
    loss: float
    """The mean loss."""
    loss_interval: Interval
    channels: dict[str, Any] | None
    """The six terms `by_position`, `by_region` and `by_layer`, and under `edges` the channel that raises each end."""
    certificate: dict[str, Any] | None
    """For the `left` and the `right` end, whether it is `certified` to be above the middle, and by what `margin`."""
    rate: NotRequired[dict[str, Any]]
    """How the `density`, the `energy` and the `index` change for each unit of learning rate."""
    observability: NotRequired[dict[str, Any]]
    """The `traces` by position with their `probe_error`, and their `imbalance`."""
