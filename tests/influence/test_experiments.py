"""Blank-out, ablations, the intervention, studies and comparisons."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import posbias
from posbias.influence.papers.study.grid import plan, read_study
from posbias.influence.profile import blank_out
from posbias.stats.distances import w1
from tests import oracle
from tests.tiny_models import run, texts, tiny


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama", "mistral", "bloom", "mpt", "falcon-alibi", "gpt_oss"])
def test_blank_out_reuses_the_prefix(family, monkeypatch):
    answers, original = [], blank_out.BlankOut._prefix_can_be_reused
    monkeypatch.setattr(
        blank_out.BlankOut, "_prefix_can_be_reused", lambda *a: answers.append(original(*a)) or answers[-1]
    )
    model = tiny(family)
    result = run("profile", model, length=38, batch_size=1, blank_out=True, blank_out_prompts=1)
    assert answers == [True] and "blank_out" not in result.rows[1]
    oracle.assert_close(result.rows[0]["blank_out"], oracle.blank_out(model, result.rows[0]["tokens"]), 5e-3)
    found = result.to_dict()["distances"]["blank_out"]["adaptive"]["w1"]
    assert found == pytest.approx(w1(result.profiles["blank_out"], result.rows[0]["adaptive"]))


def test_ablations_equal_dense_matrices():
    model = tiny("gemma2")
    result = run("profile", model, prompts=4, length=12, batch_size=3, ablations=True)
    found = result.to_dict()["ablations"]
    prompts = [oracle.layers(model, row["tokens"]) for row in result.rows]
    for kind, by_rule in found["variants"].items():
        for rule, variant in by_rule.items():
            rule, dropped, _ = rule.partition(", sink dropped")
            change = oracle.without_sink if dropped else np.asarray
            rollouts = [
                oracle.rollout([change(oracle.kernel(x, kind)) for x in p], [oracle.mixing(x, rule) for x in p])
                for p in prompts
            ]
            oracle.assert_close(variant["profile"], np.mean(rollouts, axis=0))
    assert (len(found["variants"]), len(by_rule)) == (3, 6)

    kernels = np.array([[oracle.kernel(layer, "contribution") for layer in p] for p in prompts])
    shares = np.array([[oracle.mixing(layer) for layer in p] for p in prompts])[..., None, None]
    mixed = oracle.rollout(((1 - shares) * np.eye(12) + shares * kernels).mean(axis=0), 1.0)
    separate = oracle.rollout(kernels.mean(axis=0), shares.mean(axis=0).ravel())
    first = result.profiles["adaptive"]
    rungs = [found["ladder"][name] for name in ("cross_layer", "within_layer", "combined")]
    assert rungs == pytest.approx(np.array([w1(first, mixed), w1(mixed, separate), w1(first, separate)]), rel=0.01)

    sums = kernels.mean(axis=0).cumsum(axis=2)
    excess = np.array([s[j, k] - s[i, k] for s in sums for i in range(12) for j in range(i + 1, 12) for k in range(i)])
    over = excess[excess > 1e-6]
    assert [found["monotonicity"][key] for key in ("rate", "mean", "max")] == pytest.approx(
        [len(over) / len(excess), over.mean(), over.max()], rel=1e-3
    )

    # Layer 2 has no window. Its scores are scaled and soft-capped.
    scores = np.array([1.5 * np.tanh((p[1].query[4] @ p[1].key[1].T).numpy() / 20**0.5 / 1.5) for p in prompts])
    below, on = scores[:, *np.tril_indices(12, -1)].ravel(), scores[:, *np.diag_indices(12)].ravel()
    explained = 1 - (below.var() * below.size + on.var() * on.size) / (
        np.append(below, on).var() * (below.size + on.size)
    )
    fit = [found["content"][key][1][4] for key in ("base", "diagonal", "explained_by_head")]
    assert fit == pytest.approx([below.mean(), on.mean() - below.mean(), explained], abs=1e-5)


def test_an_alibi_model_exports_yaml_that_predict_reads_back(tmp_path):
    found = run("profile", tiny("bloom"), ablations=True, out=tmp_path).to_dict()["ablations"]
    pairs = {
        "rollout.yaml": found["ladder"]["profiles"]["separate_means"],
        "rollout-content.yaml": found["content"]["profile"],
    }
    for name, expected in pairs.items():
        np.testing.assert_allclose(posbias.predict(config=tmp_path / name).profiles["predicted"], expected, rtol=1e-9)
    np.testing.assert_allclose(
        posbias.predict(mixing_from=tmp_path).profiles["predicted"], pairs["rollout.yaml"], rtol=1e-9
    )


@pytest.mark.parametrize(
    ("family", "part"),
    [
        ("gpt2", "attn.c_proj"),
        ("gpt_neox", "attention.dense"),
        ("bloom", "self_attention.dense"),
        ("granite", "o_proj"),
        ("olmo2", "post_attention_layernorm"),
    ],
)
def test_scaling_equals_editing_the_weights(family, part):
    model, edited, scales = tiny(family), tiny(family), [0.5, 1.7, 0.9]
    result = run("intervene", model, prompts=8, scales=[1], layer_scales=scales)
    for module, scale in zip((m for name, m in edited.named_modules() if name.endswith(part)), scales, strict=True):
        for weight in module.parameters():
            weight.data *= scale
    same, scaled = result.to_dict()["scales"]
    for name in ("gradient", "adaptive"):
        assert same["profiles"][name] == pytest.approx(result.to_dict()["profiles"][name], rel=1e-12)
    assert (same["kl"], same["top1"], same["measured"]["prefix_change_interval"]) == (0, 1, [0, 0])
    divergences, kept = [], []
    for row in result.rows:
        before, after = (oracle.last_logits(m, row["tokens"]).detach().softmax(-1) for m in (model, edited))
        oracle.assert_close(row["scaled_gradient"][1], oracle.gradient(edited, row["tokens"], before.argmax()))
        divergences.append((after * (after / before).log()).sum())
        kept.append(before.argmax() == after.argmax())
    assert (scaled["kl"], scaled["top1"]) == pytest.approx((np.mean(divergences), np.mean(kept)), rel=1e-3)
    moved = np.array(scaled["profiles"]["gradient"]) - result.profiles["gradient"]
    assert scaled["measured"]["recency_change"] == pytest.approx(100 * moved[-2:].sum())


def test_the_prediction_keeps_the_kernels_and_recomputes_the_mixing(tmp_path):
    model = tiny("llama")
    row = run("intervene", model, scales="0.8,1.2", out=tmp_path).rows[0]
    layers = oracle.layers(model, row["tokens"])
    expected = oracle.rollout(
        [oracle.kernel(x, "contribution") for x in layers], [oracle.mixing(x, scale=1.2) for x in layers]
    )
    oracle.assert_close(row["scaled_adaptive"][1], expected)
    with pytest.raises(posbias.InputError, match="each of the 3 layers"):
        run("intervene", model, layer_scales=[1, 1])
    with pytest.raises(posbias.InputError, match="cannot be predicted"):
        run("intervene", tiny("lfm2"), kernel="contribution")


def test_study_keeps_cells_and_survives_a_failing_one(cli, model_folder, corpus, tmp_path, monkeypatch):
    bad, out = str(tmp_path / "=no_such&model"), tmp_path / "study"
    config = tmp_path / "study.toml"
    config.write_text(
        f'models = {json.dumps([bad, model_folder])}\ndata = ["{corpus}"]\n'
        'lengths = [12, 20]\nprompts = 9\ndtype = "float32"'
    )
    code, printed, messages = cli("study", config, "--prompts", 3, "--blank-out-prompts", 1, "--out", out, "--json")
    assert code == 1 and "failed" in messages
    assert ["error" in cell for cell in json.loads(printed)["cells"]] == [True, False] * 3
    assert {f"table{n}.{form}" for n in range(3, 10) for form in ("csv", "md", "tex")} <= {
        p.name for p in out.iterdir()
    }
    failed, done = csv.DictReader((out / "table3.csv").read_text().splitlines())
    alone = posbias.profile(model_folder, data=corpus, length=12, prompts=3, dtype="float32").to_dict()
    assert done["Adaptive"] == f"{alone['distances']['gradient']['adaptive']['w1']:.3f}"
    assert failed["Model"] == "'=no_such&model" and r"=no\_such\&model" in (out / "table3.tex").read_text()

    monkeypatch.setattr(
        "posbias.models.loading.source.ModelSource.load", lambda *_: pytest.fail("a finished cell ran again")
    )
    again = posbias.study(config, models=[model_folder], prompts=3, blank_out_prompts=1, out=out).to_dict()
    assert again["cells"] == json.loads(printed)["cells"][1::2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modles = ['a']", "Did you mean models"),
        ("models = [", "not valid TOML"),
        ("models = ['a']\nlengths = [1]", "lengths"),
        ("models = ['a']\ntrust_remote_code = true", "unknown key"),
    ],
)
def test_bad_study_files(text, words, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(posbias.InputError, match=words):
        posbias.study(tmp_path / "s.toml")


def test_the_papers_grid_plans():
    cells = plan(read_study(Path(__file__).parents[2] / "examples" / "paper.toml", print))
    assert [sum(n in cell.tables for cell in cells) for n in range(3, 10)] == [27, 27, 9, 9, 9, 9, 9]


def test_compare_pairs_shared_prompts(cli, tmp_path):
    base, tuned = tiny("llama"), tiny("llama")
    tuned.model.layers[0].self_attn.o_proj.weight.data *= 0.9
    options = {"prompts": 24, "rollout": False}
    a = run("profile", base, out=tmp_path / "a", **options)
    b = run("profile", tuned, out=tmp_path / "b", **options)
    run("profile", base, data=texts(24, seed=1), length=38, out=tmp_path / "c", **options)
    code, out, _ = cli("compare", *(tmp_path / name for name in "abc"), "--json", "--out", tmp_path / "all")
    summary = json.loads(out)
    paired, apart = summary["differences"].values()
    assert (code, paired["paired"], apart["paired"], summary["relative"]) == (0, True, False, True)
    assert paired["recency_mass"] == pytest.approx((b.profiles["gradient"] - a.profiles["gradient"])[-2:].sum())
    assert np.ptp(paired["recency_mass_interval"]) < np.ptp(apart["recency_mass_interval"]) / 2
    assert "cannot be told from" in repr(posbias.compare(a, a))
    assert posbias.compare(a, posbias.predict(layers=3, length=100)).profiles["predict"].shape == (19,)
