"""Every family against the oracle, and the self-checks against models that must fail them."""

import copy

import numpy as np
import peft
import pytest
import torch
import transformers

import posbias
from posbias.models.families.alibi import alibi_slopes
from posbias.models.loading.tiny import randomise
from posbias.models.tap import attention
from tests import oracle
from tests.tiny_models import (
    ALIBI,
    COMMON,
    FAMILIES,
    GEMMA3,
    LATELY_ROUTED,
    UNTAPPABLE,
    is_routed,
    run,
    tiny,
    tiny_config,
    tokenizer,
)


def assert_matches(result, model, **options):
    for row in result.rows[::2]:
        for name, expected in oracle.row(model, row["tokens"], **options).items():
            oracle.assert_close(row[name], expected, name=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_profile_equals_the_dense_one(family):
    model = tiny(family)
    result = run("profile", model, kernel="contribution", blank_out=True, blank_out_prompts=1)
    assert_matches(result, model, post_norm=family == "opt-post-norm")
    oracle.assert_close(result.rows[0]["blank_out"], oracle.blank_out(model, result.rows[0]["tokens"]), 5e-3)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "gpt_oss", "bloom", "falcon-alibi", "mistral"])
@pytest.mark.parametrize("kernel", ["contribution", "attention", "positional"])
def test_kernels_in_small_tiles(family, kernel, monkeypatch):
    monkeypatch.setattr(attention, "TILE", 6 * 19 * 4)
    monkeypatch.setattr("posbias.influence.kernels.attention.FEWEST_ROWS", 1)
    model = tiny(family)
    result = run("profile", model, kernel=kernel, mixing_rule="relative-norm")
    assert_matches(result, model, kind=kernel, rule="relative-norm", slopes=alibi_slopes(model.config.to_dict()) or 0.0)


@pytest.mark.parametrize("name", LATELY_ROUTED)
def test_a_family_is_measured_whether_or_not_transformers_routes_it(name):
    model = tiny(name)
    result = run("profile", model, prompts=1)
    assert (result.to_dict()["settings"]["kernel"] == "jacobian") != is_routed(name)
    expected = oracle.embedding_gradient(model, result.rows[0]["tokens"], lambda logits: logits.softmax(-1).max())
    oracle.assert_close(result.rows[0]["gradient"], expected.norm(dim=-1))


@pytest.mark.parametrize("family", ALIBI)
def test_slopes_are_those_of_the_model(family):
    model = tiny(family)
    assert run("profile", model).to_dict()["settings"]["kernel"] == "positional"
    for name, weight in model.named_parameters():
        if "query_key_value" in name or "Wqkv" in name:
            weight.data.zero_()
    second_row = oracle.layers(model, [5, 6])[0].probabilities[:, 1]
    np.testing.assert_allclose(
        alibi_slopes(model.config.to_dict()), (second_row[:, 1] / second_row[:, 0]).log(), atol=1e-6
    )


@pytest.mark.parametrize("family", ["llama", "gpt_neox", "gemma2", "granite", "bloom"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_passes_the_checks(family, dtype):
    model = tiny(family)
    half, single = run("profile", model, dtype=dtype), run("profile", model)
    assert half.to_dict()["settings"]["dtype"] == dtype
    np.testing.assert_allclose(half.profiles["adaptive"], single.profiles["adaptive"], atol=0.01)


def test_text_model_inside_a_multimodal_wrapper(tmp_path):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 14,
    }
    config = transformers.Gemma3Config(
        text_config={**COMMON, **GEMMA3}, vision_config=vision, mm_tokens_per_image=4, image_token_index=259
    )
    model = randomise(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    assert_matches(run("profile", tmp_path), model)


@pytest.mark.parametrize("options", [{}, {"use_dora": True}])
def test_peft_adapter_equals_its_merged_model(options, model_folder, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, **options)
    model = peft.get_peft_model(base, config).eval()
    merged = copy.deepcopy(model).merge_and_unload()
    model.save_pretrained(tmp_path)
    assert_matches(run("profile", model), merged)
    assert_matches(run("profile", tmp_path, tokenizer=None), merged)


def test_virtual_tokens_are_refused():
    model = peft.get_peft_model(tiny("llama"), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(posbias.InputError, match="virtual tokens"):
        run("profile", model)


def assert_gradient_only(model, reason):
    result = run("profile", model, kernel="contribution", blank_out=True, blank_out_prompts=1)
    assert set(result.profiles) == {"gradient", "blank_out"}
    assert any("no rollout" in warning and reason in warning for warning in result.to_dict()["warnings"])
    row = result.rows[0]
    oracle.assert_close(row["gradient"], oracle.gradient(model, row["tokens"]))
    oracle.assert_close(row["blank_out"], oracle.blank_out(model, row["tokens"]), 5e-3)


@pytest.mark.parametrize(
    ("family", "reason"),
    list(zip(UNTAPPABLE, ["no attention", "hybrid", "layer 1", "stream after attention"], strict=True)),
)
def test_hybrids_get_no_rollout_from_attention(family, reason):
    assert_gradient_only(tiny(family), reason)


@pytest.mark.parametrize(
    ("part", "change", "reason"),
    [
        ("self_attn", lambda out: (out[0] * 0.97, out[1]), "stream after attention"),
        ("mlp", lambda out: out + 0.01 * out.cumsum(dim=1), "mixes positions"),
        ("self_attn.v_proj", lambda out: out.cumsum(dim=1), "mixes positions"),
        ("self_attn.o_proj", torch.tanh, "linear output projection"),
    ],
)
def test_a_changed_block_fails_the_checks(part, change, reason):
    model = tiny("llama")
    module = model.model.layers[1].get_submodule(part)
    original = type(module).forward
    module.__class__ = type(
        "Changed", (type(module),), {"forward": lambda self, *a, **k: change(original(self, *a, **k))}
    )
    assert_gradient_only(model, reason)


def test_attention_that_is_not_ours_fails_the_checks(monkeypatch):
    source = transformers.models.llama.modeling_llama
    original = source.eager_attention_forward
    monkeypatch.setattr(source, "eager_attention_forward", lambda m, q, *a, **k: original(m, 1.05 * q, *a, **k))
    assert_gradient_only(oracle.eager(tiny("llama")), "differ from the model's own attention")


def test_an_encoder_is_refused_whatever_its_config_says():
    model = tiny("llama", is_causal=False)
    with pytest.raises(posbias.InputError, match="not a causal"):
        run("profile", model)


@pytest.mark.parametrize(("family", "support"), [("gemma2", "full"), ("lfm2", "jacobian rollout")])
def test_check_needs_only_a_config(family, support, tmp_path):
    tiny_config(family).save_pretrained(tmp_path)
    summary = posbias.check(tmp_path, length=64).to_dict()
    count = sum(weight.numel() for weight in tiny(family).parameters())
    assert (summary["support"], summary["architecture"]["parameters"]) == (support, count)
    assert summary["memory_gb"]["float32"]["weights"] == pytest.approx(4 * count / 1e9)


def test_check_shrinks_a_large_model(tmp_path, cli):
    transformers.LlamaConfig(
        hidden_size=8192, num_hidden_layers=80, num_attention_heads=64, num_key_value_heads=8, intermediate_size=28672
    ).save_pretrained(tmp_path)
    code, out, _ = cli("check", tmp_path)
    assert code == 0 and "Every kind of rollout works" in out and "138.0" in out  # 69 billion weights in bfloat16


def test_remote_code_runs_only_when_trusted(tmp_path):
    marker = tmp_path / "ran"
    tiny("llama").save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text(
        f"import transformers as t\nopen({str(marker)!r}, 'w').close()\n"
        "class Config(t.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(t.LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = (tmp_path / "config.json").read_text()
    own = '"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}'
    (tmp_path / "config.json").write_text(config.replace('"model_type": "llama"', own))
    with pytest.raises(posbias.InputError, match="trust_remote_code=True"):
        run("profile", tmp_path)
    assert not marker.exists()
    assert "adaptive" in run("profile", tmp_path, trust_remote_code=True).profiles
    assert marker.exists()
