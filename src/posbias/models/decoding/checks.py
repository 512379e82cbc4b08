"""Finding how far a model allows prompts to share their passes: by its structure, and then by a trial."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from posbias.models.calling import accepted, rope_switch
from posbias.models.cpu.attention import fast_route
from posbias.models.decoding.generation import ReplyRequest, generated_logits
from posbias.models.decoding.shared_prefix import Sharing, shared_logits
from posbias.models.dtypes import dtype_of
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import size, text_config
from posbias.models.families.layers import NotUnderstood, layer_types
from posbias.models.memory import is_out_of_memory

_STEPS, _SHORT = 3, 16
_WINDOWS = ("sliding_window", "attention_window_size", "window_size", "attention_chunk_size", "index_topk")
_ROUNDING, _HALF_ROUNDING = 5e-5, 8
"""The logits of the two ways may differ by this share of the largest, or in 16 bits by so many steps of rounding."""
_LEAST_TIE, _TIE_TO_ERROR = 6e-6, 3
"""Tokens tie within so many times the largest error of the trial. In 16 bits that is too common, and either stands."""


def sharing_of(model: Any, tokens: Sequence[int], length: int, room: int, *, onednn: bool) -> Sharing | None:
    """Give the fastest way that has the logits of `generate`, for prompts of `length` and `room` more tokens.

    It is tried on `tokens`, which are repeated to that length.
    """
    ways = [way for way in possible_sharing(model) if length + room <= way.reach]
    if not ways:
        return None
    long, route = np.resize(tokens, length).tolist(), fast_route(model)
    # Of two prompts that differ only near their ends, the second is a branch or reuses the first. The third is padded.
    ending = min(_SHORT, length // 2)
    twin = long[: length - ending] + long[length - ending :][::-1]
    requests = [ReplyRequest(one, [], min(room, _STEPS)) for one in (long, twin, long[-_SHORT:])]
    dtype = dtype_of(model)
    rounding = _ROUNDING if dtype.itemsize >= 4 else _HALF_ROUNDING * torch.finfo(dtype).eps
    theirs = None
    for way in (replace(way, route=route, onednn=onednn) for way in ways):
        try:
            theirs = torch.stack([generated_logits(model, one) for one in requests[1:]]) if theirs is None else theirs
            replies = theirs.argmax(dim=-1).tolist()
            errors = (shared_logits(model, requests, [replies[1], *replies], way)[1:] - theirs).abs().amax(dim=(1, 2))
        except Exception as error:  # a family with a cache or a mask of another kind can fail anywhere
            if is_out_of_memory(error):
                return None
            continue
        if (share := float((errors / theirs.abs().amax(dim=(1, 2))).max())) <= rounding:
            return replace(way, tie=max(_LEAST_TIE, _TIE_TO_ERROR * share)) if dtype.itemsize >= 4 else way
    return None


def possible_sharing(model: Any) -> list[Sharing]:
    """A trial in 16 bits is too coarse to show a window that is lost or a position that is off."""
    config, switch = text_config(model.config.to_dict()), rope_switch(model)
    has_positions, has_alibi = bool(accepted(model, {"position_ids": None})), alibi_slopes(config) is not None
    try:
        layers = layer_types(config, size(config, "layers") or 0)
        only_attends = all(layer.attends or layer.kind == "none" for layer in layers)
        windows = [layer.size for layer in layers if layer.size]
    except NotUnderstood:
        only_attends = all("attention" in kind and "linear" not in kind for kind in config.get("layer_types") or ())
        windows = [config[name] for name in _WINDOWS if isinstance(config.get(name), int) and config[name] > 0]
    if dtype_of(model).itemsize < 4 and not (only_attends and (has_positions or has_alibi)):
        return []
    padded = Sharing(may_branch=False, reach=switch)
    # The mask of a tree replaces the model's own window, and flash attention takes no such mask.
    if only_attends and has_positions and not has_alibi and "flash" not in str(model.config._attn_implementation):
        return [Sharing(may_branch=True, reach=min(switch, min(windows, default=math.inf))), padded]
    return [padded]
