"""A result of `predict`. Its profiles are `predicted` and, with `flatten`, `flattened`. With `mixing_from` and a
greater `length`, the measured profile is there as a `forecast`, and merely `stretched`. It has no rows.
"""

from typing import Any, Literal, NotRequired

from posbias.schema import Base, Shape, Verdict


class PredictSummary(Base):
    kind: Literal["predict"]
    verdict: Verdict
    """The shape of the predicted profile."""
    shape: dict[str, Shape]
    """The figures of each profile."""
    design: dict[str, Any]
    """The layers, heads, masks and position scores that the prediction is for."""
    mixing: list[float]
    """Each layer's mixing."""
    mixing_assumed: bool
    """Whether that was assumed, because none was given."""
    sensitivity: list[dict[str, Any]]
    """If so, the profile and its figures under other mixings."""
    half_life: NotRequired[int]
    """The half-life of the recurrent layers, in tokens."""
    half_life_assumed: NotRequired[bool]
    """Whether that was assumed."""
    half_life_sensitivity: NotRequired[list[dict[str, Any]]]
    """If so, the profile and its figures under other half-lives."""
    forces: dict[str, dict[str, Any]]
    """The profile with the mask alone, and then with residual connections, position scores and content added."""
    by_depth: dict[str, Any]
    """For some `depths`, the `peaks` of the profile of a model that ends there."""
    infinite_depth: dict[str, Any]
    """The `outcome` if the layers went on for ever, and the `floor` under the last token's share."""
    forecast: NotRequired[dict[str, Any]]
    """The measured length as `from_length`, and `why_not` if the measured profile cannot be forecast."""
    flatten: NotRequired[dict[str, Any]]
    """The flattest `mixing` and `slopes` found, the distance to a flat profile as `w1_before` and `w1_after`, and the
    `multipliers` that would give a measured model that mixing."""
