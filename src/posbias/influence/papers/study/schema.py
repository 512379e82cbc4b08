"""A result of `study`. It has no rows or profiles of its own, since each cell is a result in its own folder."""

from typing import Any, Literal

from posbias.schema import Base, Number


class StudySummary(Base):
    kind: Literal["study"]
    cells: list[dict[str, Any]]
    """For each cell, its `model`, `data`, `length`, `tables` and `folder`, and its main figures or its `error`."""
    compared: int
    """How many cells the means below cover."""
    mean_w1: dict[str, float]
    """The mean distance of each rollout to the gradient profile."""
    reduction: dict[str, Number]
    """The share of each other rollout's distance that the adaptive rollout removes."""
