"""How many prompts are decoded together."""

from collections.abc import Sequence
from typing import Any

from posbias.models.calling import input_device
from posbias.models.decoding.forest import SPARE, token_bytes
from posbias.models.decoding.shared_prefix import Sharing
from posbias.models.decoding.trees import trees_of
from posbias.models.memory import free_memory

_CPU_BYTES, _CPU_TOKENS, _DEVICE_SHARE = 0.65e9, 8192, 0.25
"""A batch's cache takes the more of so many bytes and tokens on a CPU, and this share of a GPU's free memory."""
_MOST_ON_CPU, _MOST_ON_DEVICE, _SHORT = 80, 320, 16


def batch_sizes(model: Any, prompts: Sequence[Sequence[int]], sharing: Sharing, asked: int | None) -> list[int]:
    """Give the number of prompts in each batch. Unless a size is `asked` for, a batch has whole trees."""
    if asked:
        return [asked] * -(-len(prompts) // asked)
    device, each = input_device(model), token_bytes(model, list(prompts[0][-_SHORT:]))
    most, tokens = _MOST_ON_CPU, max(_CPU_BYTES / each, _CPU_TOKENS)
    if device.type == "cuda":  # in coarse steps, so that a resumed run has the same batches
        most, tokens = _MOST_ON_DEVICE, _DEVICE_SHARE * 2 ** (free_memory(device).bit_length() - 1) / each
    sizes: list[int] = []
    rows = widest = 0
    for members, trunk in trees_of(prompts, may_branch=sharing.may_branch):
        width = trunk + sum(len(prompts[place]) - trunk for place in members) + SPARE
        rows, widest = rows + 1, max(widest, width)
        if not sizes or rows * widest > tokens or sizes[-1] + len(members) > most:
            rows, widest = 1, width
            sizes.append(0)
        sizes[-1] += len(members)
    return sizes
