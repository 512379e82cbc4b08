"""Fixing the order bias of picks, with labels and without."""

import re
from dataclasses import replace
from zlib import crc32

import numpy as np
import pytest
import torch

import posbias
from posbias.accuracy.readers.prompter import Prompter
from posbias.accuracy.tasks.choice import TASK
from posbias.accuracy.tasks.trials import Trial
from posbias.accuracy.tasks.wording import Wording
from posbias.errors import NotApplicable
from posbias.fixing.fit.orders import QUESTIONS_A_STEP, Favoured, OrderLessons, Rotations, favoured
from posbias.fixing.fit.packing import packing_of
from posbias.fixing.splits import Question
from tests.accuracy.test_judges import unlabelled
from tests.accuracy.test_picks import number_of, pairs, quiz, right_letter
from tests.fixing.small import fix, small  # noqa: F401
from tests.tiny_models import tiny


def swayed_in(share):
    return lambda prompt: "A" if crc32(b"%d" % number_of(prompt)) % 100 < 100 * share else right_letter(prompt)


def test_without_labels_both_orders_are_asked_and_the_ties_are_counted(tmp_path):
    result = posbias.fix(swayed_in(0.3), task="judge", data=unlabelled(400), out=tmp_path, quiet=True)
    summary, rows = result.to_dict(), [row for row in result.rows if row["part"] == "test"]
    changed = np.mean([one["reply"] == other["reply"] for one, other in zip(rows[::2], rows[1::2], strict=True)])
    assert (summary["chosen"], summary["steadier"], summary["measure"]) == ("swap", True, "agreement")
    assert summary["before"]["changed"] == summary["after"]["ties"] == pytest.approx(changed)
    assert summary["after"]["changed"] == 0 and f"Ties are then {changed:.0%}" in result._repr_html_()
    correction = posbias.corrections.load(tmp_path / "corrections" / "swap")
    asks = (lambda two: two.index("y"), lambda two: "A", lambda two: "[[C]]" if two[0] == "x" else "A")
    assert [correction.choose(["x", "y"], ask) for ask in asks] == [1, None, None]


@pytest.mark.parametrize("judge", [swayed_in(1), swayed_in(0.8), swayed_in(0), lambda _: "Hmm.", lambda _: "[[C]]"])
@pytest.mark.parametrize("method", ["prompt", "swap", "vote"])
def test_no_candidate_is_taken_for_answering_nothing_or_for_changing_nothing(judge, method, tmp_path):
    summary = posbias.fix(judge, task="judge", data=unlabelled(200), method=method, out=tmp_path, quiet=True).to_dict()
    assert summary["chosen"] == "none"


def test_a_correction_reads_replies_as_its_proof_did(tmp_path):
    for name, parser in {"text": "(?P<A>left)|(?P<B>right)", "function": lambda reply: "A"}.items():
        posbias.fix(str, task="judge", data=unlabelled(20), parser=parser, out=tmp_path / name, quiet=True)
    first, second = (posbias.corrections.load(tmp_path / name / "corrections/swap") for name in ("text", "function"))
    assert first.choose(["x", "y"], lambda two: "left" if two[0] == "y" else "right") == 1
    with pytest.raises(posbias.InputError, match="your own parser"):
        second.choose(["x", "y"], lambda two: "A")


def test_with_labels_a_tie_is_not_right_but_the_swap_can_be_taken(tmp_path):
    summary = posbias.fix(swayed_in(0.3), task="judge", data=pairs(400), method="swap", out=tmp_path).to_dict()
    assert summary["chosen"] == "swap" and "measure" not in summary
    assert summary["after"]["overall"] == pytest.approx(1 - summary["after"]["ties"]) != 1


def test_a_steadier_candidate_that_is_less_accurate_is_not_taken(tmp_path):
    """The model is right in one order, and twice picks the same wrong option."""

    def model(prompt):
        wrong = prompt.partition(f". bad{number_of(prompt)}x{(number_of(prompt) + 1) % 4}")[0][-1]
        return {"A": "A", "B": wrong, "C": wrong, "D": "Hmm."}[right_letter(prompt)]

    summary = posbias.fix(model, task="choice", data=quiz(200), method="vote", out=tmp_path).to_dict()
    assert summary["chosen"] == "none" and summary["candidates"]["vote"]["proof"]["change"]["steady"] == 1


class Bytes(Prompter):
    def __init__(self):
        pass

    def prompt_tokens(self, text):
        return list(text.encode())

    def reply_tokens(self, text, reply):
        return list(f" {reply}".encode())


ORDERS = {(0, 1, 2): [0.5, 0.1, 0.4], (1, 2, 0): [0.5, 0.45, 0.05], (2, 0, 1): [0.9, 0.05, 0.05]}


def rotations(number=0, **fields):
    logs = {order: list(np.log(chances)) for order, chances in ORDERS.items()}
    return [{"document": number, "order": order, "label_log_probabilities": logs[order], **fields} for order in logs]


def question(number=0, options="xyz", label="{letter}."):
    task = replace(TASK, wording=Wording("{question}:{context}", label=label, separator=" "))
    return Question("train", number, task, Trial(f"Q{number}", [], [], iter(()), ranking=options))


def test_the_target_is_the_models_own_favourite_over_all_rotations():
    unread = rotations(1, label_log_probabilities=None, pick=None)
    (one,) = favoured([question(0), question(1)], rotations() + unread)
    target = np.array([0.5 + 0.05 + 0.05, 0.1 + 0.5 + 0.05, 0.4 + 0.45 + 0.9]) ** 2
    assert one.question.number == 0 and one.target == pytest.approx(target / target.sum())


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_rotations_are_drawn_to_the_target_and_to_each_other(is_packed, seed):
    model, target = tiny("llama"), np.array([0.2, 0.7, 0.1])
    lesson = OrderLessons([Favoured(question(), target)], Bytes(), "", 20)(np.random.default_rng(seed))
    logs, shown = np.zeros((3, 3)), []
    for at, (prompt, _) in enumerate(lesson.exchanges):
        shown.append(re.fullmatch(r"Q0:A\.(.) B\.(.) C\.(.) ", bytes(prompt).decode()).groups())
        found = model(torch.tensor([prompt])).logits[0, -1].log_softmax(dim=-1)
        logs[at] = [found[b"ABC"[shown[at].index(option)]].item() for option in "xyz"]
    assert all(set(slot) == set("xyz") for slot in zip(*shown, strict=True))
    centred = logs - logs.mean(axis=1)[:, None]
    unrest = np.mean((centred - centred.mean(axis=0)) ** 2) / (np.mean(centred**2) + 0.05)
    reach = packing_of(model, lesson.exchanges, 60) if is_packed else None
    assert bool(reach) == is_packed
    assert lesson.loss(model, reach).item() == pytest.approx(-np.mean(logs @ target) + 4 * unrest, rel=1e-4)


def test_each_question_has_its_turn_before_any_comes_again_in_other_orders_and_long_ones_take_two(monkeypatch):
    lessons = OrderLessons([Favoured(question(number), np.ones(3)) for number in range(8)], Bytes(), "", 5000)
    seen = []
    monkeypatch.setattr(Rotations, "loss", lambda one, *_: seen.append([bytes(p) for p, _ in one.exchanges]) or 0)
    for step in range(96 // QUESTIONS_A_STEP):
        for part in lessons.parts(None, None, step, [0, 0]):
            part()
    asked = [first[:2] for first, _ in seen]
    assert len(set(asked[:8])) == len(set(asked[8:16])) == 8 and asked[:8] != asked[8:16]
    assert len({prompt for two in seen for prompt in two if prompt.startswith(b"Q0")}) == 6


def test_labels_that_begin_alike_cannot_be_fitted():
    many = Favoured(question(options="abcdefghij", label="{number}."), np.ones(10))
    with pytest.raises(NotApplicable, match="labels apart"):
        OrderLessons([many], Bytes(), "", 20)(np.random.default_rng(0))


@pytest.mark.usefixtures("small")
def test_a_fit_on_options_learns_no_label(tmp_path):
    def fitted(name, rows):
        fix(tmp_path / name, task="choice", data=rows, method="lora", positions=5, items=None, max_harm=10)
        return posbias.corrections.load(tmp_path / name / "corrections" / "lora")

    bare = [{key: value for key, value in row.items() if key != "answer"} for row in quiz(40)]
    fitted("a", [{**row, "answer": "A"} for row in bare]), fitted("b", bare)
    first, second = ((tmp_path / name / "corrections/lora/adapter_model.safetensors").read_bytes() for name in "ab")
    assert first == second and "agreement" in (tmp_path / "b" / "report.html").read_text().lower()


@pytest.mark.usefixtures("small")
def test_the_memory_of_a_fit_is_planned_for_all_the_rotations_of_a_lesson(tmp_path, monkeypatch):
    planned, read = [], []
    monkeypatch.setattr("posbias.fixing.fit.fitting.must_recompute", lambda _, tokens, *__: planned.append(tokens))
    monkeypatch.setattr("posbias.models.memory._QUESTION_TOKENS", 0)
    loss = Rotations.loss

    def counted(lesson, model, reach):
        read.append(sum(len(prompt) for prompt, _ in lesson.exchanges))
        return loss(lesson, model, reach)

    monkeypatch.setattr(Rotations, "loss", counted)
    fix(tmp_path, task="choice", data=quiz(40), method="lora", positions=5, items=None, max_harm=10, steps=1)
    assert 0.9 * planned[0] < max(read) <= planned[0]
