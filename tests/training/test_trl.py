"""The remedies and the callback in TRL's `SFTTrainer`, which makes no logits."""

import datasets
import peft
import pytest
import torch
import trl
from torch.nn.utils import parameters_to_vector

from posbias.training import ProfileCallback, balance, observe, reweight
from tests import oracle
from tests.tiny_models import run, texts, tiny, tokenizer

DATA = datasets.Dataset.from_dict({"text": [text[: 8 + number % 5] for number, text in enumerate(texts(16))]})
REMEDIES = {
    "balance": lambda model: balance(model, weight=0.3),
    "observe": lambda model: observe(model, weight=0.3),
    "reweight": lambda model: reweight(model, weights=[0.2, 3.0] * 16),
}


def sft(model, folder, adapter=None, **changes):
    options = {"max_steps": 1, "per_device_train_batch_size": 2, "optim": "sgd", "learning_rate": 0.1, "bf16": False}
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}
    arguments = trl.SFTConfig(folder, max_grad_norm=0, **{**options, **quiet, **changes})
    torch.manual_seed(0)
    return trl.SFTTrainer(
        model, arguments, train_dataset=DATA, eval_dataset=DATA, processing_class=tokenizer(), peft_config=adapter
    )


@pytest.mark.parametrize(
    ("name", "family", "changes"),
    [
        ("balance", "llama", {}),
        ("balance", "gemma2", {"gradient_checkpointing": False}),  # its head caps the logits
        ("balance", "opt", {}),  # its layers are one module deeper
        ("observe", "llama", {}),
        ("reweight", "llama", {"gradient_accumulation_steps": 2}),
        ("reweight", "llama", {"padding_free": True, "max_length": None}),
    ],
)
def test_a_step_is_that_of_a_plain_loop(name, family, changes, tmp_path):
    model, own, batches = tiny(family, dropout=0.0), tiny(family, dropout=0.0), []
    trainer = sft(model, tmp_path, **changes)
    model.register_forward_pre_hook(
        lambda _, __, inputs: batches.append(inputs) if "labels" in inputs else None, with_kwargs=True
    )
    REMEDIES[name](model).attach(trainer)
    trainer.train()
    remedy, counts = REMEDIES[name](own), [(batch["labels"][:, 1:] != -100).sum() for batch in batches]
    assert len(batches) == changes.get("gradient_accumulation_steps", 1)
    for batch, count in zip(batches, counts, strict=True):
        masks = {key: batch[key] for key in ("attention_mask", "position_ids") if key in batch}
        with remedy:
            loss = remedy.loss(own(batch["input_ids"], use_cache=False, **masks), batch["labels"][:, 1:], **masks)
            (loss * count / sum(counts)).backward()
    moved = (parameters_to_vector(own.parameters()) - parameters_to_vector(model.parameters())).detach() / 0.1
    expected = torch.cat([weight.grad.flatten() for weight in own.parameters()])
    assert (moved - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("remedy", [balance, observe, reweight])
def test_a_remedy_changes_an_adapter_trained_in_bfloat16(remedy, tmp_path):
    def trained(make):
        adapter = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
        trainer = sft(tiny("llama"), tmp_path, adapter, max_steps=2, bf16=True, logging_steps=2)
        if make:
            make(trainer.model).attach(trainer)
        trainer.train()
        assert ("posbias/imbalance" in trainer.state.log_history[0]) == bool(make)
        return parameters_to_vector(trainer.model.parameters())

    assert not trained(remedy).equal(trained(None))


def test_the_callback_measures_the_tokens_of_the_evaluation_set(tmp_path, capsys):
    trainer = sft(tiny("llama"), tmp_path)
    trainer.add_callback(callback := ProfileCallback(trainer, evaluation_set=True, length=12, prompts=3))
    trainer.train()
    assert "on 3 prompts of 12 tokens from the Trainer's evaluation set" in capsys.readouterr().err
    long_enough = [ids[:12] for ids in trainer.eval_dataset["input_ids"] if len(ids) >= 12]
    assert [row["tokens"].tolist() for row in callback.result.rows] == long_enough[:3]
    row, plain = callback.result.rows[0], tiny("llama")
    plain.load_state_dict(trainer.model.state_dict())
    oracle.assert_close(row["step1"], oracle.gradient(plain, row["tokens"]))


def test_train_copies_a_model_whose_forward_trl_has_replaced(tmp_path):
    model = sft(tiny("llama"), tmp_path).model
    options = {"remedy": "none", "steps": 2, "batch_size": 2, "learning_rate": 0.01, "data": texts(20)}
    found, expected = (run("train", one, **options).to_dict()["runs"]["baseline"] for one in (model, tiny("llama")))
    assert found["loss"] == pytest.approx(expected["loss"])
