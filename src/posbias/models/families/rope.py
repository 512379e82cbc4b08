"""Each layer's RoPE frequencies, from a config that has its family's defaults filled in."""

import math
from collections.abc import Callable
from typing import Any

from posbias.models.families import known
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import Config, size, text_config
from posbias.models.families.layers import layer_names, layer_types


def mentions_rope(config: Config) -> bool:
    return not alibi_slopes(config) and any("rope" in key or "rotary" in key for key in text_config(config))


def rope_frequencies(config: Config, layers: int, warn: Callable[[str], None]) -> list[tuple[float, ...]]:
    """For each layer, one frequency for each pair of a head's dimensions: 0 if unrotated, none without RoPE."""
    overrides = {int(key): fields for key, fields in (config.get("per_layer_config") or {}).items()}
    frequencies = []
    for t, (name, kind) in enumerate(zip(layer_names(config, layers), layer_types(config, layers), strict=True)):
        own = {**config, **overrides.get(t, {})}
        rope = _parameters(own, t, name) if kind.attends and _rotates(config, t, kind.kind) else None
        frequencies.append(_frequencies(rope, own, warn) if rope and rope.get("rope_theta") else ())
    return frequencies


def plain_frequencies(theta: float, size: int) -> tuple[float, ...]:
    return tuple(theta ** (-k / size) for k in range(0, size, 2))


def _rotates(config: Config, layer: int, kind: str) -> bool:
    family = config.get("model_type")
    if family in known.WITHOUT_ROPE or not mentions_rope(config):
        return False
    if family == "granitemoehybrid":
        return config.get("position_embedding_type") == "rope"
    if family in known.ROPE_ONLY_IN_WINDOWS and kind != "window":
        if family == "cohere2_moe":
            return bool(
                config["mlp_layer_types"][layer] == "dense" and config["prefix_dense_sliding_window_pattern"] == 1
            )
        return family in ("exaone4", "exaone_moe", "kolibri1") and not config["sliding_window"]
    # Despite its name, this list has a 1 for a layer with RoPE.
    return bool(config["no_rope_layers"][layer]) if config.get("no_rope_layers") else True


def _parameters(config: Config, layer: int, name: str) -> dict[str, Any] | None:
    if "rope_parameters" not in config:  # as in GPT-J, whose base is fixed
        return {"rope_theta": config.get("rope_theta", 10_000.0)}
    given = config["rope_parameters"] or {}
    rope: dict[str, Any] | None = given.get(name, given)
    return (
        {**rope, "rope_theta": config["layer_rope_theta"][layer]} if rope and config.get("layer_rope_theta") else rope
    )


def _frequencies(rope: dict[str, Any], config: Config, warn: Callable[[str], None]) -> tuple[float, ...]:
    head = config.get("head_dim") or config.get("kv_channels")
    head = head or (size(config, "width") or 0) // (size(config, "heads") or 1)
    turned = int(head * (rope.get("partial_rotary_factor") or 1))
    if config.get("qk_rope_head_dim"):  # latent attention rotates a part of its own
        turned = config["qk_rope_head_dim"]
        head = turned + config["qk_nope_head_dim"]
    elif "rope_parameters" not in config:
        turned = config.get("rotary_dim") or head
    if rope.get("rope_type") == "proportional":
        plain = plain_frequencies(rope["rope_theta"], head)[: turned // 2]
    else:
        plain = plain_frequencies(rope["rope_theta"], turned)
    kept, factor = _unscaled_shares(rope, plain, warn), rope.get("factor") or 1
    scaled = tuple(theta * (k + (1 - k) / factor) for theta, k in zip(plain, kept, strict=True))
    return scaled + (0.0,) * (head // 2 - len(scaled))


def _unscaled_shares(rope: dict[str, Any], plain: tuple[float, ...], warn: Callable[[str], None]) -> list[float]:
    """Every scaling blends a frequency with the same one divided by `factor`. This is the weight of the first."""
    kind = rope.get("rope_type") or "default"
    if kind in ("linear", "proportional"):
        return [0.0] * len(plain)
    if kind == "llama3":  # by how often a pair turns within the original context
        turns = [rope["original_max_position_embeddings"] * theta / math.tau for theta in plain]
        return [_ramp(count, rope["low_freq_factor"], rope["high_freq_factor"]) for count in turns]
    if kind == "yarn":  # by a pair's number, between those of the pairs that turn as often as the two betas say
        first, last = (
            len(plain) * math.log(rope["original_max_position_embeddings"] / (turns * math.tau), rope["rope_theta"])
            for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
        )
        if rope.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        return [1 - _ramp(pair, max(first, 0), min(last, 2 * len(plain) - 1)) for pair in range(len(plain))]
    if kind != "default":
        warn(f"RoPE's {kind} scaling is not modelled: the frequencies are the unscaled ones.")
    return [1.0] * len(plain)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1) if high > low else float(value > low)
