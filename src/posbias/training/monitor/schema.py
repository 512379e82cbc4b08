"""A result of `ProfileCallback`. Its profile `gradient` is that of the latest step.

Rows:
    stepN: At each position, the norm of the gradient after N steps of training.
"""

from typing import Any, Literal

from posbias.schema import Base, Sample, Shape, Verdict


class MonitorSummary(Base):
    kind: Literal["monitor"]
    verdict: Verdict
    """The shape of the latest profile."""
    sample: Sample
    """What the intervals rest on."""
    shape: dict[str, Shape]
    """The figures of that profile."""
    history: list[dict[str, Any]]
    """For each `step` that was measured, its `profile` and the figures of that."""
