"""What `predict` reads from a config is what the model built from that config does, or else it is refused."""

import json
import subprocess
import sys

import numpy as np
import pytest
from transformers import AutoConfig

import posbias
from posbias.models.families.known import UNDERSTOOD
from posbias.theory.kernels import rope_scores
from posbias.theory.predict.architecture import from_model
from tests import layer_probe, small_configs
from tests.tiny_models import tiny

QUICK = """bloom cohere2 deepseek_v3 gemma3_text gpt_neo gpt_oss granitemoehybrid lfm2 llama llama4_text minimax mistral
nemotron_h qwen2 rwkv smollm3"""


def read(raw):
    return {name: given.value for name, given in from_model(raw, "it", pytest.fail, with_rope=True).items()}


@pytest.mark.parametrize(
    "family",
    [
        name if name in QUICK.split() else pytest.param(name, marks=pytest.mark.slow)
        for name in small_configs.families()
    ],
)
def test_a_family_is_read_as_its_built_model_behaves_or_is_refused(family):
    if family not in UNDERSTOOD:
        with pytest.raises(posbias.InputError):
            posbias.predict({"model_type": family, "num_hidden_layers": 4})
        return
    for place, raw in enumerate(small_configs.variants(family)):
        try:
            seen = layer_probe.probe(small_configs.built(raw))
        except Exception:
            if place == 0:
                raise
            continue  # the library has no windows for this family
        found = read(raw)
        assert [str(kind) for kind in found["layer_types"]] == [layer["type"] for layer in seen]
        for frequencies, layer in zip(found["rope"], seen, strict=True):
            turned = rope_scores(np.array(frequencies or [0]), layer_probe.LENGTH)[list(layer_probe.DISTANCES)]
            np.testing.assert_allclose(turned, layer.get("rope", 1), atol=2e-4)
            np.testing.assert_allclose(found.get("model_slopes", 0), layer.get("slopes", 0), atol=1e-3)


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear"},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 1.0},
        {"rope_type": "yarn", "beta_fast": 4.0},
        {"rope_type": "yarn", "truncate": False},
        {"rope_type": "proportional", "partial_rotary_factor": 0.5},
    ],
    ids=lambda scaling: scaling["rope_type"],
)
def test_scaled_frequencies_are_the_models(scaling):
    rope = {"rope_theta": 500.0, "factor": 2.0, "original_max_position_embeddings": 64, **scaling}
    model = tiny("llama", head_dim=32, rope_parameters=rope)
    np.testing.assert_allclose(read(model.config.to_dict())["rope"][0], model.model.rotary_emb.inv_freq, rtol=1e-5)


SCOUT = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
KIMI = {"kda_layers": [1, 2, 3, 5, 6, 7], "full_attn_layers": [4, 8]}


@pytest.mark.parametrize(
    ("family", "fields", "pattern"),
    [
        ("kimi_linear", {"linear_attn_config": KIMI}, "decay,decay,decay,causal"),
        ("qwen3_next", {"full_attention_interval": 2}, "decay,causal"),
        ("lfm2", {"full_attn_idxs": [2, 5], "conv_L_cache": 3}, "conv:3,conv:3,causal"),
        ("rwkv", {}, "decay"),
        ("granitemoehybrid", {"layer_types": ["attention"] * 8, "mamba_d_state": 256}, "causal"),
        ("gemma2", {"sliding_window": 4}, "window:4,causal"),
        ("llama", {"sliding_window": 4}, "causal"),
        ("mistral", {}, "window:4096"),
        (
            "mistral",
            {"sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"] * 4},
            "causal,window:4",
        ),
        (None, {"sliding_window": 4}, "window:4"),
        (
            "llama4_text",
            {"attention_chunk_size": 16, "rope_scaling": {**SCOUT, "original_max_position_embeddings": 8192}},
            "chunk:16,chunk:16,chunk:16,causal",
        ),
    ],
)
def test_published_configs_give_the_design_that_they_describe(family, fields, pattern):
    raw = {"num_hidden_layers": 8, "num_attention_heads": 8, "hidden_size": 1024, **fields}
    found = posbias.predict({**raw, "model_type": family} if family else raw, length=50).to_dict()
    expected = posbias.predict(layers=8, layer_types=pattern, length=50).to_dict()
    assert found["design"]["layer_types"] == expected["design"]["layer_types"] and not found["warnings"]
    np.testing.assert_allclose(found["profiles"]["predicted"], expected["profiles"]["predicted"])


def test_fields_left_to_the_library_are_filled_in_without_importing_torch(tmp_path):
    short = {"hidden_size": 2560, "num_hidden_layers": 12, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": short}))
    code = (
        f"import sys, posbias; found = posbias.predict({str(tmp_path)!r}, rope_strength=8); "
        "assert 'torch' not in sys.modules; print(found.profiles['predicted'].tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    spelt = {"num_attention_heads": 8, "head_dim": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
    loaded = AutoConfig.for_model("gemma3_text", **short, **spelt)
    np.testing.assert_allclose(json.loads(done.stdout), posbias.predict(loaded, rope_strength=8).profiles["predicted"])


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (
            {"model_type": "nemotron-nas", "block_configs": [{"attention": {"no_op": True}}]},
            "cannot read.*nemotron-nas",
        ),
        ({"model_type": "falcon_h1"}, "cannot tell.*falcon_h1"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "see later ones"),
        ({"model_type": "llama", "hidden_size": "wide"}, "cannot read.*hidden_size"),
        ({"full_attn_idxs": [1]}, "no model_type.*full_attn_idxs"),
    ],
)
def test_a_config_that_is_not_understood_is_refused_unless_the_layers_are_described(raw, words):
    raw = {**raw, "num_hidden_layers": 4}
    with pytest.raises(posbias.InputError, match=f"{words}.*layer_types"):
        posbias.predict(raw)
    described = posbias.predict(raw, layer_types="causal,none").to_dict()
    assert described["design"]["layer_types"] == ["causal", "none"] * 2 and "not understood" in described["warnings"][0]
