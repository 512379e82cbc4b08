"""The loss of several replies to prompts that share a context, in one pass where the model allows that.

After the shared tokens, each question sees only those and itself, and its positions start again.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from posbias.fixing.fit.lessons import Exchange
from posbias.models.calling import accepted, input_device
from posbias.models.decoding.checks import possible_sharing
from posbias.models.decoding.trees import common_length
from posbias.models.dtypes import at_least_float32, dtype_of
from posbias.models.families.config import size, text_config
from posbias.models.families.layers import LayerType, NotUnderstood, layer_names, layer_types
from posbias.models.memory import free_memory, is_out_of_memory

Reach: TypeAlias = Mapping[str, LayerType]
"""This says how far each type of layer sees, by its name in transformers."""

_MOST_GROWTH = 2.5
"""How many times longer than one prompt a pass may get. Questions that come before the context share little."""
_MASK_SHARE = 0.1
"""The masks of a pass may take this share of the free memory."""


def fitting_together(exchanges: Sequence[Exchange]) -> Sequence[Exchange]:
    shared, total = _shared(exchanges), 0
    for count, (prompt, reply) in enumerate(exchanges):
        total += len(prompt) - shared + len(reply)
        if count and shared + total > _MOST_GROWTH * len(prompt):
            return exchanges[:count]
    return exchanges


def _shared(exchanges: Sequence[Exchange]) -> int:
    return min((common_length(exchanges[0].prompt[:-1], prompt[:-1]) for prompt, _ in exchanges), default=0)


def reply_losses(model: Any, exchanges: Sequence[Exchange], reach: Reach | None = None) -> Tensor:
    """Give the cross-entropy of each token of the replies."""
    logits = reply_logits(model, exchanges, reach)
    targets = torch.tensor([token for _, reply in exchanges for token in reply], device=logits.device)
    return cross_entropy(logits, targets, reduction="none")


def reply_logits(model: Any, exchanges: Sequence[Exchange], reach: Reach | None = None) -> Tensor:
    """Give the logits that predict each token of the replies. Several exchanges need the model's `reach`."""
    shared = _shared(exchanges)
    tokens, positions, branches = list(exchanges[0].prompt[:shared]), list(range(shared)), [0] * shared
    kept: list[int] = []
    for branch, (prompt, reply) in enumerate(exchanges, 1):
        own = [*prompt[shared:], *reply[:-1]]
        tokens += own
        positions += range(shared, shared + len(own))
        branches += [branch] * len(own)
        kept += range(len(tokens) - len(reply), len(tokens))
    ids, at, owner, keep = (
        torch.tensor(values, device=input_device(model)) for values in (tokens, positions, branches, kept)
    )
    options = accepted(model, {"use_cache": False, "logits_to_keep": keep})
    if len(exchanges) > 1:
        assert reach
        masks = {name: _mask(layer, at, owner, dtype_of(model)) for name, layer in reach.items()}
        options.update(attention_mask=masks if len(masks) > 1 else masks.popitem()[1], position_ids=at[None])
    logits = model(input_ids=ids[None], **options, return_dict=True).logits[0]
    return at_least_float32(logits if "logits_to_keep" in options else logits[keep.to(logits.device)])


def _mask(layer: LayerType, positions: Tensor, owners: Tensor, dtype: torch.dtype) -> Tensor:
    """It replaces the model's own window, and so has that too, by position."""
    allowed = ((owners == 0) | (owners[:, None] == owners)).tril()
    if layer.size and layer.kind == "window":
        allowed &= positions > positions[:, None] - layer.size
    elif layer.size:
        allowed &= positions // layer.size == positions[:, None] // layer.size
    mask = torch.full(allowed.shape, torch.finfo(dtype).min, dtype=dtype, device=allowed.device)
    return mask.masked_fill_(allowed, 0)[None, None]


@torch.no_grad()
def packing_of(model: Any, exchanges: Sequence[Exchange], length: int) -> Reach | None:
    """Give the reach with which lessons of up to `length` tokens can be packed, if they can.

    The structure decides, since 16 bits would hide a lost window. Then the last of two `exchanges` must get the loss
    that it gets alone.
    """
    reach, dtype = _reach_of(model, length), dtype_of(model)
    if not reach or 2 * len(reach) * length**2 * dtype.itemsize > _MASK_SHARE * free_memory(input_device(model)):
        return None
    two = [exchanges[0], exchanges[-1]]
    alone = reply_losses(model, two[1:])
    try:
        together = reply_losses(model, two, reach)[-len(alone) :]
    except Exception as error:  # a family may refuse such a mask in any way
        if is_out_of_memory(error):
            raise
        return None
    rounding = max(16 * torch.finfo(dtype).eps, 1e-4)
    return reach if (together - alone).abs().max() <= rounding * max(float(alone.max()), 1) else None


def _reach_of(model: Any, length: int) -> Reach | None:
    if not (way := next((way for way in possible_sharing(model) if way.may_branch), None)):
        return None
    if _MOST_GROWTH * length < way.reach:
        return {"full_attention": LayerType("causal")}
    config = text_config(model.config.to_dict())
    try:
        layers = size(config, "layers") or 0
        reach = dict(zip(layer_names(config, layers), layer_types(config, layers), strict=True))
    except NotUnderstood:
        return None
    # Families with other names for their layers apply the window themselves, and not by position.
    return reach if all(name.endswith("_attention") for name in reach) else None
