"""Influence by depth, the maps of heads, and changes of single heads."""

import copy

import numpy as np
import pytest
import torch

import posbias
from posbias.influence import depth
from posbias.influence.heads import measurement as heads
from posbias.influence.heads.summary import influences, mass_slopes, summarise_heads
from posbias.influence.intervene.head_scales import read_head_scales
from posbias.influence.profile.page_inside import heads_sentence
from posbias.runs.strict import strict
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.regions import prefix_mass, recency_mass
from tests import jacobian_oracle, oracle
from tests.tiny_models import run, texts, tiny


def block_gradients(model, tokens):
    model, streams = oracle.eager(model), []
    for block in jacobian_oracle.blocks_of(model):
        block.register_forward_pre_hook(lambda _, args: streams.append(args[0]))
    probability = oracle.last_logits(model, tokens).double().softmax(-1).max()
    return np.array([gradient[0].norm(dim=-1) for gradient in torch.autograd.grad(probability, streams)])


@pytest.mark.parametrize("family", ["gpt2", "granite", "gpt_neox", "mamba"])
def test_depth_is_the_gradient_at_each_blocks_input(family):
    model = tiny(family)
    result = run("profile", model, rollout=False)
    expected = np.array([block_gradients(model, row["tokens"]) for row in result.rows])
    oracle.assert_close([row["depth"] for row in result.rows], expected)
    total = expected.sum(axis=0)
    oracle.assert_close(result.to_dict()["depth"]["influence"], total / total.sum(axis=1, keepdims=True))


def test_depth_of_a_long_prompt_is_binned(monkeypatch):
    monkeypatch.setattr(depth, "MOST_BINS", 5)
    row = run("profile", model := tiny("llama"), length=20).rows[0]
    oracle.assert_close(row["depth"], block_gradients(model, row["tokens"]).reshape(3, 5, 4).sum(axis=2))


def with_heads_scaled(model, factors):
    """A copy in float64, with the factors of `{(layer, head): factor}` folded into the output projections."""
    model = copy.deepcopy(model).double()
    for (t, head), factor in factors.items():
        block = jacobian_oracle.blocks_of(model)[t]
        (projection,) = (
            m
            for name, m in block.named_modules()
            if name.endswith(("attn.o_proj", "attn.out_proj", "attn.c_proj", "attention.dense"))
        )
        weight = projection.weight if type(projection).__name__ == "Conv1D" else projection.weight.T
        size = len(weight) // 6
        weight.data[head * size : (head + 1) * size] *= factor
    return model


def masses(model, rows):
    total = sum(oracle.gradient(model, row["tokens"], row["explained"]) for row in rows)
    return np.array([mass(total / total.sum()) for mass in (prefix_mass, recency_mass)])


@pytest.mark.parametrize(("family", "layers"), [("gpt2", (0, 2)), ("gemma2", (1,)), ("bloom", (1,)), ("lfm2", (1,))])
def test_the_map_equals_central_differences(family, layers):
    model = tiny(family)
    result = run("profile", model, heads=True, rollout=False, batch_size=8)
    found = result.to_dict()["heads"]
    assert [len(layer) for layer in found["prefix_mass"]] == ([0, 6, 0] if family == "lfm2" else [6] * 3)
    for t, head in [(t, head) for t in layers for head in (1, 4)]:
        up, down = (masses(with_heads_scaled(model, {(t, head): 1 + step}), result.rows) for step in (0.005, -0.005))
        slopes = [found[f"{end}_mass"][t][head] for end in ("prefix", "recency")]
        assert slopes == pytest.approx((up - down) / 0.01, rel=5e-3, abs=2e-5)


def test_a_finished_profile_gains_a_map_and_its_report_names_the_strongest_head(tmp_path):
    model, options = tiny("llama"), {"prompts": 24, "out": tmp_path}
    before = run("profile", model, **options).rows
    result = run("profile", model, heads=True, **options)
    np.testing.assert_array_equal(result.rows[3]["adaptive"], before[3]["adaptive"])
    found = result.to_dict()["heads"]
    values, bounds = np.array(found["recency_mass"]), np.array(found["recency_mass_interval"])
    assert (bounds[..., 0] < values).all() and (values < bounds[..., 1]).all()
    t, head = np.unravel_index(np.abs(values * (bounds.prod(axis=2) > 0)).argmax(), values.shape)
    page, way = (tmp_path / "report.html").read_text(), "raises" if values[t, head] > 0 else "lowers"
    assert f" {t}.{head} ({way} it)" in page.partition("the last tenth depends most on head")[2][:20]
    drawn = result.plot("heads-recency").axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn, 100 * values)


def test_stability_is_the_correlation_of_two_halves(tmp_path):
    model, data = tiny("gpt2"), texts(8)
    found = run("profile", model, data=data, prompts=8, heads=True, rollout=False, out=tmp_path).to_dict()["heads"]
    halves = [run("profile", model, data=half, prompts=4, heads=True, rollout=False) for half in (data[:4], data[4:])]
    expected = np.corrcoef([np.ravel(half.to_dict()["heads"]["prefix_mass"]) for half in halves])[0, 1]
    assert found["stability"]["prefix"] == pytest.approx(expected, abs=1e-4)


def made_up_rows(generator, count, effects):
    """Prompts of very unequal weight, whose ends have a tenth of it. `effects` are the true derivatives."""
    rows = []
    for document, size in enumerate(generator.lognormal(size=count)):
        sums = size * np.array([*generator.uniform(0.05, 0.15, 2), 1])
        whole = size * generator.normal(0.3, 1, effects.shape[1])
        ends = sums[:2, None] / size * whole + size * (effects + generator.standard_t(4, effects.shape))
        rows.append({"document": document, "end_sums": sums, "head_slopes": np.vstack([ends, whole])})
    return rows


def test_a_map_of_noise_names_no_head_and_says_how_many_prompts_it_takes():
    rows = made_up_rows(np.random.default_rng(0), 32, np.zeros((2, 200)))
    heads = strict(summarise_heads(rows, Bootstrap(range(32), 0), [200]))
    assert heads["prompts_needed"] >= 64
    assert "prompts would show it" in heads_sentence({"sample": {"enough": True}, "heads": heads})


def test_a_prompts_influence_is_the_derivative_by_its_weight():
    rows = made_up_rows(np.random.default_rng(0), 12, np.ones((2, 3)))

    def slopes(factor):
        first = {**rows[0], **{name: factor * rows[0][name] for name in ("end_sums", "head_slopes")}}
        return mass_slopes([first, *rows[1:]], Bootstrap([0] * 12, 0, resamples=0))[0]

    np.testing.assert_allclose(influences(rows)[0] / 12, (slopes(1.0001) - slopes(0.9999)) / 0.0002, rtol=1e-5)


@pytest.mark.parametrize("count", [16, 100])
def test_the_intervals_hold_for_all_heads_at_once(count):
    effects, held, shown = np.zeros((2, 60)), 0, 0
    effects[0, 7] = 1.5
    for seed in range(100):
        rows = made_up_rows(np.random.default_rng(seed), count, effects)
        found = summarise_heads(rows, Bootstrap(range(count), seed, resamples=300), [60])
        low, high = np.moveaxis([found[f"{end}_mass_interval"][0] for end in ("prefix", "recency")], -1, 0)
        held, shown = held + ((low <= effects) & (effects <= high)).all(), shown + (low[0, 7] > 0)
    assert held >= 91
    assert count < 100 or shown >= 70


def test_head_scales_set_the_maps_prediction_beside_the_measurement(tmp_path):
    model, factors = tiny("llama"), {(0, 5): 0.5, (2, 1): 1.25}
    profile = run("profile", model, heads=True)
    result = run("intervene", model, head_scales="2.1=1.25, 0.5=0.5", scales=0.9, out=tmp_path)
    summary, slopes = result.to_dict(), profile.to_dict()["heads"]
    changes = masses(with_heads_scaled(model, factors), profile.rows) - masses(model, profile.rows)
    for end, change in zip(("prefix", "recency"), changes, strict=True):
        linear = sum(slopes[f"{end}_mass"][t][head] * (factor - 1) for (t, head), factor in factors.items())
        assert summary["heads"]["predicted"][f"{end}_change"] == pytest.approx(100 * linear, rel=1e-3)
        assert summary["heads"]["measured"][f"{end}_change"] == pytest.approx(100 * change, rel=1e-3)
    assert [entry["scale"] for entry in summary["scales"]] == [0.9]
    assert set(result.to_pandas()["scale"]) == {1.0, 0.9, "0.5=0.5,2.1=1.25"}
    assert "Scaling the heads 0.5=0.5,2.1=1.25 changes" in (tmp_path / "report.html").read_text()
    assert run("intervene", model, head_scales=factors, out=tmp_path / "alone").to_dict()["scales"] == []


def test_head_ten_is_not_head_one():
    assert read_head_scales("3.10=2,3.1=0") == read_head_scales({(3, 1): 0, "3.10": 2}) == [(3, 1, 0), (3, 10, 2)]


@pytest.mark.parametrize(
    ("scales", "words"),
    [
        ("3=0.5", "layer.head=factor"),
        ("1.2", "layer.head=factor"),
        ({1.1: 0.5}, "layer.head=factor"),
        ("1.2=0,5", "layer.head=factor"),
        ("1.2=-1", "factor"),
        ("1.2=half", "factor"),
        ("1.2=1,1.02=2", "twice"),
        ("3.0=1", "layers are 0 to 2"),
        ("1.6=1", "heads 0 to 5"),
        ("0.0=1", "no attention heads. These do: 1"),
    ],
)
def test_bad_head_scales_are_refused(scales, words):
    with pytest.raises(posbias.InputError, match=words):
        run("intervene", tiny("lfm2"), head_scales=scales)


def test_a_map_that_cannot_be_made_is_refused_before_any_prompt(tmp_path, monkeypatch):
    with pytest.raises(posbias.InputError, match="no attention layers"):
        run("profile", tiny("mamba"), heads=True)
    with pytest.raises(posbias.InputError, match="one length"):
        run("profile", tiny("llama"), heads=True, whole_prompts=True, data=texts())
    monkeypatch.setattr("posbias.models.memory.free_memory", lambda _: 2 * heads._KEPT_SCORES * 4 * 18 * 100)
    with pytest.raises(posbias.InputError, match="at most 10"):
        run("profile", tiny("llama"), heads=True)
