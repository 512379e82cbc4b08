"""The kernels of a rollout, by name. A kernel says how much each position of a layer reads from each other one."""

from collections.abc import Sequence

from posbias import registry
from posbias.influence.kernels.base import Kernel
from posbias.models.subject import Subject

KERNELS: dict[str, type[Kernel]] = registry.loaded(__name__, registry.KERNELS, "KERNEL")


def attention_kernel(slopes: Sequence[float] | None) -> str:
    """The structural paper's choice, for a model of plain attention layers."""
    return "positional" if slopes else "contribution"


def kernel_for(asked: str, subject: Subject, slopes: Sequence[float] | None) -> str:
    """The name that `--kernel` stands for. Raises `Untappable` if the model has no such kernel."""
    automatic = attention_kernel(slopes) if subject.layers else "jacobian"
    name = automatic if asked == "auto" else asked
    KERNELS[name].check(subject)
    return name
