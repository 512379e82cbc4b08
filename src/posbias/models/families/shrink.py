"""A config with the structure of a real one and next to none of its size."""

import re
from collections.abc import Mapping
from typing import Any

from posbias.models.families.config import NAMES, Config

VOCABULARY = 384
_HEADS, _MOST_LAYERS = 4, 12
_CAPS = [
    (re.compile(pattern), cap)
    for pattern, cap in (
        (r"vocab_size", VOCABULARY),
        (r"intermediate|ffn_(dim|hidden)|n_inner|^dff$|^d_ff$|d_inner", 64),
        (r"experts_per_tok|top_?k(_experts)?$|^moe_k$", 2),
        (r"^n_group$|^topk_group$|num_expert_group", 1),
        (r"(num|n)_\w*experts$", 4),
        (r"lora_rank", 32),
        (r"^linear_num_(key_)?heads$", 2),
        (r"^linear_num_value_heads$", 4),
        (r"^linear_(key_|value_)?head_dim$|^mamba_d_state$|^mamba_chunk_size$", 16),
        (r"^(sliding_window|window_size|sliding_window_size|attention_window_size|attention_chunk_size)$", 8),
        (r"^(depth|encoder_layers)$", 2),
        (r"^first_k_dense_replace$", 1),
    )
]


def shrunk(config: Config, fewest_layers: int = 2) -> dict[str, Any]:
    """Fewer layers, heads, experts and tokens. Heads keep their size, on which RoPE and much else depend."""
    small = {key: shrunk(value) if _is_config(value) else _capped(key, value) for key, value in config.items()}
    small.pop("quantization_config", None)
    layers, heads, width = (_own(config, what) for what in ("layers", "heads", "width"))
    heads = None if "state_size" in config else heads
    if layers:
        lists = {key: value for key, value in config.items() if isinstance(value, list) and len(value) == layers}
        # Keep enough layers to meet every kind of layer.
        firsts = [value.index(kind) + 1 for value in lists.values() for kind in value if isinstance(kind, str)]
        attending = config.get("attn_layer_indices") or []
        firsts += [min(attending, default=config.get("attn_layer_offset", 0)) + 1, len(config.get("block_types") or ())]
        kept = min(max([fewest_layers, *firsts]), _MOST_LAYERS, layers)
        if config.get("num_kv_shared_layers"):  # one round of layers makes keys and values, and the next reuses them
            sharing = min(kept, layers - kept)
            small["num_kv_shared_layers"], kept = sharing, kept + sharing
        if attending:
            small["attn_layer_indices"] = [index for index in attending if index < kept]
        small.pop("num_layers_per_stack", None)  # it is derived again from the number of layers
        small.update({key: value[:kept] for key, value in lists.items() if key != "architectures"})
        _resize(small, "layers", layers, kept)
        if overrides := config.get("per_layer_config"):
            small["per_layer_config"] = {key: value for key, value in overrides.items() if int(key) < kept}
    if heads and width and heads > _HEADS:
        _resize(small, "heads", heads, _HEADS)
        _resize(small, "width", width, _HEADS * min(config.get("head_dim") or width // heads, 256))
        for key in ("num_key_value_heads", "num_kv_heads"):
            if type(config.get(key)) is int:
                small[key] = _HEADS if config[key] == heads else min(config[key], 2)
        if config.get("word_embed_proj_dim") == width:
            small["word_embed_proj_dim"] = small["hidden_size"]
    elif width and not heads:
        _resize(small, "width", width, min(width, 128))
    if width and (new := _own(small, "width")):  # state-space heads must still fill their layer
        if config.get("attention_hidden_size") == width:
            small["attention_hidden_size"] = new
        for count, size in (("mamba_n_heads", "mamba_d_head"), ("num_heads", "head_dim")):
            if type(config.get(count)) is type(config.get(size)) is int and config[count] * config[size] == 2 * width:
                small.update({count: 8, size: new // 4})
    return small


def _is_config(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


def _own(config: Config, what: str) -> int | None:
    return next((config[name] for name in NAMES[what] if type(config.get(name)) is int), None)


def _resize(config: dict[str, Any], what: str, old: int, new: int) -> None:
    config.update({name: new for name in NAMES[what] if config.get(name) == old})


def _capped(key: str, value: Any) -> Any:
    if key.endswith(("token_id", "token_index")):
        # Out of the way of the ids that a trial uses, which are bytes.
        ids = [
            256 + item % 127 if type(item) is int else item for item in (value if isinstance(value, list) else [value])
        ]
        return ids if isinstance(value, list) else ids[0]
    if type(value) is int:
        return next((min(value, cap) for pattern, cap in _CAPS if pattern.search(key)), value)
    return value
