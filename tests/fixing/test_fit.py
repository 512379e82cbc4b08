"""What a fit learns from, and its losses."""

import re
from itertools import islice

import numpy as np
import pytest
import torch

from posbias.accuracy.readers.prompter import Prompter
from posbias.corrections.weights.lora import adapter_on
from posbias.fixing.fit.lessons import Exchange, LookupLessons
from posbias.fixing.fit.packing import can_pack, reply_losses
from posbias.fixing.lookups import lookup
from posbias.fixing.reading import reading_trials
from posbias.models.divergence import divergence
from posbias.models.loading.source import ModelSource
from posbias.runs.logbook import Logbook
from posbias.runs.team import Team
from posbias.scoring.words import holds_answer
from tests import oracle
from tests.fixing.small import build
from tests.tiny_models import tiny, tiny_family, tokenizer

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
    trials = [(form.wording, form.trial(list(islice(form.entries, 21)))) for form in forms]
    trials += [(task.wording, trial) for task, trial in islice(reading_trials(0), 36)]
    assert len({(form.wording.template, form.item) for form in forms}) > 140
    for wording, trial in trials:
        others = list(islice(trial.distractors, 20))
        assert holds_answer(trial.relevant[0], trial.answers) and not holds_answer(trial.question, trial.answers)
        assert not any(holds_answer(item, trial.answers) for item in others)
        assert not any(mark in wording.text(trial.question, others) for mark in ("{", '": "', "value for key"))


def test_a_lesson_teaches_the_value_that_follows_the_key_at_every_depth():
    source = ModelSource(build(), tokenizer())
    prompter = Prompter(Logbook(Team(), quiet=True), source, None, chat_template=False, template_options={})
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


def test_the_divergence_is_weighted_by_its_first_distribution():
    p, q = torch.tensor([0.9, 0.1, 0.0]), torch.tensor([0.2, 0.3, 0.5])
    assert divergence(p.log(), q.log()).item() == pytest.approx(0.9 * np.log(0.9 / 0.2) + 0.1 * np.log(0.1 / 0.3))


def test_a_lora_leaves_grouped_layers_alone():
    model = tiny_family("deepseek_v4")
    with adapter_on(model, 0):
        adapted = [name for name, module in model.named_modules() if hasattr(module, "lora_A")]
        assert model(torch.arange(4, 23)[None]).logits.isfinite().all()
    assert any(name.endswith("o_b_proj") for name in adapted) and not any("o_a_proj" in name for name in adapted)
