"""Which model a correction belongs to, told by a sample of its weights that survives any change of dtype."""

import torch
from torch import Tensor, nn

from posbias.errors import InputError

_SAMPLE = 64
_RELATIVE, _ABSOLUTE = 2.0**-7, 2.0**-23
"""What rounding to bfloat16, and to float16 near zero, can do to a weight."""


def weight_sample(model: nn.Module) -> dict[str, Tensor]:
    """Of each weight that is at hand. The adapters of PEFT count too, since they make it another model."""
    return {
        name: weight.detach().flatten()[:: _stride(weight.numel())][:_SAMPLE].cpu().float().clone()
        for name, weight in model.named_parameters()
        if weight.is_floating_point() and weight.dtype.itemsize > 1 and not weight.is_meta
    }


def _stride(size: int) -> int:
    return max(size // _SAMPLE, 1) | 1  # odd, so as not to stay in one column


def check_owner(model: nn.Module, sample: dict[str, Tensor], owner: str) -> None:
    own, names = weight_sample(model), {name for name, _ in model.named_parameters(remove_duplicate=False)}
    differing = sorted(sample.keys() - names) or [
        name
        for name in sample
        if name in own
        and (own[name].shape != sample[name].shape or not torch.allclose(own[name], sample[name], _RELATIVE, _ABSOLUTE))
    ]
    if differing or not own.keys() & sample.keys():
        cause = f"its weight {differing[0]} differs" if differing else "none of its weights can be read"
        raise InputError(
            f"This correction was made for {owner}, and this is another model: {cause}. Use that model, as it was "
            "before any correction was folded in."
        )
