"""Every command that runs a model gives on the device what the oracles, or the same command on the CPU, give."""

import numpy as np
import pytest
import torch

import posbias
from posbias.corrections import load
from posbias.corrections.prompts.calibrated import calibrated_attention
from posbias.models.loading.source import ModelSource
from posbias.registry import WEIGHT_METHODS
from posbias.training import ProfileCallback, balance
from tests import jacobian_oracle, oracle
from tests.corrections.test_corrections import made
from tests.fixing.processes import assert_two_processes_fit
from tests.fixing.small import SMALL, build, force, small  # noqa: F401 - `small` is a fixture
from tests.tiny_models import run, texts, tiny, tokenizer
from tests.training.test_trainer import trainer_of, weights_of


def assert_same_rows(found, expected, tolerance=2e-3):
    assert found.to_dict()["settings"]["device"] != expected.to_dict()["settings"]["device"]
    for ours, theirs in zip(found.rows, expected.rows, strict=True):
        assert ours.keys() == theirs.keys()
        for name, value in theirs.items():
            if np.asarray(value).dtype.kind == "f" and np.size(value):
                bound = tolerance * np.abs(value).max()
                np.testing.assert_allclose(ours[name], value, atol=bound, rtol=0, err_msg=name)
            else:
                np.testing.assert_equal(ours[name], value, err_msg=name)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "bloom", "gpt_oss"])
def test_profiles_equal_the_oracle(family, device):
    result = run("profile", tiny(family).to(device), prompts=2, kernel="contribution")
    assert result.to_dict()["settings"]["tf32"] is False
    for name, expected in oracle.row(tiny(family), result.rows[1]["tokens"]).items():
        oracle.assert_close(result.rows[1][name], expected, name=name)


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5"])
def test_a_hybrids_rollout_equals_the_oracle(family, device):
    (row,) = run("profile", tiny(family).to(device), prompts=1, length=6, rollout_rows="all").rows
    for name, expected in jacobian_oracle.row(tiny(family), row["tokens"]).items():
        oracle.assert_close(row[name], expected, name=name)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("profile", {"ablations": True, "blank_out": True, "heads": True}),
        ("profile", {"rollout_rows": 4, "drop_sink": True}),
        ("intervene", {"scales": [0.5], "head_scales": {"1.2": 0.5}}),
        ("adjoint", {"rate": True, "observability": True}),
        ("birth", {"steps": 1, "pretrained": True}),
        ("train", {"remedy": "balance,reweight,observe", "steps": 2, "batch_size": 2, "data": texts(20)}),
    ],
)
def test_a_command_gives_the_rows_of_the_cpu(command, options, in_turn, model_folder):
    assert_same_rows(*(run(command, model_folder, prompts=2, device=one, **options) for one in in_turn))


def test_study(device, model_folder, corpus, tmp_path):
    options = {"models": [model_folder], "data": [corpus], "lengths": 12, "prompts": 2, "tables": 3, "dtype": "float32"}
    for one in (device, "cpu"):
        posbias.study(**options, device=one, out=tmp_path / one, quiet=True)
    assert_same_rows(*(posbias.load(next((tmp_path / one).glob("*/*/summary.json")).parent) for one in (device, "cpu")))


@pytest.mark.parametrize("task", ["kv", "choice"])
def test_retrieve(task, device):
    rows = [{"question": text[:5], "choices": ["ab", "cd", "ef"], "answer": "cd"} for text in texts(2)]
    options = {"items": 3, "positions": 2} if task == "kv" else {"data": rows}
    options.update(task=task, trials=2, max_new_tokens=3, influence_trials=1, tokenizer=tokenizer(), quiet=True)
    found, expected = (posbias.retrieve(build().to(one), **options) for one in (device, "cpu"))
    assert found.to_dict()["settings"]["shared_prefix"]
    assert_same_rows(found, expected)


def test_retrieve_takes_the_checkpoints_own_dtype_and_batches_in_it(device, tmp_path):
    for part in (build().bfloat16(), tokenizer()):
        part.save_pretrained(tmp_path)
    options = {"items": 3, "positions": 2, "trials": 2, "max_new_tokens": 3, "influence_trials": 1, "quiet": True}
    there, here = (posbias.retrieve(tmp_path, device=one, **options) for one in (device, "cpu"))
    assert [result.to_dict()["settings"]["dtype"] for result in (there, here)] == ["bfloat16", "float32"]
    assert there.to_dict()["settings"]["shared_prefix"] and "influence" in there.to_dict()
    logs = [[row["log_probability"] for row in result.rows] for result in (there, here)]
    assert logs[0] == pytest.approx(logs[1], rel=0.05)


def test_fix_fits_every_method_and_exports(device, small, tmp_path, monkeypatch):  # noqa: F811
    force(monkeypatch, "gains")
    monkeypatch.setattr("posbias.fixing.fit.fitting.SEARCH_LESSONS", 1)
    monkeypatch.setattr("posbias.corrections.weights.rope._RATIOS", [1.5])
    monkeypatch.setattr("posbias.corrections.weights.bias._STRENGTHS", [0.5])
    for part in (build(), tokenizer()):
        part.save_pretrained(tmp_path / "model")
    options = {**SMALL, "steps": 1, "items": 3, "max_new_tokens": 1, "method": list(WEIGHT_METHODS)}
    summary = posbias.fix(tmp_path / "model", device=device, out=tmp_path / "out", **options).to_dict()
    assert summary["exported"] and len(summary["candidates"]) == 1 + len(WEIGHT_METHODS)
    tokens, model = torch.arange(20)[None], build()
    with load(tmp_path / "out/corrections/gains")(model):
        expected = model(tokens).logits
    assert not torch.allclose(model(tokens).logits, expected, atol=1e-3)
    exported = ModelSource(tmp_path / "out/model").load(torch.float32, torch.device("cpu"))
    torch.testing.assert_close(exported(tokens).logits, expected, atol=1e-4, rtol=1e-4)


def test_two_processes_fit_by_ddp_and_by_fsdp(device, small, tmp_path, monkeypatch):  # noqa: F811
    if device != "cuda":
        pytest.skip("only CUDA can be shared by processes; tests/fixing runs this on the CPU")
    assert_two_processes_fit(tmp_path, monkeypatch, device)


@pytest.mark.parametrize("method", WEIGHT_METHODS)
def test_a_correction_made_on_the_cpu_applies_on_the_device(method, device):
    correction = made(method, tiny("llama"))
    options = {"prompts": 1, "rollout": False, "correction": correction}
    assert_same_rows(*(run("profile", tiny("llama").to(one), **options) for one in (device, "cpu")))


def test_calibrated_attention(device):
    def scores(one):
        with calibrated_attention(build().to(one), tokenizer()) as of:
            return of("why?", texts(3, 10))

    assert scores(device) == pytest.approx(scores("cpu"), abs=1e-5)


def test_a_remedy_and_the_callback_in_the_trainer(in_turn, tmp_path):
    def trained(one):
        trainer = trainer_of(
            tiny("llama"), tmp_path / one, max_steps=2, use_cpu=one == "cpu", dataloader_pin_memory=False
        )
        assert trainer.model.device.type == torch.device(one).type
        balance(trainer.model).attach(trainer)
        trainer.add_callback(callback := ProfileCallback(trainer, data=texts(2), length=12, prompts=2))
        trainer.train()
        return weights_of(trainer.model).cpu(), callback.result

    (weights, found), (own, expected) = map(trained, in_turn)
    torch.testing.assert_close(weights, own, atol=1e-3, rtol=0)
    assert_same_rows(found, expected, 2e-2)
