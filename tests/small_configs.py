"""Small configs of every family of the installed transformers, in forms that bring out their masks."""

import json

import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModel, AutoModelForCausalLM
from transformers.models.auto import modeling_auto as auto

from posbias.models.families.shrink import shrunk
from posbias.models.loading.tiny import randomise

# Fields that some default configs leave empty, and every real one fills.
UNSET = {"num_key_value_heads": 2, "num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1}
GRANITE_4 = {"layer_types": ["mamba", "attention", "mamba", "attention"], "mamba_n_heads": 8, "mamba_d_head": "auto"}
NEEDED = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 1e4}},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 64, "altup_num_inputs": 2},
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": {"rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [8, 12, 12]}},
    "granitemoehybrid": GRANITE_4,
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": {"head_dim": 32},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "ministral": {"head_dim": 32},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 4, "num_heads": 2},
}
WINDOWS = {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 2}


def families():
    """The language models, by the type of their own config: those of their own, and those inside multimodal ones."""
    names = set(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    inner = {f"{name}_text" for name in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES}
    names |= inner & set(auto.MODEL_MAPPING_NAMES)
    return sorted(name for name in names if "text_config" not in CONFIG_MAPPING[name].sub_configs)


def variants(family):
    """Raw configs: the default one, then with a window asked for, then with it in every second layer."""
    raw = json.loads(json.dumps(shrunk(AutoConfig.for_model(family).to_dict(), fewest_layers=4)))
    raw.update({name: value for name, value in UNSET.items() if raw.get(name, 0) is None})
    raw.update({"is_decoder": True} if "is_decoder" in raw else {}, is_encoder_decoder=False, **NEEDED.get(family, {}))
    yield raw
    kinds = raw.get("layer_types") or []
    if not {"sliding_attention", "linear_attention"} & set(kinds):
        yield {**{name: value for name, value in raw.items() if name != "layer_types"}, **WINDOWS}
    if set(kinds) == {"full_attention"}:
        yield {**raw, **WINDOWS, "layer_types": (["full_attention", "sliding_attention"] * 6)[: len(kinds)]}


def built(raw):
    config = CONFIG_MAPPING[raw["model_type"]].from_dict(json.loads(json.dumps(raw)))
    maker = AutoModelForCausalLM if raw["model_type"] in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES else AutoModel
    with torch.device("meta"):
        assert sum(weight.numel() for weight in maker.from_config(config).parameters()) < 2e8, "it does not shrink"
    model = maker.from_config(config, dtype=torch.float32, attn_implementation="eager")
    tables = {name: weight.clone() for name, weight in model.named_parameters() if not weight.requires_grad}
    randomise(model).load_state_dict(tables, strict=False)  # RoFormer keeps its rotations as frozen weights
    return model
