import json
import re

import numpy as np
import pytest
import scipy.special

import posbias
from posbias.stats.distances import w1
from tests import oracle
from tests.conftest import without_torch
from tests.tiny_models import FAMILIES, run, tiny, tiny_config

YAML = """sequence_length: 12
num_layers: 3
mask_config: {mask_type: sliding_window, window_size: 5}
attention_config:
  num_heads: 2
  alibi_slopes: [[0.5, 1e-1]]
  head_weights: [[1, 3]]
  softmax_temperature: 2.0
content_config: {diagonal_scores: [[1.0], [0.0, 2.0], [-1.0]], base_scores: [[7.0]]}
lambda_schedule_config: {schedule_type: power_decay, lambda_0: 0.6, beta: 1.5}
"""


def from_yaml(tmp_path, text=YAML, **options):
    (tmp_path / "design.yaml").write_text(text)
    return posbias.predict(config=tmp_path / "design.yaml", **options)


def test_a_file_its_forces_and_its_depths(tmp_path):
    summary = from_yaml(tmp_path, out=tmp_path / "out").to_dict()
    mixing = 0.6 / np.arange(1, 4) ** 1.5
    kernels = [oracle.alibi_kernel(12, [0.25, 0.05], d, [1, 3], 5) for d in (0.5, [0, 1], -0.5)]
    expected = {
        "mask_alone": oracle.rollout([oracle.alibi_kernel(12, window=5)] * 3, 1.0),
        "with_residuals": oracle.rollout([oracle.alibi_kernel(12, window=5)] * 3, mixing),
        "with_position": oracle.rollout([oracle.alibi_kernel(12, [0.25, 0.05], 0, [1, 3], 5)] * 3, mixing),
        "with_content": oracle.rollout(kernels, mixing),
    }
    np.testing.assert_allclose([force["values"] for force in summary["forces"].values()], list(expected.values()))
    np.testing.assert_allclose(summary["profiles"]["predicted"], expected["with_content"])
    np.testing.assert_allclose(
        summary["by_depth"]["peaks"], [oracle.rollout(kernels[:t], mixing[:t]) for t in (1, 2, 3)]
    )
    assert summary["infinite_depth"]["outcome"] == "floor" and not summary["mixing_assumed"]


def test_flags_override_a_file(tmp_path):
    found = from_yaml(tmp_path, length=20, mixing="0.3,0.2,0.1", mask="full", alibi=False, diagonal=0)
    np.testing.assert_allclose(
        found.profiles["predicted"], oracle.rollout([oracle.alibi_kernel(20, causal=False)] * 3, [0.3, 0.2, 0.1])
    )


def test_rope_and_any_distance_kernel():
    distance = np.subtract.outer(np.arange(30), np.arange(30))
    scores = 2 * np.cos(distance[..., None] * 100.0 ** (-np.arange(4) / 4)).mean(axis=-1)
    expected = oracle.rollout([scipy.special.softmax(np.where(distance >= 0, scores, -np.inf), axis=1)] * 4, 0.3)
    common = {"layers": 4, "length": 30, "mixing": 0.3}
    for options in (
        {"rope_strength": 2, "rope_theta": 100, "head_dim": 8},
        {"distance_scores": lambda d: scores[d, 0]},
    ):
        np.testing.assert_allclose(posbias.predict(**common, **options).profiles["predicted"], expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_gives_the_models_own_windows_and_slopes(family, tmp_path):
    model = tiny(family)
    model.config.save_pretrained(tmp_path)
    for name, weight in model.named_parameters():
        if re.search(r"q_proj|c_attn|query_key_value|Wqkv|qkv_proj", name):
            weight.data.zero_()
    kernels = [oracle.kernel(layer, "attention") for layer in oracle.layers(model, range(12))]
    predicted = posbias.predict(tmp_path / "config.json", length=12, mixing=0.4).profiles["predicted"]
    np.testing.assert_allclose(predicted, oracle.rollout(kernels, 0.4), atol=1e-3 if "falcon" in family else 1e-6)


def test_it_needs_no_torch_and_says_what_it_assumes(tmp_path):
    tiny_config("bloom").save_pretrained(tmp_path / "model")
    call = f"sys.argv = ['posbias', 'predict', {str(tmp_path / 'model')!r}, '--out', {str(tmp_path / 'out')!r}]"
    printed = without_torch(f"{call}\nfrom posbias.cli.main import main\nmain()")
    summary = posbias.load(tmp_path / "out").to_dict()
    assert "assumed to be 0.1" in printed and summary["mixing"] == [0.1] * 3
    assert np.all(np.diff([other["recency_mass"] for other in summary["sensitivity"]]) < 0)


def test_long_plots_stay_small_and_keep_their_peaks(tmp_path):
    result = posbias.predict(layers=4, length=200_000, mixing=0.3, out=tmp_path)
    drawn = result.plot().axes[0].lines[0].get_ydata()
    assert len(drawn) < 2048 and (drawn[0], drawn[-1]) == tuple(result.profiles["predicted"][[0, -1]])
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_flatten_respects_bounds_and_beats_a_grid():
    common = {"layers": 3, "heads": 2, "length": 40, "alibi": True}
    summary = posbias.predict(**common, mixing=0.5, flatten=True, mixing_bounds="0.1,0.7").to_dict()
    found, kernel = summary["flatten"], oracle.alibi_kernel(40, [2**-4, 2**-8])
    grid = np.stack(np.meshgrid(*[np.linspace(0.1, 0.7, 7)] * 3), axis=-1).reshape(-1, 3)
    assert 0.1 <= min(found["mixing"]) <= max(found["mixing"]) <= 0.7
    assert found["w1_after"] <= min(w1(oracle.rollout([kernel] * 3, m), np.full(40, 1 / 40)) for m in grid) + 1e-4
    np.testing.assert_allclose(summary["profiles"]["flattened"], oracle.rollout([kernel] * 3, found["mixing"]))
    both = posbias.predict(**common, flatten=True, mixing_bounds=(0.1, 0.7), slope_bounds=(1e-4, 1)).to_dict()[
        "flatten"
    ]
    assert both["w1_after"] <= found["w1_after"] and min(both["slopes"]) >= 1e-4 * 0.999


def test_multipliers_give_the_schedule(tmp_path):
    model = tiny("llama")
    measured = run("profile", model)
    found = posbias.predict(mixing_from=measured, flatten=True, out=tmp_path).to_dict()["flatten"]
    prompts = [oracle.layers(model, row["tokens"]) for row in measured.rows]
    reached = np.mean(
        [[oracle.mixing(x, scale=s) for x, s in zip(p, found["multipliers"], strict=True)] for p in prompts], axis=0
    )
    np.testing.assert_allclose(reached, found["mixing"], rtol=1e-3)


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{','.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("num_heads", "num_head", "unknown key 'num_head'. Did you mean num_heads"),
        ("[[0.5, 1e-1]]", "[[0.5, 0.1, 0.2]]", "alibi_slopes.*3 values for 2 heads"),
        ("[[0.5, 1e-1]]", "[[0.5, .nan]]", "alibi_slopes.*finite"),
        ("[[7.0]]", "[[7.0], [1]]", "base_scores.*2 lists for 3 layers"),
        ("window_size: 5", "window_size: -5", "window_size.*at least 1"),
        ("[[1, 3]]", "[[0, 0]]", "head_weights"),
        (", beta: 1.5", "", "beta.*missing"),
        ("power_decay,", "custom, lambdas_custom: [0.1, 0.2],", "lambdas_custom.*2 values for 3 layers"),
        ("length: 12", "length: 100000000000", "sequence_length.*10,000,000"),
        ("num_layers: 3", "num_layers: 3\nnum_layers: 4", "appears twice"),
        ("num_layers: 3", "num_layers: !!python/object/apply:os.getcwd []", "line 2: not valid YAML"),
        (YAML, BOMB, "aliases expanded"),
        (YAML, "[" * 100_000, "nesting"),
    ],
    ids=range(13),
)
def test_bad_files_name_the_field(old, new, words, tmp_path):
    with pytest.raises(posbias.InputError, match=words):
        from_yaml(tmp_path, YAML.replace(old, new))


def test_a_file_is_clipped_with_a_warning_and_read_in_any_encoding(tmp_path):
    summary = from_yaml(tmp_path, YAML.replace("0.6", "1.6")).to_dict()
    assert summary["mixing"][0] == 1 and "clipped" in summary["warnings"][0]
    (tmp_path / "wide.yaml").write_bytes(
        YAML.replace("\n", "\r\n").replace("num_layers", "Num_Layers").encode("utf-16")
    )
    assert (
        posbias.predict(config=tmp_path / "wide.yaml").to_dict()["profiles"]
        == from_yaml(tmp_path).to_dict()["profiles"]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--layers", 3, "--mixing", 2],
        ["--layers", 3, "--alibi"],
        ["--layers", 3, "--length", 10**9],
        ["--layers", 3, "--mixing", "power:1"],
    ],
)
def test_bad_flags(arguments, cli):
    code, _, messages = cli("predict", *arguments)
    assert code == 2 and "--" in messages


def test_flags(cli):
    _, out, _ = cli(
        "predict",
        "--layers",
        2,
        "--heads",
        2,
        "--alibi",
        "--window",
        3,
        "--length",
        8,
        "--mixing",
        "power:0.5,1",
        "--json",
    )
    expected = oracle.rollout([oracle.alibi_kernel(8, [2**-4, 2**-8], window=3)] * 2, [0.5, 0.25])
    np.testing.assert_allclose(json.loads(out)["profiles"]["predicted"], expected)
