"""A result of `compare`. It has one profile for each result, under that result's label, and no rows."""

from typing import Any, Literal, NotRequired

from posbias.schema import Base, Distance, Shape


class CompareSummary(Base):
    kind: Literal["compare"]
    accuracies: NotRequired[dict[str, dict[str, Any]]]
    """For results of `retrieve`, the `accuracy`, `overall`, `worst` and `gap` of each."""
    changes: NotRequired[dict[str, dict[str, Any]]]
    """How those differ from the first result's, whether that is `paired`, where accuracy clearly `falls` and `rises`,
    and the `verdict`. `differs` names the settings that differ. For the gate, `falls_with_failures` counts failed
    requests as wrong, and `unchecked` says why it cannot pass, if it cannot."""
    measure: NotRequired[Literal["agreement"]]
    """Results for logs without answers have this, and their figures are agreement."""
    shape: NotRequired[dict[str, Shape]]
    """The figures of each profile."""
    distances: NotRequired[dict[str, dict[str, Distance]]]
    """From the first result's profile to each other one."""
    differences: NotRequired[dict[str, dict[str, Any]]]
    """Each result's masses and `index` minus the first's, and the same for the `cumulative` mass at each position."""
    relative: NotRequired[bool]
    """Whether the positions are shares of the prompt, because the results differ in length."""
    length: NotRequired[int | None]
    """Otherwise, the length in tokens."""
