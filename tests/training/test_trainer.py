"""The remedies and the callback in the real Trainer, and `posbias train`."""

import json
import resource

import peft
import pytest
import torch
import transformers

import posbias
from posbias.training import ProfileCallback, balance, observe, reweight
from posbias.training.train import fitting
from tests import oracle
from tests.tiny_models import run, texts, tiny, tokenizer

DATA = [{"input_ids": tokenizer().encode(text[: 8 + number % 5])} for number, text in enumerate(texts(32))]


def trainer_of(model, folder, **changes):
    options = {
        "max_steps": 4,
        "per_device_train_batch_size": 4,
        "save_strategy": "no",
        "optim": "sgd",
        "learning_rate": 0.1,
    }
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "logging_steps": 2}
    arguments = transformers.TrainingArguments(folder, **{**options, **quiet, **changes})
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    return transformers.Trainer(
        model, arguments, data_collator=collator, train_dataset=DATA, processing_class=tokenizer()
    )


def weights_of(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def trained(make, folder, model=None, resume=None, **changes):
    model = model or tiny("llama")
    trainer = trainer_of(model, folder, **changes)
    if make:
        make(model).attach(trainer)
    trainer.train(resume_from_checkpoint=resume)
    return weights_of(model)


@pytest.mark.parametrize("accepts_count", [True, False])
def test_accumulation_scales_the_penalty_as_a_plain_loop_does(accepts_count, tmp_path):
    model, own = tiny("llama"), tiny("llama")
    trainer = trainer_of(model, tmp_path, max_steps=1, gradient_accumulation_steps=2, max_grad_norm=0)
    trainer.model_accepts_loss_kwargs, batches = accepts_count, []
    model.register_forward_pre_hook(lambda _, __, inputs: batches.append(inputs), with_kwargs=True)
    balance(model, weight=0.3).attach(trainer)
    trainer.train()
    remedy, counts = balance(own, weight=0.3), [(batch["labels"][:, 1:] != -100).sum() for batch in batches]
    for batch, count in zip(batches, counts, strict=True):
        with remedy:
            logits = own(batch["input_ids"], batch["attention_mask"]).logits
            loss = remedy.loss(logits, batch["labels"][:, 1:], attention_mask=batch["attention_mask"])
            (loss * (count / sum(counts) if accepts_count else 0.5)).backward()
    oracle.assert_close(
        (weights_of(own) - weights_of(model)) / 0.1, torch.cat([w.grad.flatten() for w in own.parameters()]), 1e-2
    )


def test_reweight_does_not_depend_on_accumulation(tmp_path):
    def make(model):
        return reweight(model, every=1)

    split = trained(make, tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=2)
    torch.testing.assert_close(split, trained(make, tmp_path), atol=1e-5, rtol=0)


@pytest.mark.parametrize("remedy", [balance, observe, reweight])
def test_resuming_with_lora_bfloat16_and_checkpointing(remedy, tmp_path):
    def adapted():
        torch.manual_seed(0)
        return peft.get_peft_model(
            tiny("llama"), peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
        )

    def make(model):
        return remedy(model, every=3, **({} if remedy is reweight else {"weight": 0.1}))

    options = {
        "bf16": True,
        "gradient_checkpointing": True,
        "gradient_accumulation_steps": 2,
        "save_strategy": "steps",
        "save_steps": 2,
    }
    unbroken = trained(make, tmp_path, adapted(), **options)
    assert torch.equal(trained(make, tmp_path, adapted(), str(tmp_path / "checkpoint-2"), **options), unbroken)
    assert not torch.equal(trained(None, tmp_path / "plain", adapted(), **options), unbroken)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"torch_compile": True}, "compil"),
        ({"fp16": True}, "float16"),
        ({"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}}, "use_reentrant"),
    ],
)
def test_trainers_that_cannot_work_are_refused(changes, words, tmp_path):
    trainer = trainer_of(tiny("llama"), tmp_path)
    vars(trainer.args).update(changes)
    with pytest.raises(posbias.InputError, match=words):
        balance(trainer.model).attach(trainer)


def own_loss(trainer, model, inputs, *_):
    (loss := model(**inputs).loss).backward()
    return loss.detach()


def other_backward(trainer, model, inputs, *_):
    trainer.compute_loss(model, inputs)
    return own_loss(trainer, model, inputs)


def without_gradients(trainer, model, inputs, **_):
    with torch.no_grad():
        return model(**inputs).loss


@pytest.mark.parametrize(
    ("name", "method", "words"),
    [
        ("training_step", own_loss, "does not call compute_loss"),
        ("training_step", other_backward, "does not start from the loss"),
        ("compute_loss", without_gradients, "no logits that have a gradient"),
    ],
)
def test_a_remedy_that_does_not_reach_the_weights_stops_the_run(name, method, words, tmp_path):
    trainer = trainer_of(tiny("llama"), tmp_path)
    setattr(trainer, name, method.__get__(trainer))
    reweight(trainer.model).attach(trainer)
    with pytest.raises(posbias.InputError, match=f"not reaching the weights.*{words}"):
        trainer.train()
    assert torch.equal(weights_of(trainer.model), weights_of(tiny("llama")))


def test_the_callback_names_its_text_and_needs_the_set_that_it_is_asked_for(tmp_path, capsys):
    trainer = trainer_of(tiny("llama"), tmp_path, max_steps=1)
    with pytest.raises(posbias.InputError, match="no eval_dataset"):
        ProfileCallback(trainer, evaluation_set=True)
    trainer.add_callback(ProfileCallback(trainer, length=16, prompts=2))
    trainer.eval_dataset = {"padded": [{"input_ids": [0, 0, 7, 8, 9], "attention_mask": [0, 0, 1, 1, 1]}], "more": DATA}
    trainer.add_callback(
        own := ProfileCallback(trainer, evaluation_set=True, length=3, prompts=2, out=tmp_path / "own")
    )
    trainer.train()
    assert "2 prompts of 16 tokens from the built-in" in capsys.readouterr().err
    assert [row["tokens"].tolist() for row in own.result.rows] == [[7, 8, 9], DATA[0]["input_ids"][:3]]


def test_the_callback_logs_saves_resumes_and_changes_nothing(tmp_path):
    def watched(resume=None):
        trainer = trainer_of(tiny("gpt2"), tmp_path, save_strategy="steps", save_steps=2)  # GPT-2 has dropout
        trainer.add_callback(ProfileCallback(trainer, every=2, data=texts(3), length=19, prompts=3))
        trainer.train(resume_from_checkpoint=resume)
        return trainer

    trainer = watched()
    assert torch.equal(weights_of(trainer.model), trained(None, tmp_path / "plain", tiny("gpt2")))
    logs, result = trainer.state.log_history, posbias.load(tmp_path / "posbias")
    assert [[log["step"] for log in logs if key in log] for key in ("posbias/index", "loss")] == [[0, 2, 4], [2, 4]]
    oracle.assert_close(result.profiles["gradient"], run("profile", trainer.model).profiles["gradient"])
    watched(str(tmp_path / "checkpoint-2"))
    assert posbias.load(tmp_path / "posbias").to_dict()["history"] == result.to_dict()["history"]
    with pytest.raises(posbias.InputError, match="another training"):
        watched()


def test_train_reports_every_remedy_and_saves_models(cli, tmp_path):
    flags = [
        "--steps",
        12,
        "--length",
        16,
        "--prompts",
        16,
        "--weight",
        0.05,
        "--learning-rate",
        0.003,
        "--out",
        tmp_path,
        "--json",
    ]
    code, out, _ = cli("train", "--remedy", "balance,reweight", "--remedy", "observe", *flags)
    runs = json.loads(out)["runs"]
    assert code == 0 and list(runs) == ["baseline", "balance", "reweight", "observe"]
    assert all(runs[name]["target"] < runs[name]["baseline_target"] / 1.5 for name in list(runs)[1:])
    rows, model = (
        posbias.load(tmp_path).rows,
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "models" / "balance"),
    )
    tokens = torch.stack([torch.tensor(row["tokens"]) for row in rows])
    assert runs["balance"]["loss"] == pytest.approx(model(tokens, labels=tokens).loss.item(), rel=1e-5)
    assert (
        "adaptive" in posbias.profile(tmp_path / "models" / "observe", length=16, prompts=2, dtype="float32").profiles
    )


def test_fine_tuning_resumes_and_shares_its_seed_with_the_baseline(model_folder, tmp_path, monkeypatch):
    options = {
        "steps": 4,
        "batch_size": 2,
        "length": 16,
        "prompts": 4,
        "lora": 2,
        "weight": 0,
        "data": texts(40),
        "quiet": True,
    }
    unbroken = posbias.train(model_folder, **options).to_dict()["runs"]
    assert unbroken["balance"]["loss"] == pytest.approx(unbroken["baseline"]["loss"], rel=1e-6)
    on_save, stops = fitting._Clock.on_save, 0

    def save_then_stop(*arguments, **others):
        on_save(*arguments, **others)
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(fitting._Clock, "on_save", save_then_stop)
    while stops < 10:
        try:
            resumed = posbias.train(model_folder, out=tmp_path, **options).to_dict()["runs"]
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops == 6 and [run["loss"] for run in resumed.values()] == [run["loss"] for run in unbroken.values()]


BRIEF = {"steps": 2, "batch_size": 2, "length": 16, "prompts": 2, "data": texts(40), "quiet": True}


def test_an_interrupted_overwrite_leaves_the_old_result_with_its_own_models(model_folder, tmp_path, monkeypatch):
    def assert_belong_together(names):
        result = posbias.load(tmp_path)
        assert sorted(path.name for path in (tmp_path / "models").iterdir()) == names
        tokens = torch.stack([torch.tensor(row["tokens"]) for row in result.rows])
        for name, found in result.to_dict()["runs"].items():
            model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "models" / name)
            assert found["loss"] == pytest.approx(model(tokens, labels=tokens).loss.item(), rel=1e-5)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    posbias.train(model_folder, remedy="observe", out=tmp_path, **BRIEF)
    other = {"remedy": "reweight", "learning_rate": 0.01, "out": tmp_path, **BRIEF}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("posbias.training.train.experiment.reweight", interrupt)
        posbias.train(model_folder, overwrite=True, **other)
    assert_belong_together(["baseline", "observe"])
    posbias.train(model_folder, **other)
    assert_belong_together(["baseline", "reweight"])


def test_a_full_disk_during_a_checkpoint_is_explained_and_resumed(model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The weights fit, and the optimiser's state of twice their size does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (6 * tiny("llama").num_parameters(), before[1]))
    try:
        with pytest.raises(posbias.PosbiasError, match=r"Cannot write .*checkpoint-1.*disk has room"):
            posbias.train(model_folder, remedy="none", out=tmp_path, **BRIEF)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.rglob("checkpoint-*"))
    assert list(posbias.train(model_folder, remedy="none", out=tmp_path, **BRIEF).to_dict()["runs"]) == ["baseline"]
