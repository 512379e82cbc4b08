"""A hybrid's default rollout against its gradient alone, at 256 tokens in float32. The weights are random."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.common import race
from posbias.influence.kernels import KERNELS
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.rollout import Rollout
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.subject import tapped

LENGTH, BATCH, MOST = 256, 2, 5
# Each family's own pattern of layers and its proportions, at a width of 512.
SHAPE = {"vocab_size": 4096, "hidden_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2, "pad_token_id": 0}
HYBRIDS = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "intermediate_size": 1536,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "lfm2": {"layer_types": ["conv", "conv", "full_attention", "conv"], "intermediate_size": 3072},
    "granitemoehybrid": {
        "layer_types": ["mamba", "mamba", "attention", "mamba"],
        "num_local_experts": 0,
        "shared_intermediate_size": 2048,
        "mamba_n_heads": 16,
        "mamba_d_state": 32,
        "mamba_chunk_size": 64,
    },
}


def compare(family: str) -> None:
    layers = HYBRIDS[family]["layer_types"] * 2
    options = {**SHAPE, **HYBRIDS[family], "layer_types": layers, "num_hidden_layers": len(layers)}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **options), dtype=torch.float32)
    prompts = [{"tokens": tokens} for tokens in np.random.default_rng(0).integers(4096, size=(BATCH, LENGTH))]
    rollout = Rollout("jacobian", rows=KERNELS["jacobian"].default_rows)
    with tapped(model, prompts[0]["tokens"], family, onednn=onednn_is_faster()) as subject:
        subject.mixers()  # the checks run once a command
        seconds = race(
            {
                "all": lambda: ProfileMeasurement(subject, rollout, by_depth=True)(prompts),
                "gradient": lambda: ProfileMeasurement(subject)(prompts),
            }
        )
    ratio = seconds["all"] / seconds["gradient"]
    outcome = f"at most {MOST}×: {'met' if ratio <= MOST else 'MISSED'}"
    print(f"{family}: the gradient and the rollouts take {ratio:.1f}× the time of the gradient alone ({outcome})")


if __name__ == "__main__":
    for name in HYBRIDS:
        compare(name)
