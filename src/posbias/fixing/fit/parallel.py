"""A fit in several processes. Accelerate's DDP averages the gradients, and FSDP2 can shard the frozen weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from posbias.fixing.fit.objective import Part
from posbias.runs.team import Team

_PLAIN_DDP = {
    **dict.fromkeys(("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_MEGATRON_LM"), "false"),
    **dict.fromkeys(("ACCELERATE_MIXED_PRECISION", "ACCELERATE_DYNAMO_BACKEND"), "no"),
    "ACCELERATE_BYPASS_DEVICE_MAP": "true",  # the values are on their device already
}
"""A launcher's settings are meant for the model, and Accelerate gets only the correction's values."""


class _Values(nn.Module):
    """The model is no part of this, so DDP never sends its weights."""

    def __init__(self, values: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.values = nn.ParameterList(values)

    def forward(self, part: Part) -> Tensor:
        return part()


class Learner:
    """It adds the gradients of parts of the loss to the `values`."""

    def __init__(self, team: Team, values: Sequence[nn.Parameter]) -> None:
        self._module: Any = _Values(values)
        self._accelerator: Any = None
        if team.size > 1:
            from accelerate import Accelerator
            from accelerate.utils import patch_environment

            with patch_environment(**_PLAIN_DDP):
                self._accelerator = Accelerator(cpu=values[0].is_cpu, device_placement=False)
                self._module = self._accelerator.prepare(self._module)

    def learn(self, part: Part, weight: float, *, is_last: bool) -> float:
        """Give the part's value. After the last part of a step, all processes have the mean of their gradients."""
        with self._accelerator.no_sync(self._module) if self._accelerator and not is_last else nullcontext():
            loss = self._module(part)
            (weight * loss).backward()
        return float(loss.detach())


def blocks_of(model: nn.Module) -> list[nn.Module]:
    return [block for block in model.modules() if isinstance(block, GradientCheckpointingLayer)]


@contextmanager
def sharded(model: nn.Module, device: torch.device, team: Team) -> Iterator[None]:
    """Move a share of each weight to this process's `device`. Afterwards, the model is of no further use.

    Accelerate offers FSDP2 only on GPUs, so PyTorch's is called directly, and the way is the same on a CPU.
    """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        mesh = init_device_mesh(device.type, (team.size,))
        for module in (*reversed(blocks_of(model)), model):
            fully_shard(module, mesh=mesh)
        yield
