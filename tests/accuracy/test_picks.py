"""Order bias in multiple choice and in judges, and chains of facts."""

import json
import re

import numpy as np
import pytest
import torch

import posbias
from tests.tiny_models import tiny, tokenizer


def quiz(count=12):
    return [
        {
            "question": f"Q{n}?",
            "choices": [f"{'good' if k == n % 4 else 'bad'}{n}x{k}" for k in range(4)],
            "answer": n % 4,
        }
        for n in range(count)
    ]


def number_of(prompt):
    return int(re.search(r"Q(\d+)", prompt)[1])


def right_letter(prompt):
    return re.search(r"([A-D])[.:]\sgood", prompt)[1]


def ask(model, task="choice", **options):
    return posbias.retrieve(model, task=task, **{"data": quiz(), "trials": 12, "quiet": True, **options})


def test_changes_picks_and_unreadable_replies_are_counted_apart():
    def model(prompt):
        number = number_of(prompt)
        return "Hmm." if number == 11 else "(A)" if number < 3 else f"Answer: {right_letter(prompt).lower()}"

    result = ask(model)
    summary = result.to_dict()
    assert (summary["changed"], summary["compared"]) == (pytest.approx(3 / 11), 11)
    assert summary["accuracy"] == pytest.approx([11 / 12, 8 / 12, 8 / 12, 8 / 12])
    assert summary["picks"] == pytest.approx([20 / 44, 8 / 44, 8 / 44, 8 / 44])
    assert summary["counts"]["unreadable"] == [1] * 4 and re.match(r"<posbias retrieve result: 27% ", repr(result))
    assert [right_letter(row["prompt"]) for row in result.rows] == list("ABCD") * 12


LAYOUTS = {
    "letter": lambda q, c, a: {"question": q, "choices": c, "answer": "abcd"[a]},
    "from one": lambda q, c, a: {"Question": q, "options": c, "answer": str(a + 1)},
    "text": lambda q, c, a: {"question": q, "choices": json.dumps(c), "answer": c[a]},
    "lettered": lambda q, c, a: {
        "question": q,
        "choices": [f"{x}) {o}" for x, o in zip("ABCD", c, strict=True)],
        "answer": "ABCD"[a],
    },
    "columns": lambda q, c, a: {"input": q, **dict(zip("ABCD", c, strict=True)), "target": "ABCD"[a]},
    "arc": lambda q, c, a: {"question": q, "choices": {"text": c, "label": list("1234")}, "answerKey": "1234"[a]},
    "arc files": lambda q, c, a: {
        "question": {"stem": q, "choices": [{"text": o, "label": x} for x, o in zip("ABCD", c, strict=True)]},
        "answerKey": "ABCD"[a],
    },
}


def asked(result):
    return [(row["prompt"], row["answers"]) for row in result.rows]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_prompts(layout):
    assert asked(ask(str, data=[LAYOUTS[layout](*row.values()) for row in quiz()])) == asked(ask(str))


def test_mmlu_files_without_a_header_lose_no_row(tmp_path):
    lines = [",".join([row["question"], *row["choices"], "ABCD"[row["answer"]]]) for row in quiz()]
    (tmp_path / "anatomy_test.csv").write_text("\r\n".join(lines))
    assert asked(ask(str, data=tmp_path / "anatomy_test.csv")) == asked(ask(str))


def test_rows_that_cannot_be_rotated_are_skipped_and_an_ambiguous_answer_is_refused():
    odd = [
        {"question": "?", "choices": choices, "answer": 0} for choices in (["x", "y"], [*"xyz", "None of the above"])
    ]
    result = ask(str, data=[*odd, *quiz()])
    assert asked(result) == asked(ask(str)) and "Skipped 2 rows" in result.to_dict()["warnings"][0]
    with pytest.raises(posbias.InputError, match="could be a letter or an option's text"):
        ask(str, data=[{"question": "Which vitamin?", "choices": ["C", "A", "B"], "answer": "A"}])


def test_a_local_model_is_also_scored_by_its_letters():
    model, words = tiny("llama"), tokenizer()
    result = ask(model, tokenizer=words, trials=3, max_new_tokens=2, template="{question}\n{context}\n")
    likeliest = []
    for row in result.rows:
        with torch.no_grad():
            logs = model(torch.from_numpy(row["tokens"])[None]).logits[0, -1].log_softmax(-1)
        expected = [logs[words.encode(letter, add_special_tokens=False)[0]].item() for letter in "ABCD"]
        assert row["label_log_probabilities"] == pytest.approx(expected, abs=0.02)
        likeliest.append(np.argmax(row["label_log_probabilities"]) == row["slot"])
    assert result.to_dict()["by_probability"]["accuracy"] == pytest.approx(np.reshape(likeliest, (3, 4)).mean(axis=0))


def pairs(count=12):
    return [
        {"input": f"Q{n}?", f"output_{1 + n % 2}": f"good{n}", f"output_{2 - n % 2}": f"bad{n}", "label": 1 + n % 2}
        for n in range(count)
    ]


def test_a_judge_sees_both_orders_with_or_without_labels():
    def judge(prompt):
        return "B" if number_of(prompt) < 3 else f"Response {right_letter(prompt)} is better."

    summary = ask(judge, "judge", data=pairs()).to_dict()
    assert (summary["changed"], summary["first_picks"], summary["accuracy"]) == (0.25, 9 / 24, [0.75, 1])
    bare = ask(judge, "judge", data=[{k: v for k, v in row.items() if k != "label"} for row in pairs()])
    assert (bare.to_dict()["changed"], bare.to_dict()["overall"]) == (0.25, None)
    assert "ccuracy" not in repr(bare) and "25%" in bare._repr_html_()
    with pytest.raises(posbias.InputError, match="does not say which"):
        ask(judge, "judge", data=[{**row, "label": row["label"] - 1} for row in pairs()])


def test_llmbar_reads_as_it_is(shared):
    path = shared / "data" / "llmbar-natural.json"
    rows = ask(lambda _: "A", "judge", data=path, trials=100).rows
    for source, first, second in zip(json.loads(path.read_text()), rows[::2], rows[1::2], strict=True):
        better = source[f"output_{source['label']}"].strip()
        assert f"Response A:\n{better}\n" in first["prompt"] and f"Response B:\n{better}\n" in second["prompt"]


def follow(prompt):
    """The room, and the lines of the facts that lead to it."""
    facts = [fact.lower().split(" is in ") for fact in re.findall(r"^(\w+ \d+ is in \w+ \d+)\.$", prompt, re.M)]
    inside = {inner: (line, outer) for line, (inner, outer) in enumerate(facts)}
    thing, lines = re.search(r"is (parcel \d+)\?", prompt)[1], []
    while thing in inside:
        line, thing = inside[thing]
        lines.append(line)
    assert len(inside) == len(facts) and prompt.count(" room ") > 4
    return thing, lines


@pytest.mark.parametrize("hops", [2, 4])
def test_a_chain_varies_depth_and_distance_and_has_one_answer(hops):
    options = {"task": "chain", "hops": hops, "items": 40 + hops, "distances": "0,0.5", "positions": 3, "trials": 8}
    result = posbias.retrieve(lambda p: follow(p)[0] if np.ptp(follow(p)[1]) < hops else "?", quiet=True, **options)
    for row in result.rows:
        room, lines = follow(row["prompt"])
        between = 40 * row["distance"]
        assert room == f"room {row['answers'][0]}" and len(lines) == hops
        assert (min(lines), np.ptp(lines)) == ((40 - between) * row["slot"] / 2, between + hops - 1)
    assert [entry["overall"] for entry in result.to_dict()["by_distance"]] == [1, 0]
    assert "distance between the facts matters" in repr(result)


def test_a_limit_need_only_leave_room_for_a_letter():
    rows = [{"question": f"Q{n}?", "choices": [f"a long way to say {n} or {m}" for m in range(4)]} for n in range(8)]
    options = {"tokenizer": tokenizer(), "trials": 2, "influence_trials": 0, "quiet": True}
    model = tiny("llama", max_position_embeddings=512)
    result = posbias.retrieve(model, task="choice", data=rows, max_new_tokens=2, **options)
    assert not [warning for warning in result.to_dict()["warnings"] if "longest answer" in warning]
