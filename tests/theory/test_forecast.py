"""What `predict --mixing-from` carries to another length."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import posbias
from posbias.runs.storage.rows import Measured
from tests import oracle
from tests.tiny_models import run, texts, tiny

RELEASED = Path(__file__).parents[1] / "release" / "bc25399" / "runs" / "profile"


def repeated(layer, times):
    """The layer of a prompt in which all that follows the first token comes so many times."""
    r, a = (torch.cat([part[:1], *[part[1:]] * times]) for part in (layer.r, layer.a))
    return SimpleNamespace(r=r, a=a)


@pytest.mark.parametrize("rule", ["norm-shapley", "relative-norm", "token-energy"])
def test_the_schedule_is_that_of_a_prompt_that_goes_on_alike(rule):
    model = tiny("llama")
    measured = run("profile", model, length=11, mixing_rule=rule)
    prompts = [oracle.layers(model, row["tokens"]) for row in measured.rows]
    expected = np.mean([[np.mean(oracle.mixing(repeated(x, 8), rule)) for x in p] for p in prompts], axis=0)
    found = posbias.predict(mixing_from=measured, length=81).to_dict()["mixing"]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert not np.allclose(found, measured.to_dict()["mixing"], rtol=1e-3)


def test_the_multipliers_are_for_the_new_length():
    measured = run("profile", model := tiny("llama"), length=11)
    found = posbias.predict(mixing_from=measured, length=51, flatten=True).to_dict()["flatten"]
    prompts = [zip(oracle.layers(model, row["tokens"]), found["multipliers"], strict=True) for row in measured.rows]
    reached = np.mean([[oracle.mixing(repeated(x, 5), scale=scale) for x, scale in p] for p in prompts], axis=0)
    np.testing.assert_allclose(reached, found["mixing"], rtol=1e-3)


def test_a_layer_that_mixes_no_tokens_stays_so():
    measured = run("profile", tiny("nemotron_h"))
    is_still = np.array(measured.to_dict()["mixing"]) == 0
    assert is_still.any()
    assert ((np.array(posbias.predict(mixing_from=measured, length=99).to_dict()["mixing"]) == 0) == is_still).all()


def test_a_released_result_serves_at_its_own_length_only():
    old = posbias.load(RELEASED).to_dict()
    assert posbias.predict(mixing_from=RELEASED).to_dict()["mixing"] == old["mixing"]
    assert posbias.predict(mixing_from=RELEASED, length=999, mixing=0.2).to_dict()["mixing"][0] == 0.2
    with pytest.raises(posbias.InputError, match=f"posbias profile .* --length {old['settings']['length']} --out"):
        posbias.predict(mixing_from=RELEASED, length=999)


def by_the_law(length, even):
    masses = np.array([1 / (length - at) + even / length + 0.3 * (at == 0) for at in range(length)])
    return masses / masses.sum()


def with_profile(measured, profile):
    summary = measured.to_dict()
    return posbias.Result({**summary, "profiles": {"gradient": profile}}, Measured(measured.rows))


def test_a_profile_that_follows_the_law_is_forecast_exactly(tmp_path):
    measured = with_profile(run("profile", tiny("gpt2"), length=64, pack=True, data=texts(20)), by_the_law(64, 2))
    result = posbias.predict(mixing_from=measured, length=128, out=tmp_path)
    np.testing.assert_allclose(result.profiles["forecast"], by_the_law(128, 2))
    np.testing.assert_allclose(result.profiles["stretched"], by_the_law(64, 2).repeat(2) / 2)
    assert "From its profile at 64 tokens" in (tmp_path / "report.html").read_text()
    assert "forecast" not in posbias.predict(mixing_from=measured, length=128, window=9).to_dict()


@pytest.mark.parametrize(
    ("family", "profile", "length", "words"),
    [
        ("gpt2", by_the_law(64, 2), 99_999, "context ends"),
        ("gpt2", by_the_law(64, 2)[::-1], 128, "usual form"),
        ("llama", by_the_law(64, 2), 128, "learnt positions"),
        ("bloom", by_the_law(64, 2), 128, "full attention"),
        ("gemma2", by_the_law(64, 2), 128, "full attention"),
    ],
)
def test_there_is_no_forecast_where_the_law_is_not_known(family, profile, length, words):
    measured = with_profile(run("profile", tiny(family), length=64, pack=True, data=texts(20)), profile)
    summary = posbias.predict(mixing_from=measured, length=length).to_dict()
    assert words in summary["forecast"]["why_not"] and "forecast" not in summary["profiles"]


def test_whole_prompts_are_carried_from_their_own_length():
    measured = run("profile", tiny("llama"), length=8, whole_prompts=True, data=["A short prompt of some words."] * 3)
    before, at, after = (posbias.predict(mixing_from=measured, length=n).to_dict()["mixing"] for n in (7, 8, 9))
    np.testing.assert_allclose(at, np.mean([before, after], axis=0), rtol=2e-3)
    assert not np.allclose(at, measured.to_dict()["mixing"], rtol=2e-3)
