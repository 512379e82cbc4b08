"""`posbias fix` by changes of the weights: its stages, its export and its proof."""

import re
from contextlib import nullcontext

import numpy as np
import peft
import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from posbias.accuracy.readers.local import Local
from posbias.corrections import load
from posbias.fixing.fit import fitting
from posbias.fixing.fit.objective import Objective
from posbias.fixing.fit.syllabus import Syllabus
from tests import oracle
from tests.fixing.processes import assert_two_processes_fit
from tests.fixing.small import SMALL, build, fix, force, small  # noqa: F401
from tests.tiny_models import tiny, tokenizer

pytestmark = pytest.mark.usefixtures("small")


def values_of(folder):
    return {name: value.numpy() for name, value in load(folder)._method.values.items()}


def test_no_change_wins_and_every_tried_correction_is_kept(tmp_path):
    model = build()
    result = fix(tmp_path, model, method="gains,lora,rope,bias")
    summary = result.to_dict()
    assert summary["chosen"] == "none" and summary["before"] == summary["after"] and summary["harm"]["drift"] == 0
    assert not (tmp_path / "model").exists() and "No change" in repr(result)
    assert [name for name, _ in model.named_modules()] == [name for name, _ in build().named_modules()]
    assert all(a.equal(b) and a.requires_grad for a, b in zip(model.parameters(), build().parameters(), strict=True))
    tokens = torch.from_numpy(next(row for row in result.rows if row["part"] == "validation text")["tokens"])[None]
    row = next(row for row in result.rows if row["part"] == "validation text")
    for name in ("gains", "lora", "rope", "bias"):
        with torch.no_grad():
            plain = model(tokens).logits.log_softmax(-1)
            with load(tmp_path / "corrections" / name)(model):
                output = model(tokens, labels=tokens)
        kl = torch.nn.functional.kl_div(output.logits.log_softmax(-1), plain, log_target=True, reduction="sum")
        assert (row[f"{name}/loss"], row[f"{name}/kl"]) == pytest.approx(
            (output.loss.item(), kl.item() / 160), rel=1e-2
        )
        assert summary["candidates"][name]["harm"]["kl"] > 0 and summary["candidates"][name]["ruled_out"]
    for row in result.rows:
        assert ("value for key" in row.get("prompt", "")) == (row["part"] == "test")


def test_the_proof_is_run_on_the_exported_checkpoint(tmp_path, monkeypatch):
    force(monkeypatch, "lora")
    result = fix(tmp_path, build().bfloat16(), dtype="float32", max_new_tokens=8)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype="auto").dtype == torch.bfloat16
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype="float32")
    test, decode = (
        [row for row in result.rows if row["part"] == "test"],
        AutoTokenizer.from_pretrained(tmp_path / "model").decode,
    )
    assert any(row["after/reply"] != row["none/reply"] for row in test)
    for row in test[::4]:
        assert row["after/reply"] == decode(oracle.reply(exported, row["tokens"], 8), skip_special_tokens=True)
    row = next(row for row in result.rows if row["part"] == "test text")
    tokens = torch.from_numpy(row["tokens"])[None]
    assert row["after/loss"] == pytest.approx(exported(tokens, labels=tokens).loss.item(), rel=1e-6)
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1  # a server can read them all
    assert result.to_dict()["exported"] and "folder model" in (tmp_path / "report.html").read_text()
    with pytest.raises(posbias.InputError, match="lies in the output folder"):
        posbias.fix(tmp_path / "model", out=tmp_path, overwrite=True)
    force(monkeypatch, "rope")
    summary = fix(tmp_path, method="rope", overwrite=True).to_dict()
    assert (
        not summary["exported"] and summary["harm"]["kl"] > 0 and "cannot be exported" in " ".join(summary["warnings"])
    )
    assert not (tmp_path / "model").exists() and [p.name for p in (tmp_path / "corrections").iterdir()] == ["rope"]


@pytest.mark.parametrize("method", [pytest.param("gains", marks=pytest.mark.slow), "lora"])
def test_fitting_lowers_the_loss_also_with_checkpointing_and_in_16_bits(method, tmp_path, monkeypatch):
    objectives, create = [], Syllabus.objective
    monkeypatch.setattr(Syllabus, "objective", lambda *given: objectives.append(create(*given)) or objectives[-1])
    model, options = build(), {"steps": 12, "max_harm": 1, "method": method}
    fix(tmp_path / "a", model, **options)
    halved = fix(tmp_path / "half", dtype="bfloat16", **options)
    assert halved.to_dict()["settings"]["dtype"] == "bfloat16"
    fix(tmp_path / "float16", dtype="float16", **options)

    @torch.no_grad()
    def loss(correction):
        with correction(model):
            return np.mean([objectives[0].parts(model, "finding", step)[0]() for step in range(100, 116)])

    before, after, *halves = map(
        loss, (nullcontext, *(load(tmp_path / n / "corrections" / method) for n in ("a", "half", "float16")))
    )
    assert after < before - 0.01 and before - max(halves) > (before - after) / 2
    monkeypatch.setattr(fitting, "must_recompute", lambda *_: True)
    assert fix(tmp_path / "b", **options).to_dict()["settings"]["checkpointing"]
    plain, frugal = (values_of(tmp_path / name / "corrections" / method) for name in "ab")
    for name, value in plain.items():
        np.testing.assert_allclose(frugal[name], value, atol=1e-4)


@pytest.mark.parametrize("method", [pytest.param("gains", marks=pytest.mark.slow), "lora"])
def test_a_stopped_fit_resumes_to_the_same_correction_and_is_extended(method, tmp_path, monkeypatch):
    force(monkeypatch, method)
    unbroken, save = fix(tmp_path / "a", method=method), fitting.Fit._save

    def save_then_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(fitting.Fit, "_save", save_then_stop)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                fix(tmp_path / "b", method=method)
    resumed = fix(tmp_path / "b", method=method)
    np.testing.assert_equal(*(values_of(tmp_path / name / "corrections" / method) for name in "ab"))
    assert resumed.to_dict()["harm"] == unbroken.to_dict()["harm"]
    monkeypatch.setattr(fitting.Fit, "fit", pytest.fail)
    assert fix(tmp_path / "b", method=method, trials=9).to_dict()["trials"] == 9


def test_another_scorer_chooses_anew_and_a_correction_that_fails_its_proof_is_not_delivered(tmp_path):
    seen = set()

    def scorer(reply, answers, row):
        """Each prompt is scored without the correction and then with it."""
        is_corrected = row["prompt"] in seen
        seen.add(row["prompt"])
        return is_corrected == proof

    for proof, chosen in ((1, "lora"), (0, "none"), (1, "lora")):
        seen.clear()
        options = {"task": "kv", "steps": 1, "max_harm": 10, "scorer": scorer}
        summary = fix(tmp_path, **options).to_dict()
        assert summary["chosen"] == chosen and (tmp_path / "model").exists() == summary["exported"] == (
            chosen == "lora"
        )
        assert ("on the test rows" in str(summary["candidates"]["lora"]["ruled_out"])) == (not proof)
        means = [summary["candidates"][name]["overall"] for name in ("lora", "none")]
        assert means == [proof, 1 - proof] and not summary["has_validation"]


def test_harm_is_measured_on_the_users_documents_and_the_fit_holds_others_of_them(tmp_path, monkeypatch):
    held, parts = [], Objective.parts
    monkeypatch.setattr(Objective, "parts", lambda one, *given: held.append(one.passages) or parts(one, *given))
    rows = [{"question": f"Who is {n}?", "answer": f"x{n}", "context": f"x{n}: {'la ' * 50}"} for n in range(120)]
    result = fix(tmp_path, task="qa", data=rows, items=2, steps=1)

    def named(texts):
        return {name for tokens in texts for name in re.findall(r"x\d+:", tokenizer().decode(tokens))}

    measured = named(row["tokens"] for row in result.rows if row["part"] == "test text")
    assert len(measured) > 15 and len(named(held[0])) > 15 and measured.isdisjoint(named(held[0]))


def test_a_correction_that_gains_but_harms_is_shown_with_its_harm(tmp_path, monkeypatch):
    seen = set()

    def scorer(reply, answers, row):
        is_corrected = row["prompt"] in seen
        seen.add(row["prompt"])
        return is_corrected

    monkeypatch.setattr("posbias.fixing.choice.too_harmful", lambda *_: "it harms")
    result = fix(tmp_path, task="kv", steps=1, scorer=scorer)
    proof, page = result.to_dict()["candidates"]["lora"]["proof"], result._repr_html_()
    assert proof["change"]["overall"] == 1 and "rules out" not in page and not (tmp_path / "model").exists()
    assert "Harm to the model from lora" in page and f"{proof['harm']['loss_change']:+.2%}"[1:] in page


@pytest.mark.parametrize(("method", "sizes"), [("lora", [8, 0, 20]), ("lora,rope", [8, 8, 20])])
def test_own_questions_are_fitted_chosen_and_proved_on_different_rows(method, sizes, tmp_path):
    rows = [{"question": f"Who is {n}?", "answer": f"x{n}", "context": f"{n} is x{n}."} for n in range(40)]
    result = fix(tmp_path / "a", task="qa", data=[rows[0], *rows], method=method)
    asked = [
        {row["question"] for row in result.rows if row["part"] == part} for part in ("test", "validation", "practice")
    ]
    assert (
        list(map(len, asked)) == sizes
        and len(set.union(*asked)) == sum(sizes)
        and all(q.startswith("Who is") for q in asked[2])
    )
    with pytest.raises(posbias.InputError, match="20 different questions"):
        fix(tmp_path / "b", task="qa", data=rows[:20])


def test_check_estimates_more_memory_for_fitting_than_for_measuring(model_folder, cli):
    summary = posbias.check(model_folder, length=100, quiet=True).to_dict()
    measuring, fitting = (summary[key]["float32"] for key in ("memory_gb", "fix_memory_gb"))
    assert measuring["run"] < fitting["run"] and "for fix" in cli("check", model_folder, "--length", 100)[1]


def test_a_method_that_does_not_apply_is_reported(tmp_path):
    summary = fix(tmp_path, tiny("gpt2", max_position_embeddings=2048), method="rope").to_dict()
    assert summary["chosen"] == "none" and "not handed rotary" in summary["candidates"]["rope"]["ruled_out"]


def test_a_model_whose_logits_overflow_is_refused(tmp_path):
    model = build()
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(posbias.InputError, match="not finite"):
        fix(tmp_path, model)


def test_two_processes_fit_by_ddp_and_by_fsdp_without_a_shared_disk(tmp_path, monkeypatch):
    assert_two_processes_fit(tmp_path, monkeypatch, "cpu")


def test_a_dry_run_gives_the_time_and_memory_of_a_fit_at_the_length_of_the_proof(tmp_path, monkeypatch):
    monkeypatch.setattr(Local, "replies", pytest.fail)
    model = tiny("llama", max_position_embeddings=8192, num_hidden_layers=2)
    short, long = (fix(tmp_path / "a", model, dry_run=True, items=None, length=n, steps=9) for n in (500, 6000))
    plans = [result.to_dict()["fit"] for result in (short, long)]
    assert 5900 < plans[1]["length"] <= 6000 and plans[0]["memory_gb"] < plans[1]["memory_gb"]
    assert all(0 < plan["fit_seconds"] < plan["seconds"] for plan in plans)
    assert "GB in each process" in repr(long).replace("\n", " ") and not (tmp_path / "a").exists()


def test_a_model_with_an_adapter_is_fitted_and_exported_with_both(tmp_path, monkeypatch):
    adapter = peft.LoraConfig(init_lora_weights=False, target_modules="all-linear")
    force(monkeypatch, "lora")
    for part in (build(), tokenizer()):
        part.save_pretrained(tmp_path / "base")
    theirs = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tmp_path / "base"), adapter).eval()
    theirs.save_pretrained(tmp_path / "adapter")
    assert posbias.fix(tmp_path / "adapter", out=tmp_path / "out", max_harm=10, **SMALL).to_dict()["exported"]
    tokens, saved = torch.arange(4, 30)[None], tmp_path / "out/corrections/lora"
    before = theirs(tokens).logits
    with load(saved)(theirs):
        expected = theirs(tokens).logits
    both = peft.PeftModel.from_pretrained(theirs.merge_and_unload(), saved)
    for model in (both, AutoModelForCausalLM.from_pretrained(tmp_path / "out/model")):
        torch.testing.assert_close(model(tokens).logits, expected, atol=1e-3, rtol=1e-3)
    assert not expected.allclose(before, atol=1e-2) and "over another adapter" in (saved / "README.md").read_text()
    assert peft.PeftConfig.from_pretrained(saved).base_model_name_or_path is None


def test_the_cards_have_the_licence_and_the_proof_and_nothing_of_the_users(tmp_path, monkeypatch):
    force(monkeypatch, "lora")
    base, out = tmp_path / "secret-base", tmp_path / "secret-out"
    for part in (build(), tokenizer()):
        part.save_pretrained(base)
    (base / "README.md").write_text("---\nlicense: apache-2.0\n---\nOur secret model.")
    rows = [{"question": f"Which secret {n}?", "answer": f"x{n}", "context": f"Secret x{n}."} for n in range(40)]
    options = {**SMALL, "data": rows, "template": "Secret {context} {question}", "system": "secret", "max_harm": 10}
    for trials in (8, 9):  # the second run rewrites the cards beside the files that it keeps
        summary = posbias.fix(base, out=out, **{**options, "trials": trials}).to_dict()
        for folder in (out / "model", out / "corrections/lora"):
            card = ModelCard.load(folder / "README.md")
            assert card.data.license == "apache-2.0" and card.data.base_model is None
            assert (
                f"asked {trials} questions" in card.text and f"{summary['harm']['loss_change']:+.2%}"[1:] in card.text
            )
            table = [line for line in card.text.splitlines() if "|" in line]
            assert len(table) > 10 and all(line[0] == line[-1] == "|" for line in table)
            assert "secret" not in card.content.lower() and str(tmp_path) not in card.content
    assert (out / "model/README.base.md").read_text() == (base / "README.md").read_text()
    assert AutoModelForCausalLM.from_pretrained(out / "model") and load(out / "corrections/lora").method == "lora"
    monkeypatch.setattr("posbias.fixing.choice.rejected", lambda *_: "it does not help")
    posbias.fix(base, out=out, **{**options, "trials": 9})
    assert "not chosen" in (out / "corrections/lora/README.md").read_text() and not (out / "model").exists()


def test_a_fit_with_packed_16_bit_products_is_exported_and_answers_in_full_precision(tmp_path, monkeypatch):
    force(monkeypatch, "lora")
    monkeypatch.setattr("posbias.models.cpu.fast._FEWEST_WEIGHTS", 0)
    monkeypatch.setattr("posbias.models.loading.machine.onednn_is_faster", lambda: True)
    monkeypatch.setattr(
        "posbias.accuracy.readers.local.bfloat16_speedup", lambda *_: 2 * torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    result = fix(tmp_path, max_harm=10)
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    for row in [row for row in result.rows if row["part"] == "test"][::3]:
        assert row["after/reply_tokens"].tolist() == oracle.reply(exported, row["tokens"], 3)
        assert row["reply_tokens"].tolist() == oracle.reply(build(), row["tokens"], 3)


def test_a_low_limit_on_the_tasks_replies_does_not_blind_the_harm_check(tmp_path, monkeypatch):
    monkeypatch.setattr("posbias.fixing.harm.REPLY_TOKENS", 6)
    limits = {row["part"]: row.get("max_new_tokens") for row in fix(tmp_path, max_new_tokens=1, steps=1).rows}
    assert [limits[part] for part in ("test", "test reading", "test instructions", "test missing")] == [1, 6, 6, 6]
    plan = fix(tmp_path / "plan", max_new_tokens=1, dry_run=True).to_dict()["plan"]
    assert plan["most_new_tokens"] == plan["requests"] + (6 - 1) * 2 * 3 * 8  # two sides, three skills
