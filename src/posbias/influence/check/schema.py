"""A result of `check`. It has no rows or profiles."""

from typing import Any, Literal, NotRequired

from posbias.schema import Base


class CheckSummary(Base):
    kind: Literal["check"]
    support: str
    """`full` if every kernel of the rollout applies, `jacobian rollout` if only that kernel does, `gradient only` if
    none does, or `not built` if no tiny copy of the model could be made."""
    reason: str | None
    """Why the support is not `full`."""
    channels: bool
    """Whether `adjoint` can split the influence into channels."""
    refusals: NotRequired[dict[str, str | None]]
    """For each capability, why it does not work on this model, or None if it does."""
    architecture: dict[str, Any]
    """The `family`, the numbers of `parameters`, `layers` and `heads`, the `width`, the `context` and the `kernel`."""
    memory_gb: dict[str, dict[str, float]]
    """For each dtype, the rough memory of the `weights`, of a `run`, and of a run that is `checkpointed`."""
    fix_memory_gb: NotRequired[dict[str, dict[str, float]]]
    """The same for `fix`."""
