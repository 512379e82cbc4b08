"""The jacobian kernel on any token mixer, sampled rows, and the rules that handle the sink."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.influence import rollout
from posbias.influence.sampling import inclusion_chances, sampled_rows
from posbias.models.tap import attention
from posbias.stats.distances import w1
from tests import jacobian_oracle, oracle
from tests.tiny_models import MIXERS, run, texts, tiny, tiny_config


def assert_rows_match(result, model, expected_of=jacobian_oracle.row, **options):
    row = result.rows[-1]
    for name, expected in expected_of(model, row["tokens"], **options).items():
        oracle.assert_close(row[name], expected, 2e-3, name)


@pytest.mark.parametrize("family", [*MIXERS, "mamba", "lfm2", "falcon_h1", "gpt_neox", "gemma2", "opt-post-norm"])
def test_the_jacobian_rollout_equals_plain_autograd(family):
    model = tiny(family)
    assert_rows_match(run("profile", model, prompts=2, length=12, kernel="jacobian", rollout_rows="all"), model)


def test_shared_keys_send_mass_to_the_layer_that_made_them():
    model = tiny("gemma4-shared")
    found = jacobian_oracle.layers(model, list(range(5, 15)))
    assert found[2].scores[0].any() and not found[1].scores[0].any()
    result = run("profile", model, rollout_rows="all", mixing_rule="token-energy", drop_sink=True, ablations=True)
    assert_rows_match(result, model, rule="token-energy", drop_sink=True)
    summary = result.to_dict()
    assert "ladder" not in summary["ablations"] and "embedding directly" in " ".join(summary["warnings"])


def test_auto_takes_the_jacobian_kernel_for_a_hybrid_and_says_so(tmp_path):
    summary = run("profile", tiny("lfm2"), out=tmp_path).to_dict()
    assert (summary["settings"]["kernel"], summary["settings"]["rollout_rows"]) == ("jacobian", 8)
    page = (tmp_path / "report.html").read_text()
    assert "uses the jacobian kernel" in page and "layer 1 has no attention" in page
    with pytest.raises(posbias.InputError, match="rollout_rows was 8 and is now"):
        run("profile", tiny("lfm2"), out=tmp_path, rollout_rows="all", prompts=4)


def changed(model, path, change):
    module = model.get_submodule(path)
    original = type(module).forward
    forward = {"forward": lambda self, *args, **kwargs: change(original(self, *args, **kwargs))}
    module.__class__ = type(type(module).__name__, (type(module),), forward)
    return model


def _grows_with_each_call():
    calls = iter(range(1000))
    return lambda output: output * (1 + 0.01 * next(calls))


@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        ("model.layers.1", lambda out: out + 0.01 * out.cumsum(dim=1), "layer 2 mixes positions outside"),
        ("model.embedding_norm", lambda out: out.cumsum(dim=1), "its head mixes positions"),
        ("model.layers.0.conv", _grows_with_each_call(), "cannot be run a second time"),
    ],
)
def test_a_changed_hybrid_fails_the_checks(path, change, reason):
    result = run("profile", changed(tiny("lfm2"), path, change))
    assert set(result.profiles) == {"gradient"} and reason in " ".join(result.to_dict()["warnings"])


def test_a_branch_that_does_not_join_as_a_sum_is_refused():
    model = tiny("mamba")
    block = model.backbone.layers[1]
    block.forward = lambda stream, **_: torch.tanh(stream + block.mixer(block.norm(stream)))
    assert "not a skip connection plus a branch" in " ".join(run("profile", model).to_dict()["warnings"])


@pytest.mark.parametrize("family", ["lfm2", "gemma4-shared"])
def test_checkpointing_changes_nothing_on_a_hybrid(family, monkeypatch):
    plain = run("profile", tiny(family))
    monkeypatch.setattr("posbias.influence.measuring.needs_checkpointing", lambda *_: True)
    frugal = run("profile", tiny(family))
    assert frugal.to_dict()["settings"]["checkpointing"]
    for name in ("gradient", "adaptive", "depth"):
        oracle.assert_close(frugal.rows[0][name], plain.rows[0][name], name=name)


@pytest.mark.parametrize(
    ("family", "kernel"), [("gemma2", "contribution"), ("gpt2", "attention"), ("mistral", "positional")]
)
def test_token_energy_without_the_sink_equals_dense_matrices(family, kernel):
    model, options = tiny(family), {"drop_sink": True}
    result = run("profile", model, kernel=kernel, mixing_rule="token-energy", ablations=True, **options)
    assert_rows_match(result, model, oracle.row, kind=kernel, rule="token-energy", **options)
    prompts = [oracle.layers(model, row["tokens"]) for row in result.rows]
    kernels = np.mean([[oracle.without_sink(oracle.kernel(layer, kernel)) for layer in p] for p in prompts], axis=0)
    shares = np.mean([[oracle.mixing(layer, "token-energy") for layer in p] for p in prompts], axis=0)
    separate = result.to_dict()["ablations"]["ladder"]["profiles"]["separate_means"]
    oracle.assert_close(separate, oracle.rollout(kernels, shares))


@given(st.lists(st.floats(1e-300, 1), min_size=2, max_size=30), st.integers(1, 29))
def test_chances_are_capped_proportions_that_sum_to_the_count(weights, count):
    weights, count = np.array(weights), min(count, len(weights) - 1)
    chances = inclusion_chances(weights, count)
    assert chances.sum() == pytest.approx(count) and chances.max() <= 1
    if (open_ := chances < 1 - 1e-9).any():
        top = np.argmax(np.where(open_, weights, 0))
        with np.errstate(over="ignore"):
            expected = np.minimum(chances[top] * (weights / weights[top]), 1)
        np.testing.assert_allclose(chances, expected, rtol=1e-6, atol=1e-290)


def test_each_row_is_drawn_as_often_as_its_chance():
    weights = np.array([5, 0, 0.1, 0.3, 1, 0.02, 0.4, 0, 9])
    draws = [sampled_rows(weights, 4, np.random.default_rng(seed)) for seed in range(4000)]
    assert {len(rows) for rows, _ in draws} == {4}
    estimate = sum(np.bincount(rows, 1 / chances, 9) for rows, chances in draws) / len(draws)
    np.testing.assert_allclose(estimate, weights > 0, atol=0.2)
    assert sampled_rows(weights, 7, np.random.default_rng(0))[0].tolist() == [0, 2, 3, 4, 5, 6, 8]


@pytest.mark.parametrize(
    ("family", "kernel"), [("gemma2", "contribution"), ("bloom", "attention"), ("lfm2", "jacobian")]
)
def test_sampled_rollouts_average_to_the_exact_one(family, kernel, monkeypatch):
    monkeypatch.setattr(attention, "TILE", 6 * 19 * 2)
    monkeypatch.setattr("posbias.influence.kernels.attention.FEWEST_ROWS", 1)
    options = {"kernel": kernel, "data": ["the very same prompt, over and over"] * 100, "dtype": "float32"}
    exact = run("profile", tiny(family), prompts=1, rollout_rows="all", **options).rows[0]
    keys = iter(range(10_000))
    monkeypatch.setattr(rollout.zlib, "crc32", lambda _: next(keys))
    rows = run("profile", tiny(family), prompts=100, rollout_rows=4, **options).rows
    for name in ("adaptive", "attention_only"):
        each = np.array([row[name] for row in rows])
        errors = np.abs(each.mean(axis=0) - exact[name])
        assert each.std(axis=0).max() > 1e-3 and (errors < 0.45 * each.std(axis=0) + 2e-3).all()


def test_a_prompts_sample_does_not_depend_on_its_batch():
    one, together = (run("profile", tiny("lfm2"), rollout_rows=3, batch_size=size).rows for size in (1, 3))
    assert w1(one[2]["adaptive"], together[2]["adaptive"]) < 1e-6


@pytest.mark.parametrize("rows", [0, "many", 2.5])
def test_bad_rollout_rows_are_refused(rows):
    with pytest.raises(posbias.InputError, match="rollout_rows"):
        run("profile", "never/loaded", rollout_rows=rows)


def test_intervene_scales_every_mixer_of_a_hybrid():
    model = tiny("falcon_h1")
    row = run("intervene", model, prompts=1, length=12, scales=0.5, rollout_rows="all").rows[0]
    found = jacobian_oracle.layers(model, row["tokens"])
    expected = jacobian_oracle.rollout(found, [oracle.mixing(layer, scale=0.5) for layer in found])
    oracle.assert_close(row["scaled_adaptive"][0], expected)
    target = int(oracle.last_logits(model, row["tokens"]).argmax())
    for name, weight in model.named_parameters():
        weight.data *= 0.5 if "o_proj" in name or "out_proj" in name else 1
    oracle.assert_close(row["scaled_gradient"][0], oracle.gradient(model, row["tokens"], target))


@pytest.mark.parametrize(("family", "has_pathways"), [("lfm2", True), ("mamba", False)])
def test_birth_splits_pathways_where_there_is_attention(family, has_pathways):
    result = run("birth", tiny(family), prompts=2, steps=1, data=["some text to train on, and a little more"] * 12)
    row = result.rows[0]
    assert ("step1/score" in row) == has_pathways and "may not apply" in " ".join(result.to_dict()["warnings"])
    assert not has_pathways or 0 < row["step1/score"].sum() < row["step1"].sum()


@pytest.mark.parametrize(
    ("family", "refused"),
    [
        ("llama", set()),
        ("lfm2", {"attention_kernels", "channels"}),
        ("mamba", {"attention_kernels", "channels", "heads", "pathways", "gains"}),
    ],
)
def test_check_gives_each_capability_its_own_reason(family, refused, tmp_path, cli):
    tiny_config(family).save_pretrained(tmp_path)
    refusals = json.loads(cli("check", tmp_path, "--length", 64, "--json")[1])["refusals"]
    assert {name for name, reason in refusals.items() if reason} == refused


def test_check_shrinks_a_model_that_shares_keys_between_layers(tmp_path):
    kinds = ["sliding_attention", "full_attention"] * 8
    tiny_config("gemma4-shared", num_hidden_layers=16, layer_types=kinds, num_kv_shared_layers=10).save_pretrained(
        tmp_path
    )
    assert posbias.check(tmp_path, length=64).to_dict()["support"] == "jacobian rollout"


def test_a_jacobian_rollout_in_16_bits_is_near_that_in_32():
    half, single = (run("profile", tiny("qwen3_5"), dtype=d, rollout_rows="all") for d in ("bfloat16", "float32"))
    assert w1(half.profiles["adaptive"], single.profiles["adaptive"]) < 0.01


def test_rows_are_sampled_past_512_tokens_unless_a_run_began_exact(tmp_path):
    def measured(length, prompts=1, **options):
        return run("profile", model, prompts, length, data=texts(2, 600), **options)

    def rows_of(result):
        return result.to_dict()["settings"]["rollout_rows"]

    model = tiny("llama", max_position_embeddings=1024)
    exact, sampled = measured(513, rollout_rows="all", out=tmp_path), measured(513)
    assert [rows_of(one) for one in (measured(512), sampled, measured(513, 2, out=tmp_path))] == ["all", 256, "all"]
    assert 0 < w1(exact.profiles["adaptive"], sampled.profiles["adaptive"]) < 0.003
    assert "ladder" in measured(513, ablations=True).to_dict()["ablations"]
