"""Rows of `choice` and `judge` as data sets really have them."""

import json

import pytest

import posbias

THINGS = ["copper", "granite", "willow", "linen"]


def asked(task, rows, **options):
    """Give each trial's first prompt, which has the right option first, and the warnings."""
    result = posbias.retrieve(lambda _: "A", task=task, data=rows, trials=len(rows), quiet=True, **options)
    return [row["prompt"] for row in result.rows if not row["slot"]], " ".join(result.to_dict()["warnings"])


def plain(**changes):
    return {"question": "Which is a tree?", "choices": THINGS, "answer": "C", **changes}


@pytest.mark.parametrize("column", ["passage", "article", "context", "instruction"])
def test_the_text_that_a_question_is_about_is_in_the_prompt(column):
    (prompt,), _ = asked("choice", [plain(**{column: "It grows by the ferry."})])
    assert prompt.startswith("Question: It grows by the ferry.\n\nWhich is a tree?\n\nA. willow")


def test_a_template_that_names_a_part_of_the_question_is_refused():
    with pytest.raises(posbias.InputError, match="which is a part of"):
        asked("choice", [plain(passage="x")], template="{passage} {question} {context}")


ONE_HOT = {"choices": THINGS, "labels": [0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (plain(choices=[f"({letter}){thing}" for letter, thing in zip("ABCD", THINGS, strict=True)]), {}),
        (plain(answer=["C"]), {}),
        (plain(answer="['willow']"), {}),
        (plain(answer=[False, False, True, False]), {}),
        (plain(answer=2), {"labels": "0,1,2,3"}),
        (plain(answer="3.0"), {"labels": [1, 2, 3, 4]}),
        ({"question": "Which is a tree?", "mc1_targets": ONE_HOT}, {}),
        ({"question": "Which is a tree?", "x": ONE_HOT}, {"columns": "choices=x.choices,answer=x.labels"}),
        ({"question": "Which is a tree?", "n": 7, **dict(zip("ABCD", THINGS, strict=True)), "answer": "C"}, {}),
        (plain(question=[{"role": "user", "content": "Which is a tree?"}]), {}),
    ],
)
def test_these_rows_give_the_prompt_of_a_plain_one(row, options):
    assert asked("choice", [row], **options) == asked("choice", [plain()])


def test_the_tenth_column_of_options_comes_after_the_ninth():
    row = {"question": "Which?", **{f"option_{n}": f"x{n}" for n in range(11, 0, -1)}, "answer": "J"}
    assert "A. x10\nB. x11\nC. x1\nD. x2\n" in asked("choice", [row])[0][0]


@pytest.mark.parametrize(
    "last",
    ["both a and b.", "Neither (a) nor (b)", "All the above", "None of above.", "Both A and B are correct.", "copper"],
)
def test_a_row_whose_options_cannot_be_rotated_is_skipped_and_counted(last):
    prompts, warnings = asked("choice", [plain(), plain(choices=[*THINGS[:3], last])])
    assert len(prompts) == 1 and "Skipped 1 row" in warnings


@pytest.mark.parametrize("last", ["all above sea level", "a and the", "vitamins A and C"])
def test_an_option_that_only_looks_like_such_a_one_stays(last):
    assert len(asked("choice", [plain(choices=[*THINGS[:3], last])])[0]) == 1


def test_indices_are_never_guessed_but_a_late_row_can_settle_them():
    rows = [plain(question=f"Q{n}", answer=3) for n in range(150)]
    with pytest.raises(posbias.InputError, match=r"from 0 or from 1.*labels"):
        asked("choice", rows)
    assert "A. linen" in asked("choice", [*rows, plain(answer=0)])[0][0]
    assert "A. willow" in asked("choice", [*rows, plain(answer=4)])[0][0]


def pair(label):
    return {"prompt": "Name a tree.", "response_1": "Elm.", "response_2": "Tin.", "label": label}


@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 1, "tie"], [2] * 150 + [1] * 150 + [0], [1, 2, 3]])
def test_labels_that_could_mean_several_things_are_refused_at_once(labels):
    with pytest.raises(posbias.InputError, match="does not say which output is better"):
        posbias.retrieve(pytest.fail, task="judge", data=list(map(pair, labels)), trials=8)


def test_the_user_says_what_the_labels_mean():
    result = posbias.retrieve(str, task="judge", data=[pair(0), pair(1), pair(2)], labels="1,0,2", quiet=True)
    firsts = [(row["order"][0], row["answers"]) for row in result.rows[::2]]
    assert firsts == [(1, ["A"]), (0, ["A"]), (0, [])] and "labels='1,0,2'" in result.to_dict()["fix_command"]


def turns(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


BEFORE = ("Describe it.", "It is old and slow.", "Shorter.")
CHOSEN, REJECTED = turns(*BEFORE, "Old."), turns(*BEFORE, "New.")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": turns(*BEFORE), "chosen": CHOSEN[-1:], "rejected": REJECTED[-1:]},
        {"prompt": json.dumps(turns(*BEFORE)), "chosen": json.dumps(CHOSEN[-1]), "rejected": "New."},
        {"prompt": BEFORE[0], "chosen": CHOSEN, "rejected": REJECTED},
        {"conversation_a": CHOSEN, "conversation_b": REJECTED, "winner": "model_a"},
        {
            "prompt": turns(*BEFORE),
            "chosen": {"from": "gpt", "value": "Old."},
            "rejected": {"role": "assistant", "content": [{"type": "text", "text": "New."}]},
        },
    ],
)
def test_a_judge_sees_the_earlier_turns_and_the_text_of_each_output(row):
    shown = "User: Describe it.\n\nAssistant: It is old and slow.\n\nUser: Shorter.\n\n"
    shown += "Response A:\nOld.\n\nResponse B:\nNew.\n"
    assert f"Instruction:\n{shown}" in asked("judge", [row])[0][0]
