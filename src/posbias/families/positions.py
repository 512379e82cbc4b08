"""Each layer's window and RoPE frequencies, from a raw config that may leave its family's defaults out."""

import math
from collections.abc import Callable
from typing import Any

from posbias.errors import InputError
from posbias.families.alibi import alibi_slopes
from posbias.families.config import Config, size, text_config

_FULL, _SLIDING = "full_attention", "sliding_attention"
_FULL_EVERY = {"gemma2": 2, "gpt_oss": 2, "gemma3_text": 6, "cohere2": 4, "olmo3": 4}
_ALL_SLIDING = ("mistral", "mixtral", "phi3", "phimoe", "starcoder2", "ministral", "qwen3_moe")
_ROPE_UNSTATED = ("llama", "falcon", "gptj", "gpt_neox", "mistral", "qwen2", "gemma", "gemma2", "gemma3_text")
_STATE_KEYS = ("mamba_d_state", "state_size", "attn_layer_period", "hybrid_override_pattern", "block_types")


def _layer_types(config: Config, layers: int, warn: Callable[[str], None]) -> list[str]:
    family = config.get("model_type")
    if kinds := config.get("layer_types") or config.get("attention_layers"):
        return [{"local": _SLIDING, "global": _FULL, "attention": _FULL}.get(kind, kind) for kind in kinds]
    if every := config.get("sliding_window_pattern") or _FULL_EVERY.get(str(family)):
        return [_SLIDING if (t + 1) % int(every) else _FULL for t in range(layers)]
    if not config.get("sliding_window") or config.get("use_sliding_window") is False:
        return [_FULL] * layers
    if family in ("qwen2", "qwen3", "qwen2_moe"):
        first, on = config.get("max_window_layers", 28), config.get("use_sliding_window")
        sliding = [t % 2 == 0 and t < first if family == "qwen2_moe" else t >= first for t in range(layers)]
        return [_SLIDING if on and slides else _FULL for slides in sliding]
    if family not in _ALL_SLIDING:
        warn("The config does not say which layers have its sliding window, so all are taken to.")
    return [_SLIDING] * layers


def windows(config: Config, layers: int, warn: Callable[[str], None]) -> list[int | None]:
    text = text_config(config)
    kinds = _layer_types(text, layers, warn)
    other = [kind for kind in kinds if kind not in (_FULL, _SLIDING)] or [key for key in _STATE_KEYS if key in text]
    if other:
        raise InputError(
            f"This model has layers that are not full or sliding attention ({other[0]}), which rollout does not "
            "describe. Measure it with `posbias profile`."
        )
    window = text.get("sliding_window") or text.get("window_size")
    if _SLIDING in kinds and not window and "sliding_window" not in text:
        warn("The config gives no size for its sliding windows, so they are left out. Pass --window.")
    return [window if kind == _SLIDING else None for kind in kinds]


def rope_frequencies(config: Config, layers: int, warn: Callable[[str], None]) -> list[tuple[float, ...]]:
    """For each layer, one frequency for each pair of a head's dimensions: 0 if unrotated, none without RoPE."""
    text = text_config(config)
    stated = any("rope" in key or "rotary" in key for key in text)
    if alibi_slopes(config) or not (stated or text.get("model_type") in _ROPE_UNSTATED):
        return [()] * layers
    head = text.get("head_dim") or (size(config, "width") or 0) // (size(config, "heads") or 1)
    rotated = text.get("no_rope_layers") or [True] * layers  # despite its name, 1 marks a layer with RoPE
    frequencies = []
    for kind, rotates in zip(_layer_types(text, layers, warn), rotated, strict=False):
        own = text.get("rope_parameters") or text.get("rope_scaling") or {}
        own = own.get(kind) or own
        if kind == _SLIDING and "rope_local_base_freq" in text:
            own = {"rope_theta": text["rope_local_base_freq"]}
        rotates = rotates and not (text.get("model_type") == "cohere2" and kind == _FULL)
        frequencies.append(_frequencies({**text, **own}, head, warn) if rotates else ())
    return frequencies


def plain_frequencies(theta: float, size: int) -> tuple[float, ...]:
    return tuple(theta ** (-k / size) for k in range(0, size, 2))


def _frequencies(rope: dict[str, Any], head: int, warn: Callable[[str], None]) -> tuple[float, ...]:
    share = rope.get("partial_rotary_factor") or rope.get("rotary_pct") or 1
    turned = rope.get("rotary_dim") or int(head * share)
    plain = plain_frequencies(rope.get("rope_theta") or rope.get("rotary_emb_base") or 10_000.0, turned)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "linear":
        plain = tuple(theta / rope["factor"] for theta in plain)
    elif kind == "llama3":
        low, high, context = rope["low_freq_factor"], rope["high_freq_factor"], rope["original_max_position_embeddings"]
        kept = [min(max((context * theta / math.tau - low) / (high - low), 0), 1) for theta in plain]
        plain = tuple(theta * (k + (1 - k) / rope["factor"]) for theta, k in zip(plain, kept, strict=True))
    elif kind != "default":
        warn(f"RoPE's {kind} scaling is not modelled: the frequencies are the unscaled ones.")
    return plain + (0.0,) * (head // 2 - len(plain))
