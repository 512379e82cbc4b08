import json

import numpy as np
import pytest
import torch
import transformers

import posbias
from posbias.influence.papers.birth.measurement import BirthGradient
from posbias.models.subject import tapped
from tests import oracle
from tests.tiny_models import run, texts, tiny, tiny_config


def fresh(name, seed=0):
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(tiny_config(name))


def jacobian(model, tokens):
    return oracle.embedding_gradient(oracle.eager(model), tokens, torch.sum)


def test_fresh_unrotated_and_pretrained_profiles(model_folder, tmp_path):
    result = run("birth", model_folder, pretrained=True, pack=True, data=texts(12, 8), seed=3, out=tmp_path)
    row, model = result.rows[1], fresh("llama", 3)
    oracle.assert_close(row["untrained"], jacobian(model, row["tokens"]).norm(dim=1), 1e-4)
    oracle.assert_close(row["pretrained"], jacobian(tiny("llama"), row["tokens"]).norm(dim=1))
    model.model.rotary_emb.inv_freq.zero_()
    oracle.assert_close(row["without_rope"], jacobian(model, row["tokens"]).norm(dim=1), 1e-4)
    assert not np.allclose(row["without_rope"], row["untrained"], rtol=1e-4)
    summary = result.to_dict()
    np.testing.assert_allclose(summary["profiles"]["theory"], posbias.theory.discrete_profile(19, 3, summary["alpha"]))
    assert summary["alpha"] == pytest.approx(posbias.theory.fit_alpha(result.profiles["untrained"], 3), abs=1e-6)
    assert summary["boundaries"]["starts"] == [10, 19]
    parts, profile = summary["parts"]["untrained"], result.profiles["untrained"]
    expected = profile[:3].sum() + 0.8 * profile[3], profile[-1], profile.max() / profile.min()
    assert (parts["primacy_tail"], parts["recency_delta"], parts["peak_to_trough"]) == pytest.approx(expected)


def test_a_bare_config_needs_no_weights_and_no_tokenizer(cli, tmp_path):
    tiny_config("gpt2").save_pretrained(tmp_path)
    code, out, messages = cli("birth", tmp_path / "config.json", "--length", 64, "--json")
    summary = json.loads(out)
    assert code == 0 and "random token ids" in messages and "without_rope" not in summary["profiles"]
    assert summary["distances"]["untrained"]["theory"]["w1"] < 0.05
    assert cli("birth", tmp_path / "config.json", "--pretrained")[0] == 2


def test_pathways_hold_the_probabilities_constant(monkeypatch):
    model, tokens = tiny("llama"), np.arange(10)
    with tapped(model, tokens, "tiny") as subject:
        (row,) = BirthGradient(subject, "x", pathways=True)([{"tokens": tokens}]).rows
    whole, softmax = jacobian(model, tokens), torch.nn.functional.softmax
    monkeypatch.setattr(torch.nn.functional, "softmax", lambda *a, **k: softmax(*a, **k).detach())
    value = jacobian(model, tokens)
    oracle.assert_close(row["x/value"], value.norm(dim=1))
    oracle.assert_close(row["x/score"], (whole - value).norm(dim=1))


def test_training_steps_learn_and_extend(model_folder, tmp_path):
    options = {"steps": 10, "data": texts(60)}
    run("birth", model_folder, prompts=2, out=tmp_path, **options)
    extended, whole = (run("birth", model_folder, out=out, **options).to_dict() for out in (tmp_path, None))
    shots = whole["training"]
    assert [shot["step"] for shot in shots] == [0, 1, 3, 5, 10] and shots[-1]["loss"] < shots[1]["loss"]
    assert shots[0]["profile"] == pytest.approx(whole["profiles"]["untrained"])
    assert extended["training"][-1]["profile"] == pytest.approx(shots[-1]["profile"], rel=1e-4)
