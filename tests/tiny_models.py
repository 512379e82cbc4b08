"""Tiny models of every family that the docs name, and text for them."""

from functools import cache
from importlib import import_module

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import posbias
from posbias.models.loading.tiny import byte_tokenizer, randomise, tiny_copy

# Six heads in two groups and a window shorter than any prompt, wherever the family has them.
COMMON = {
    "vocab_size": 260,
    "hidden_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "max_position_embeddings": 128,
    "pad_token_id": 256,
    "bos_token_id": 256,
    "eos_token_id": 256,
}
LLAMA = {"intermediate_size": 40, "num_key_value_heads": 2}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
MOE = {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2}
GEMMA3 = {**LLAMA, **MIXED, "head_dim": 12, "query_pre_attn_scalar": 20}
FAMILIES = {
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 40}),
    "gpt_neox-sequential": ("gpt_neox", {"intermediate_size": 40, "use_parallel_residual": False}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "opt": ("opt", {"ffn_dim": 40}),
    "opt-post-norm": ("opt", {"ffn_dim": 40, "do_layer_norm_before": False, "word_embed_proj_dim": 24}),
    "bloom": ("bloom", {}),
    "mpt": ("mpt", {"max_seq_len": 128}),
    "falcon-alibi": ("falcon", {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True}),
    "falcon-rotary": ("falcon", {}),
    "falcon-grouped": ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "llama": ("llama", {**LLAMA, "attention_bias": True}),
    "mistral": ("mistral", {**LLAMA, "sliding_window": 5}),
    "mixtral": ("mixtral", {**LLAMA, "num_local_experts": 4}),
    "qwen2": ("qwen2", {**LLAMA, **MIXED, "use_sliding_window": True}),
    "qwen2_moe": ("qwen2_moe", {**LLAMA, **MOE, "shared_expert_intermediate_size": 16}),
    "qwen3": ("qwen3", {**LLAMA, "head_dim": 12}),
    "qwen3_moe": ("qwen3_moe", {**LLAMA, **MOE}),
    "gemma": ("gemma", {**LLAMA, "head_dim": 12}),
    "gemma2": ("gemma2", {**GEMMA3, "attn_logit_softcapping": 1.5, "final_logit_softcapping": 4.0}),
    "gemma3": ("gemma3_text", GEMMA3),
    "phi": ("phi", LLAMA),
    "phi3": ("phi3", {**LLAMA, "sliding_window": 5, "original_max_position_embeddings": 128}),
    "olmo2": ("olmo2", LLAMA),
    "granite": (
        "granite",
        {**LLAMA, "residual_multiplier": 0.3, "attention_multiplier": 0.2, "embedding_multiplier": 5.0},
    ),
    "cohere": ("cohere", {**LLAMA, "logit_scale": 0.5}),
    "gpt_oss": ("gpt_oss", {**LLAMA, **MIXED, "head_dim": 12, "num_local_experts": 4, "num_experts_per_tok": 2}),
}
UNTAPPABLE = {
    "mamba": ("mamba", {}),
    "lfm2": ("lfm2", {**LLAMA, "layer_types": ["conv", "full_attention", "conv"]}),
    "falcon_h1": (
        "falcon_h1",
        {**LLAMA, "mamba_d_ssm": 48, "mamba_n_heads": 6, "mamba_d_state": 8, "mamba_chunk_size": 8},
    ),
    "bloom-normed-residual": ("bloom", {"apply_residual_connection_post_layernorm": True}),
}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
MIXERS = {
    "qwen3_5": (
        "qwen3_5_text",
        {**LLAMA, **DELTA, "head_dim": 32, "layer_types": ["linear_attention", "full_attention", "linear_attention"]},
    ),
    "gemma4-shared": (
        "gemma4_text",
        {
            **LLAMA,
            "head_dim": 12,
            "global_head_dim": 12,
            "sliding_window": 5,
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "vocab_size_per_layer_input": 260,
            "hidden_size_per_layer_input": 8,
        },
    ),
    "nemotron_h": (
        "nemotron_h",
        {
            **LLAMA,
            "layers_block_type": ["mamba", "mlp", "attention"],
            "mamba_num_heads": 4,
            "mamba_head_dim": 8,
            "n_groups": 2,
            "ssm_state_size": 8,
            "chunk_size": 8,
            "head_dim": 8,
        },
    ),
    "granite4": (
        "granitemoehybrid",
        {
            **LLAMA,
            "layer_types": ["mamba", "attention", "mamba"],
            "num_local_experts": 0,
            "shared_intermediate_size": 16,
            "mamba_n_heads": 4,
            "mamba_d_state": 8,
            "mamba_chunk_size": 8,
            "residual_multiplier": 0.3,
        },
    ),
    "rwkv": ("rwkv", {}),
    "gpt_neo": ("gpt_neo", {"attention_types": [[["global", "local", "global"], 1]], "window_size": 5}),
}
ALIBI = ("bloom", "mpt", "falcon-alibi")
LATELY_ROUTED = ("gptj", "falcon-alibi", "falcon-rotary", "falcon-grouped")
"""In older versions of transformers these bypass the attention interface, and Falcon's eager code adds ALiBi twice."""

tokenizer = cache(byte_tokenizer)


def is_routed(name):
    family = FAMILIES[name][0]
    return hasattr(import_module(f"transformers.models.{family}.modeling_{family}"), "ALL_ATTENTION_FUNCTIONS")


def tiny_config(name, **changes):
    family, options = {**FAMILIES, **UNTAPPABLE, **MIXERS}[name]
    return AutoConfig.for_model(family, **{**COMMON, **options, **changes})


def tiny(name, seed=0, **changes):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return randomise(AutoModelForCausalLM.from_config(tiny_config(name, **changes)), seed)


def tiny_family(family):
    """A family that `FAMILIES` lacks, shrunk from its default config."""

    def build(config, device):
        with device:
            return AutoModelForCausalLM.from_config(config, dtype=torch.float32)

    return tiny_copy(AutoConfig.for_model(family, **{"head_dim": 32} if family.startswith("hunyuan") else {}), build)


def texts(count=10, length=40, seed=0):
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz .,"))
    return ["x" + "".join(row) for row in np.random.default_rng(seed).choice(letters, (count, length - 1))]


def run(command, model, prompts=3, length=19, **options):
    """A command on a loaded model, with small defaults."""
    defaults = {"tokenizer": tokenizer(), "data": texts(prompts), "dtype": "float32", "quiet": True}
    return getattr(posbias, command)(model, prompts=prompts, length=length, **{**defaults, **options})
