"""PEFT adapters as users publish them, in `profile` and in `train`."""

import shutil

import huggingface_hub
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

import posbias
from posbias.models.loading.tiny import byte_tokenizer
from tests import oracle
from tests.tiny_models import run, texts, tiny, tokenizer

TOKENS = torch.arange(250, 260)[None]
KINDS = {
    "plain": {},
    "dora": {"use_dora": True},
    "embedding": {"target_modules": ["embed_tokens", "q_proj"]},
    "whole layers": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "some tokens": {"trainable_token_indices": [257, 259]},
}


def adapted(base, **options):
    torch.manual_seed(0)
    options = {"r": 2, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False, **options}
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **options)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    return model


def assert_measures(result, model):
    row = result.rows[0]
    leaves = []
    hook = model.get_input_embeddings().register_forward_hook(
        lambda _, __, output: leaves.append(output.detach().requires_grad_()) or leaves[0]
    )
    with hook:
        top = model(input_ids=torch.from_numpy(row["tokens"])[None]).logits[0, -1].softmax(dim=-1).max()
    oracle.assert_close(row["gradient"], torch.autograd.grad(top, leaves)[0][0].norm(dim=-1))


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_with_added_tokens_loads(kind, model_folder, tmp_path):
    base, words = AutoModelForCausalLM.from_pretrained(model_folder), byte_tokenizer()
    words.add_tokens([f"<tool{number}>" for number in range(8)])
    base.resize_token_embeddings(len(words))
    model = adapted(base, **KINDS[kind])
    for part in (model, words):
        part.save_pretrained(tmp_path)
    result = run("profile", tmp_path, tokenizer=None, data=["<tool7>" + text for text in texts(3)], rollout=False)
    assert result.rows[0]["tokens"].max() >= 260
    assert_measures(result, model)


@pytest.mark.parametrize(("kind", "saved"), [("plain", True), *((kind, False) for kind in KINDS)])
def test_training_on_an_adapter_saves_a_whole_model(kind, saved, tmp_path):
    for part in (tiny("llama", tie_word_embeddings=True), tokenizer()):
        part.save_pretrained(tmp_path / "base")
    model = adapted(AutoModelForCausalLM.from_pretrained(tmp_path / "base"), **KINDS[kind])
    model.save_pretrained(tmp_path / "adapter")
    expected = model(TOKENS).logits
    options = {"remedy": "none", "steps": 1, "batch_size": 2, "learning_rate": 0, "lora": 2 * saved, "data": texts(20)}
    run("train", tmp_path / "adapter" if saved else model, out=tmp_path / "out", **options)
    again, report = AutoModelForCausalLM.from_pretrained(tmp_path / "out/models/baseline", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(again(TOKENS).logits, expected, atol=1e-4, rtol=1e-4)
    assert model(TOKENS).logits.equal(expected) and model.peft_config


def test_a_cached_adapter_loads_offline_on_the_revision_of_its_base(tmp_path, monkeypatch):
    def snapshot(name, reference, commit):
        root = tmp_path / f"models--someone--{name}"
        (root / "refs").mkdir(parents=True, exist_ok=True)
        (root / "refs" / reference).write_text(commit * 40)
        return root / "snapshots" / (commit * 40)

    for seed, reference in enumerate(("main", "older")):
        for part in (tiny("llama", seed), tokenizer()):
            part.save_pretrained(snapshot("base", reference, str(seed)))
    model = adapted(tiny("llama", 1), revision="older")
    model.peft_config["default"].base_model_name_or_path = "someone/base"
    model.save_pretrained(snapshot("adapter", "main", "a"), save_embedding_layers=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert_measures(run("profile", "someone/adapter", tokenizer=None), model)
    brief = {"trials": 1, "positions": 2, "items": 2, "template": "{context} {question}", "quiet": True}
    assert len(posbias.retrieve("someone/adapter", **brief).rows) == 2
    shutil.rmtree(tmp_path / "models--someone--base")
    with pytest.raises(posbias.InputError, match="Cannot find the model 'someone/base' at revision 'older'"):
        run("profile", "someone/adapter")
