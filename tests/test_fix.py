"""`posbias fix`: its fit, its choice and its proof."""

import json
import re
import subprocess
from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from posbias.corrections import load
from posbias.corrections.lora import adapter_on
from posbias.fixing import fitting, plan
from posbias.fixing.lessons import Exchange, LookupLessons
from posbias.fixing.lookups import lookup
from posbias.fixing.objective import Objective
from posbias.fixing.packing import can_pack, reply_losses
from posbias.fixing.reading import READING
from posbias.measure.divergence import divergence
from posbias.models.source import ModelSource
from posbias.replies.words import holds_answer
from posbias.results import fix as choice
from posbias.retrieval.answerers.prompter import Prompter
from posbias.retrieval.context import prompt_text
from posbias.retrieval.tasks.base import Material
from posbias.runs.run import started
from posbias.stats import paired
from tests import oracle
from tests.models import tiny, tiny_family, tokenizer
from tests.test_runs import LOOPBACK, TORCHRUN

EXCHANGES = [
    Exchange([*range(5, 25), *own], reply)
    for own, reply in (([30, 31], [7, 8, 9]), ([40], [6]), ([50, 51, 52], [4, 5]))
]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma", "mistral", "bloom", "lfm2"])
def test_questions_in_one_pass_get_their_own_losses_or_are_not_packed(family):
    model = tiny(family)
    assert can_pack(model, EXCHANGES) == (family in ("llama", "gpt2", "gemma"))
    passes = [EXCHANGES] if can_pack(model, EXCHANGES) else [[one] for one in EXCHANGES]
    with torch.no_grad():
        losses = torch.cat([reply_losses(model, exchanges) for exchanges in passes]).split([3, 1, 2])
    assert [-float(loss.sum()) for loss in losses] == pytest.approx(
        [oracle.log_probability(model, *e) for e in EXCHANGES], rel=1e-4
    )


def test_built_in_trials_have_one_answer_and_nothing_of_kv():
    forms = [lookup(np.random.default_rng(seed)) for seed in range(150)]
    tasks = [form.task(list(islice(form.entries, 21))) for form in forms]
    assert len({(form.template, form.item) for form in forms}) > 140
    for task in (*tasks, *READING):
        for trial in islice(task.trials(Material(None, 0, print, print)), 12):
            others = list(islice(trial.distractors, 20))
            assert holds_answer(trial.relevant[0], trial.answers) and not holds_answer(trial.question, trial.answers)
            assert not any(holds_answer(item, trial.answers) for item in others)
            text = prompt_text(task, trial.question, others)
            assert not any(mark in text for mark in ("{", '": "', "value for key"))


def test_a_lesson_teaches_the_value_that_follows_the_key_at_every_depth():
    with started("fix", {"lengths": []}, out=None, overwrite=False, quiet=True) as run:
        prompter = Prompter(run, ModelSource(build(), tokenizer()), chat_template=False, template_options={})
    depths = []
    for seed in range(40):
        lesson = LookupLessons(prompter, 1500)(np.random.default_rng(seed))
        texts = [[tokenizer().decode(part, skip_special_tokens=True) for part in exchange] for exchange in lesson]
        assert len(texts) == 10 and len({prompt.rpartition("\n\n")[0] for prompt, _ in texts}) == 1
        for prompt, reply in texts:
            (context, _, question), value = prompt.rpartition("\n\n"), re.findall(r"\w+", reply)[-1]
            before, _ = re.split(rf"\b{value}\b", context)
            key = [word for word in re.findall(r"\w+", before) if len(word) > 3 and context.count(word) < 4][-1]
            assert key in question and key in reply and value not in question and 700 < len(prompt) < 1600
            depths.append(len(before) / len(context))
    assert np.histogram(depths, 4, (0, 1))[0].min() > 0.17 * len(depths)


def simulated(generator, before, after, trials=24):
    """Paired scores: half of a reply's luck is the same before and after."""
    shared, own = generator.random((trials, len(before))), generator.random((2, trials, len(before)))
    luck = np.where(generator.random(own.shape) < 0.5, shared, own)
    return 1.0 * (luck[0] < before), 1.0 * (luck[1] < after)


U, FLAT = np.array([0.8, 0.2, 0.1, 0.1, 0.6]), np.full(5, 0.5)
HARMLESS = {"loss_change": 0.0, "reading_change_interval": [-0.1, 0.1]}


@pytest.mark.parametrize(("before", "after"), [(U, U), (FLAT, FLAT), (U, FLAT), (FLAT, U), (U, 0.9 + U / 10)])
def test_paired_intervals_hold_the_true_change(before, after):
    generator = np.random.default_rng(0)
    runs = [simulated(generator, before, after) for _ in range(400)]
    for change, figure in (
        (paired.overall_change, np.mean),
        (paired.worst_change, np.min),
        (paired.gap_change, np.ptp),
    ):
        found = np.array([change(*run) for run in runs])
        assert found[0, 0] == pytest.approx(figure(runs[0][1].mean(axis=0)) - figure(runs[0][0].mean(axis=0)))
        truth = figure(after) - figure(before)
        assert (
            np.mean((found[:, 1] <= truth) & (truth <= found[:, 2])) >= 0.93
            and np.mean(found[:, 2] - found[:, 1]) < 1.3
        )


@pytest.mark.parametrize("candidates", [1, 4])
@pytest.mark.parametrize("curve", [U, FLAT], ids=["u", "flat"])
def test_useless_methods_are_seldom_chosen_and_a_useful_one_nearly_always(curve, candidates):
    generator = np.random.default_rng(0)

    def passes(after):
        return not choice.ruled_out(*simulated(generator, curve, after), HARMLESS, 0.01, candidates)

    assert np.mean([any(passes(curve) for _ in range(candidates)) for _ in range(1000)]) <= 0.05
    assert np.mean([passes(0.7 + curve / 4) for _ in range(200)]) >= 0.9


def test_harm_and_a_worse_worst_slot_rule_a_gain_out():
    before, after = np.zeros((24, 3)), np.ones((24, 3))
    assert not choice.ruled_out(before, after, HARMLESS, 0.01, 1)
    assert "--max-harm" in choice.ruled_out(before, after, {**HARMLESS, "loss_change": 0.011}, 0.01, 1)
    assert "reading" in choice.ruled_out(before, after, {**HARMLESS, "reading_change_interval": [-0.3, -0.01]}, 0.01, 1)
    before[:4], after[:, 1] = 1, 0
    assert "worst slot" in choice.ruled_out(before, after, HARMLESS, 0.01, 1)


def test_a_gain_that_is_barely_shown_does_not_count_among_several_candidates():
    before, after = np.zeros((24, 3)), np.zeros((24, 3))
    after[:6] = 1
    assert not choice.ruled_out(before, after, HARMLESS, 0.01, 1)
    assert "not shown" in choice.ruled_out(before, after, HARMLESS, 0.01, 4)


def test_the_choice_weighs_the_worst_slot_and_the_mean_alike():
    figures = {"none": (0.1, 0.4), "high": (0.2, 0.8), "level": (0.55, 0.55), "both": (0.5, 0.7), "harmful": (1, 1)}
    candidates = {
        name: {"worst": worst, "overall": overall, "ruled_out": "harm" if name == "harmful" else None}
        for name, (worst, overall) in figures.items()
    }
    assert choice.chosen_of(candidates) == "both"


def test_the_divergence_is_weighted_by_its_first_distribution():
    p, q = torch.tensor([0.9, 0.1, 0.0]), torch.tensor([0.2, 0.3, 0.5])
    assert divergence(p.log(), q.log()).item() == pytest.approx(0.9 * np.log(0.9 / 0.2) + 0.1 * np.log(0.1 / 0.3))


SMALL = {"steps": 3, "trials": 8, "positions": 2, "items": 6, "max_new_tokens": 3, "quiet": True}


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(plan, "_VALIDATION", 8)
    monkeypatch.setattr(plan, "_READING", 8)
    monkeypatch.setattr(plan, "_READING_ITEMS", 2)
    monkeypatch.setattr("posbias.fixing.examining.WRITTEN_TOKENS", 4)


def build():
    return tiny("llama", max_position_embeddings=4096, num_hidden_layers=2)


def fix(out, model=None, **options):
    return posbias.fix(model or build(), tokenizer=tokenizer(), out=out, **{**SMALL, **options})


def force(monkeypatch, name):
    """A random model finds nothing, so the choice is made for it."""
    monkeypatch.setattr("posbias.fixing.procedure.chosen_of", lambda candidates: name)


def values_of(folder):
    return {name: value.numpy() for name, value in load(folder)._method.values.items()}


def test_no_change_wins_and_every_tried_correction_is_kept(small, tmp_path):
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


def test_the_proof_is_run_on_the_exported_checkpoint(small, tmp_path, monkeypatch):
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


@pytest.mark.parametrize("method", ["gains", "lora"])
def test_fitting_lowers_the_loss_also_with_checkpointing_and_in_16_bits(method, small, tmp_path, monkeypatch):
    objectives, create = [], Objective.__post_init__
    monkeypatch.setattr(Objective, "__post_init__", lambda own: objectives.append(own) or create(own))
    model, options = build(), {"steps": 12, "max_harm": 1, "method": method}
    fix(tmp_path / "a", model, **options)
    halved = fix(tmp_path / "half", dtype="bfloat16", **options)
    assert halved.to_dict()["settings"]["dtype"] == "bfloat16"

    @torch.no_grad()
    def loss(correction):
        return np.mean([objectives[0].loss("finding", step, lambda _: correction(model)) for step in range(100, 116)])

    before, after, half = map(
        loss, (nullcontext, *(load(tmp_path / n / "corrections" / method) for n in ("a", "half")))
    )
    assert after < before - 0.01 and before - half > (before - after) / 2
    monkeypatch.setattr(fitting, "passes_that_fit", lambda *_: 0)
    assert fix(tmp_path / "b", **options).to_dict()["settings"]["checkpointing"]
    plain, frugal = (values_of(tmp_path / name / "corrections" / method) for name in "ab")
    for name, value in plain.items():
        np.testing.assert_allclose(frugal[name], value, atol=1e-4)


@pytest.mark.parametrize("method", ["gains", "lora"])
def test_a_stopped_fit_resumes_to_the_same_correction_and_is_extended(method, small, tmp_path, monkeypatch):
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


def test_another_scorer_chooses_anew_and_a_correction_that_fails_its_proof_is_not_delivered(small, tmp_path):
    seen, wins = [], {}

    def scorer(reply, answers, row):
        """Each prompt is scored without the correction and then with it, and those of the validation come first."""
        is_corrected = seen[-1:] == [row["prompt"]]
        seen.append(row["prompt"])
        return is_corrected == wins["validation" if seen.index(row["prompt"]) < 32 else "proof"]

    for validation, proof, chosen in ((1, 1, "lora"), (0, 1, "none"), (1, 0, "none"), (1, 1, "lora")):
        wins.update(validation=validation, proof=proof)
        options = {"task": "kv", "steps": 1, "max_harm": 10, "scorer": scorer}
        summary = fix(tmp_path, **options).to_dict()
        assert summary["chosen"] == chosen and (tmp_path / "model").exists() == summary["exported"] == (
            chosen == "lora"
        )
        assert ("on the test rows" in str(summary["candidates"]["lora"]["ruled_out"])) == (not proof)


def test_own_questions_are_fitted_chosen_and_proved_on_different_rows(small, tmp_path):
    rows = [{"question": f"Who is {n}?", "answer": f"x{n}", "context": f"{n} is x{n}."} for n in range(40)]
    result = fix(tmp_path / "a", task="qa", data=[rows[0], *rows])
    asked = [
        {row["question"] for row in result.rows if row["part"] == part} for part in ("test", "validation", "practice")
    ]
    assert (
        list(map(len, asked)) == [8, 8, 16]
        and len(set.union(*asked)) == 32
        and all(q.startswith("Who is") for q in asked[2])
    )
    with pytest.raises(posbias.InputError, match="20 different questions"):
        fix(tmp_path / "b", task="qa", data=rows[:20])


def test_check_estimates_more_memory_for_fitting_than_for_measuring(model_folder, cli):
    summary = posbias.check(model_folder, length=100, quiet=True).to_dict()
    measuring, fitting = (summary[key]["float32"] for key in ("memory_gb", "fix_memory_gb"))
    assert measuring["run"] < fitting["run"] and "for fix" in cli("check", model_folder, "--length", 100)[1]


def test_a_method_that_does_not_apply_is_reported(small, tmp_path):
    summary = fix(tmp_path, tiny("gpt2", max_position_embeddings=2048), method="rope").to_dict()
    assert summary["chosen"] == "none" and "not handed rotary" in summary["candidates"]["rope"]["ruled_out"]


def test_a_model_whose_logits_overflow_is_refused(small, tmp_path):
    model = build()
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(posbias.InputError, match="not finite"):
        fix(tmp_path, model)


def test_a_lora_leaves_grouped_layers_alone():
    model = tiny_family("deepseek_v4")
    with adapter_on(model, 0):
        adapted = [name for name, module in model.named_modules() if hasattr(module, "lora_A")]
        assert model(torch.arange(4, 23)[None]).logits.isfinite().all()
    assert any(name.endswith("o_b_proj") for name in adapted) and not any("o_a_proj" in name for name in adapted)


def test_two_processes_find_the_same_correction(tmp_path):
    for part in (build(), tokenizer()):
        part.save_pretrained(tmp_path / "llama")
    options = {**SMALL, "max_new_tokens": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if name != "quiet"]
    command = [*TORCHRUN, "-m", "posbias", "fix", tmp_path / "llama", *flags, "--out", tmp_path / "two", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=LOOPBACK, timeout=300)
    assert done.returncode == 0 and "This will take about" in done.stderr, done.stderr
    alone = posbias.fix(tmp_path / "llama", out=tmp_path / "one", **options).to_dict()
    assert json.loads(done.stdout)["candidates"]["lora"]["harm"]["kl"] == pytest.approx(
        alone["candidates"]["lora"]["harm"]["kl"], rel=1e-2
    )
