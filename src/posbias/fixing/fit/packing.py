"""The loss of several replies to prompts that share a context, in one pass where the model allows that.

After the shared tokens, each question sees only those and itself, and its positions start again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from posbias.fixing.fit.lessons import Exchange
from posbias.models.calling import accepted, input_device
from posbias.models.decoding.trees import common_length
from posbias.models.dtypes import at_least_float32, dtype_of
from posbias.models.memory import is_out_of_memory

_MOST_GROWTH = 2.5
"""How many times longer than one prompt a pass may get. Questions that come before the context share little."""


def fitting_together(exchanges: Sequence[Exchange]) -> Sequence[Exchange]:
    shared, total = _shared(exchanges), 0
    for count, (prompt, reply) in enumerate(exchanges):
        total += len(prompt) - shared + len(reply)
        if count and shared + total > _MOST_GROWTH * len(prompt):
            return exchanges[:count]
    return exchanges


def _shared(exchanges: Sequence[Exchange]) -> int:
    return min((common_length(exchanges[0].prompt[:-1], prompt[:-1]) for prompt, _ in exchanges), default=0)


def reply_losses(model: Any, exchanges: Sequence[Exchange]) -> Tensor:
    """The cross-entropy of each token of the replies."""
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
        allowed = ((owner == 0) | (owner[:, None] == owner)).tril()
        dtype = dtype_of(model)
        mask = torch.where(allowed, 0.0, torch.finfo(dtype).min).to(dtype)
        options.update(attention_mask=mask[None, None], position_ids=at[None])
    logits = model(input_ids=ids[None], **options, return_dict=True).logits[0]
    logits = logits if "logits_to_keep" in options else logits[keep.to(logits.device)]
    targets = torch.tensor([token for _, reply in exchanges for token in reply], device=logits.device)
    return cross_entropy(at_least_float32(logits), targets, reduction="none")


@torch.no_grad()
def can_pack(model: Any, exchanges: Sequence[Exchange]) -> bool:
    """Whether the last of two gets the loss that it gets alone. Windows, ALiBi and recurrent layers do not."""
    two = [exchanges[0], exchanges[-1]]
    alone = reply_losses(model, two[1:])
    try:
        together = reply_losses(model, two)[-len(alone) :]
    except Exception as error:  # a family may refuse such a mask in any way
        if is_out_of_memory(error):
            raise
        return False
    rounding = max(16 * torch.finfo(dtype_of(model)).eps, 1e-4)
    return bool((together - alone).abs().max() <= rounding * max(float(alone.max()), 1))
