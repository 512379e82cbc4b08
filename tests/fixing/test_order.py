"""Fixing the order bias of picks, with labels and without."""

from zlib import crc32

import numpy as np
import pytest

import posbias
from posbias.accuracy.readers.prompter import Prompter
from posbias.fixing.fit.orders import order_lessons
from tests.accuracy.test_judges import unlabelled
from tests.accuracy.test_picks import number_of, pairs, quiz, right_letter
from tests.fixing.small import fix, small  # noqa: F401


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


def test_each_rotation_is_taught_the_option_with_the_highest_mean_probability():
    class Letters(Prompter):
        def __init__(self):
            pass

        def prompt_tokens(self, text):
            return [text]

        def reply_tokens(self, text, reply):
            return [reply]

    orders = {(0, 1, 2): [0.5, 0.1, 0.4], (1, 2, 0): [0.5, 0.45, 0.05], (2, 0, 1): [0.9, 0.05, 0.05]}
    rows = [
        {"document": 0, "prompt": order, "order": order, "labels": "ABC", "label_log_probabilities": list(np.log(p))}
        for order, p in orders.items()
    ]
    level = [{**row, "document": 1, "label_log_probabilities": None, "pick": 0} for row in rows]
    (lesson,) = order_lessons(rows + level, Letters(), "").questions
    assert [reply for _, (reply,) in lesson] == ["C", "B", "A"]


@pytest.mark.usefixtures("small")
def test_a_fit_on_options_learns_no_label(tmp_path):
    def fitted(name, rows):
        fix(tmp_path / name, task="choice", data=rows, method="lora", positions=5, items=None, max_harm=10)
        return posbias.corrections.load(tmp_path / name / "corrections" / "lora")

    bare = [{key: value for key, value in row.items() if key != "answer"} for row in quiz(40)]
    fitted("a", [{**row, "answer": "A"} for row in bare]), fitted("b", bare)
    first, second = ((tmp_path / name / "corrections/lora/adapter_model.safetensors").read_bytes() for name in "ab")
    assert first == second and "agreement" in (tmp_path / "b" / "report.html").read_text().lower()
