"""Designs that mix kinds of layer: their profiles, their reach and their comparison."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.theory.kernels import Alibi, Chunked
from tests import oracle
from tests.tiny_models import run, tiny


def dense(kind, length, slope=0.0):
    name, _, size = kind.partition(":")
    (i, j), size = np.indices((length, length)), int(size or 1)
    attention = np.exp(-slope * np.abs(i - j))
    weights = (j <= i) * {
        "causal": attention,
        "window": attention * (i - j < size),
        "chunk": attention * (i // size == j // size),
        "conv": i - j < size,
        "decay": 0.5 ** (np.abs(i - j) / size),
        "none": i == j,
    }[name]
    return weights / weights.sum(axis=1, keepdims=True)


sized = st.builds(
    "{}:{}".format, st.sampled_from(["window", "chunk", "conv", "decay"]), st.sampled_from([1, 2, 7, 130, 400])
)


@given(
    st.lists(sized | st.sampled_from(["causal", "none"]), min_size=1, max_size=4),
    st.sampled_from([9, 260, 300]),
    st.sampled_from([0, 0.05]),
)
def test_any_pattern_equals_its_dense_rollout(pattern, length, slope):
    mixing = [0.5, 0.1, 0.9, 0.3, 0.2]
    found = posbias.predict(layer_types=pattern, mixing=mixing, length=length, slopes=slope, quiet=True)
    expected = oracle.rollout([dense(pattern[t % len(pattern)], length, slope) for t in range(5)], mixing)
    np.testing.assert_allclose(found.profiles["predicted"], expected, rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("size", [5, 140])
def test_chunks_average_as_their_matrix_does(size):
    values = np.random.default_rng(0).random(303)
    np.testing.assert_allclose(Chunked(Alibi(0.1), size).average(values), dense(f"chunk:{size}", 303, 0.1) @ values)


def test_an_assumed_half_life_is_stated_and_varied(cli, tmp_path):
    design = ["--layers", 4, "--layer-types", "decay, Causal", "--mixing", 0.3, "--length", 300]
    _, printed, _ = cli("predict", *design, "--out", tmp_path)
    assert "every 256 tokens" in " ".join(printed.split())
    curves = posbias.load(tmp_path).to_dict()["half_life_sensitivity"]
    assert [curve["half_life"] for curve in curves] == [16, 256, 4096, 65_536]
    for curve in curves:
        expected = oracle.rollout([dense(f"decay:{curve['half_life']}", 300), dense("causal", 300)] * 2, 0.3)
        assert curve["middle_mass"] == pytest.approx(expected[60:240].sum())
    chosen = posbias.predict(layers=4, layer_types="decay,causal", mixing=0.3, length=300, half_life=16).to_dict()
    assert not chosen["half_life_assumed"] and chosen["shape"]["predicted"]["middle_mass"] == curves[0]["middle_mass"]


def test_a_window_leaves_a_hybrids_other_layers_alone():
    found = posbias.predict(tiny("lfm2").config, window=5).to_dict()
    assert found["design"]["layer_types"] == ["conv:3", "window:5", "conv:3"]


def test_a_measured_mixing_is_stretched_to_another_depth():
    measured = run("profile", tiny("llama"))
    first, second, third = measured.to_dict()["mixing"]
    found = posbias.predict(mixing_from=measured, layers=5, layer_types="window:4,causal").to_dict()
    assert found["mixing"] == pytest.approx([first, (first + second) / 2, second, (second + third) / 2, third])
    assert "stretched from 3 to 5 layers" in found["warnings"][0]


def test_designs_are_compared_by_middle_mass_and_reach_at_128k(cli, tmp_path):
    for name, pattern in {"full": "causal", "swa": "window:4k", "chunked": "chunk:8k"}.items():
        posbias.predict(layers=12, layer_types=pattern, mixing=0.2, length="128k", out=tmp_path / name)
    _, printed, _ = cli("compare", *(tmp_path / name for name in ("full", "swa", "chunked")), "--out", tmp_path / "all")
    shapes = posbias.load(tmp_path / "all").to_dict()["shape"]
    swa, full = (posbias.load(tmp_path / name).profiles["predicted"] for name in ("swa", "full"))
    assert (shapes["full"]["reach"], shapes["chunked"]["reach"]) == (131_072, 8192)
    assert swa[: -shapes["swa"]["reach"]].sum() < 1e-6 <= swa[: -shapes["swa"]["reach"] + 1].sum()
    assert shapes["full"]["middle_mass"] == pytest.approx(full[26_214:104_858].sum(), rel=1e-3)
    assert "The middle of the context has the most influence in full." in printed
    assert "chunked leaves the middle out of reach: it reads only the last 8,192 tokens." in " ".join(printed.split())


def test_a_region_out_of_reach_has_words_and_no_index(cli, tmp_path):
    _, printed, _ = cli("predict", "--layers", 32, "--window", 64, "--length", 1024, "--mixing", 0.1, "--out", tmp_path)
    summary = posbias.load(tmp_path).to_dict()
    assert 0 < sum(summary["profiles"]["predicted"][:205]) < 1e-6 and summary["shape"]["predicted"]["index"] is None
    assert "The first fifth is out of reach" in printed and "start out of reach" in printed
    assert "e+" not in printed and "e-" not in " ".join(summary["verdict"]["sentences"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layer_types": "windw:4"}, "'windw:4'.*causal, window:W"),
        ({"layer_types": "window"}, "'window'.*window:W"),
        ({"layer_types": "causal:4"}, "'causal:4'"),
        ({"layer_types": "chunk:0"}, "size of chunk.*from 1"),
        ({"layer_types": ""}, "0 types for 2 layers"),
        ({"layer_types": "causal,causal,none"}, "3 types for 2 layers"),
        ({"layer_types": "causal", "window": 4}, "Leave out"),
        ({"layer_types": "decay", "half_life": -1}, "half_life"),
    ],
)
def test_bad_layer_types(options, words):
    with pytest.raises(posbias.InputError, match=words):
        posbias.predict(layers=2, **options)
