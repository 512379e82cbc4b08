"""Pretrained models, end to end."""

import json

import pytest

import posbias

pytestmark = pytest.mark.real


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "expected"),
    [("openai-community/gpt2", (0.620, 0.376, 0.057)), ("HuggingFaceTB/SmolLM2-135M", (0.700, 0.671, 0.089))],
)
def test_reference_distances(model, expected, shared):
    result = posbias.profile(
        model, data=shared / "data" / "wikipedia-en.jsonl", prompts=48, dtype="float32", quiet=True
    )
    found = result.to_dict()["distances"]["gradient"]
    assert [found[name]["w1"] for name in ("attention_only", "fixed_residual", "adaptive")] == pytest.approx(
        expected, abs=0.005
    )


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
def test_a_new_users_first_command(dtype, cli, tmp_path):
    code, out, _ = cli(
        "profile",
        "EleutherAI/pythia-70m",
        "--length",
        64,
        "--prompts",
        12,
        "--dtype",
        dtype,
        "--out",
        tmp_path,
        "--json",
    )
    found = json.loads(out)["distances"]["gradient"]
    assert code == 0 and found["adaptive"]["w1"] < found["attention_only"]["w1"] / 2
    assert "Position bias of EleutherAI/pythia-70m" in (tmp_path / "report.html").read_text()
