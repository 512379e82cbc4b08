"""What a fit learns from, and its losses."""

import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from posbias.accuracy.readers.prompter import Prompter
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.trials import Source
from posbias.corrections.weights.lora import Lora
from posbias.fixing import harm
from posbias.fixing.fit.lessons import Exchange, LookupLessons, no_thought, practice_lessons
from posbias.fixing.fit.objective import Objective
from posbias.fixing.fit.packing import packing_of, reply_losses
from posbias.fixing.fit.reading import reading_trials
from posbias.fixing.lookups import lookup
from posbias.fixing.skills import PROBES
from posbias.fixing.splits import Question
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


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral", "qwen2", "gemma3", "gpt_oss", "bloom", "lfm2"])
def test_questions_in_one_pass_get_their_own_losses_or_are_not_packed(family):
    model = tiny(family)
    reach = packing_of(model, EXCHANGES, 24)
    assert bool(reach) == (family not in ("bloom", "lfm2"))
    passes = [EXCHANGES] if reach else [[one] for one in EXCHANGES]
    with torch.no_grad():
        losses = torch.cat([reply_losses(model, exchanges, reach) for exchanges in passes]).split([3, 1, 2])
    assert [-float(loss.sum()) for loss in losses] == pytest.approx(
        [oracle.log_probability(model, *e) for e in EXCHANGES], rel=1e-4
    )


def test_in_16_bits_a_window_is_kept_although_no_trial_could_show_its_loss():
    assert packing_of(tiny("mistral").bfloat16(), EXCHANGES, 24) == {"sliding_attention": ("window", 5)}


def plain_prompter():
    source = ModelSource(build(), tokenizer())
    return Prompter(Logbook(Team(), quiet=True), source, None, chat_template=False, template_options={})


def lessons_from(reply, rows, length=400):
    """`reply` gives the model's own, with the relevant passage alone."""
    trials = list(TASKS["qa"].trials(Source(rows, 0)))
    questions = [Question("practice", number, TASKS["qa"], trial) for number, trial in enumerate(trials)]
    asked = [{"reply": reply(t.answers[0]), "answers": t.answers, "question": t.question} for t in trials]
    lessons = practice_lessons(questions, asked, plain_prompter(), length, no_thought(asked, opened=False), whole=False)
    exchanges = [one for seed in range(8) for one in lessons(np.random.default_rng(seed))]
    return [[tokenizer().decode(part, skip_special_tokens=True) for part in one] for one in exchanges]


ROWS = [{"question": f"Who is q{n}?", "answer": f"x{n}", "context": f"It is x{n}."} for n in range(30)]


def test_a_lesson_keeps_the_reasoning_and_renumbers_the_passage_that_it_cites():
    for prompt, reply in lessons_from("<think>Document 1 has it.</think>\n\nIt is {}, I think.".format, ROWS):
        asked = re.search(r"Who is q(\d+)", prompt)[1]
        number = re.search(rf"Document (\d+)\. It is x{asked}\.", prompt)[1]
        assert reply == f" <think>Document {number} has it.</think>\n\nIt is x{asked}" and len(prompt) <= 400


def test_a_made_up_reply_does_not_teach_a_model_to_stop_thinking():
    for prompt, reply in lessons_from(lambda answer: "<think>\nHm.</think>\n\nNo idea.", ROWS):
        assert prompt.endswith("Answer: <think>\n\n</think>\n\n") and re.fullmatch(r" x\d+", reply)


def test_a_question_brings_its_own_distractors_into_a_lesson():
    rows = [{**row, "distractors": [f"Near q{n} {k}." for k in range(3)]} for n, row in enumerate(ROWS)]
    for prompt, _ in lessons_from(str, rows):
        assert "Near q{} 0.".format(re.search(r"Who is q(\d+)", prompt)[1]) in prompt


@pytest.mark.parametrize("skill", PROBES)
def test_a_probe_of_harm_accepts_its_answer_and_not_a_reply_that_ignores_it(skill):
    for number in range(40):
        probe = PROBES[skill](number, np.random.default_rng(number))
        assert re.search(probe.pattern, probe.answer)
        for wrong in ("", "It is on the shelf behind the door, where it has been for the last eleven years or so."):
            assert not re.search(probe.pattern, wrong)
        assert (probe.answer in probe.text) == (skill == "reading")


def test_no_two_instructions_of_a_proof_have_one_form():
    probes = [PROBES["instructions"](n, np.random.default_rng(0)) for n in range(harm.PROMPTS["test"])]
    assert len({probe.question for probe in probes}) == len(probes)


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


def test_a_lesson_teaches_the_value_of_the_key_at_every_depth():
    depths, kinds, prompter = [], set(), plain_prompter()
    for seed in range(40):
        lesson = LookupLessons(prompter, 1500)(np.random.default_rng(seed))
        texts = [[tokenizer().decode(part, skip_special_tokens=True) for part in exchange] for exchange in lesson]
        assert len(texts) == 10 and len({prompt.rpartition("\n\n")[0] for prompt, _ in texts}) == 1
        for prompt, reply in texts:
            (context, _, question), value = prompt.rpartition("\n\n"), re.findall(r"\w+", reply)[-1]
            entries = context.partition(".\n")[2] if context.startswith(("This list", "Each")) else context
            entries = re.sub(r"^Records.*\n", "", entries)
            codes = [word for word, count in Counter(re.findall(r"\w+", entries)).items() if count == 1]
            key = codes[codes.index(value) ^ 1]
            assert key in question and value not in question and 700 < len(prompt) < 1600
            kinds.add(("Give one of" in question, key in reply))
            depths.append(codes.index(value) / len(codes))
    assert np.histogram(depths, 4, (0, 1))[0].min() > 0.17 * len(depths)
    assert kinds == {(True, False), (False, True)}  # a key is learnt only if the question names it


def test_the_words_before_the_key_are_given_and_not_learnt():
    lessons = LookupLessons(plain_prompter(), 400)
    for seed in range(20):
        form = lookup(np.random.default_rng(seed))
        key, value = next(form.entries)
        prompt, reply = map(tokenizer().decode, lessons.exchange(form, [(key, value)], 0))
        assert (prompt + reply).endswith(form.reply.format(key, value)) and reply.lstrip(" \"'").startswith(key)


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_the_replying_term_is_the_divergence_on_each_reply_with_its_first_tokens_counting_most(family):
    model, chats = tiny(family), EXCHANGES[::2]
    lora = Lora.zero(model, 0)
    parts = Objective(None, None, chats, [], 24, 0, packing_of(model, chats, 24)).parts(model, "replying", 0)
    for value in lora.values.values():
        value.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))

    def predictions():
        logits = (model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1] for prompt, reply in chats)
        return torch.distributions.Categorical(logits=torch.cat(list(logits)))

    before, shares = predictions(), torch.tensor([1, 2, 3, 1, 2]) ** -0.5
    with lora.applied(model):
        term, each = sum(part() for part in parts), torch.distributions.kl_divergence(before, predictions()) * shares
    apart = (each[:3].sum() / shares[:3].sum() + each[3:].sum() / shares[3:].sum()) / 2
    expected = each.sum() / shares.sum() if family == "llama" else apart
    assert expected > 1e-3 and term.item() == pytest.approx(expected.item(), rel=1e-3)


def test_the_divergence_is_weighted_by_its_first_distribution():
    p, q = torch.tensor([0.9, 0.1, 0.0]), torch.tensor([0.2, 0.3, 0.5])
    assert divergence(p.log(), q.log()).item() == pytest.approx(0.9 * np.log(0.9 / 0.2) + 0.1 * np.log(0.1 / 0.3))


def test_a_lora_leaves_grouped_layers_alone():
    model = tiny_family("deepseek_v4")
    lora = Lora.zero(model, 0)
    adapted = lora.options["modules"]
    with lora.applied(model):
        assert model(torch.arange(4, 23)[None]).logits.isfinite().all()
    assert any(name.endswith("o_b_proj") for name in adapted) and not any("o_a_proj" in name for name in adapted)
