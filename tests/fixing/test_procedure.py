"""One fix for weights and prompts together, and fixes that grow."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import posbias
from posbias.accuracy.readers.local import Local
from posbias.accuracy.scores import Cell, Scores
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.trials import Source
from posbias.corrections import load
from posbias.fixing.fit.fitting import Fit
from posbias.fixing.splits import TEST, TO_FIT, TO_FIT_ONE, TO_MEASURE, TRAIN, VALIDATION, deal
from tests import oracle
from tests.accuracy.test_picks import number_of
from tests.fixing import test_prompts
from tests.fixing.small import build, fix, force, small  # noqa: F401
from tests.fixing.test_prompts import ranked, reads_the_end
from tests.mock_server import completion, error, serving
from tests.tiny_models import tokenizer

pytestmark = pytest.mark.usefixtures("small")


def findings(result):
    summary = result.to_dict()
    for candidate in summary["candidates"].values():
        candidate.pop("seconds", None)
    return {key: value for key, value in summary.items() if key not in ("settings", "requests", "usage", "warnings")}


def splits_of(result):
    return {(row["question"], row["part"]) for row in result.rows if row["part"] in ("practice", "validation", "test")}


@pytest.fixture
def asked(monkeypatch):
    """Counts the replies that a local model gives, by their label, trial and prompt."""
    counts, replies = Counter(), Local.replies

    def counted(reader, prompts, left, decoding):
        state = reader.model.name_or_path, bool(vars(reader.model).get("_posbias_corrected"))
        counts.update((*state, prompts[i]["part"], prompts[i]["document"], prompts[i]["prompt"]) for i in left)
        return replies(reader, prompts, left, decoding)

    monkeypatch.setattr(Local, "replies", counted)
    return counts


def test_a_real_fit_is_chosen_exported_and_proved(tmp_path):
    """The model cannot answer at all, and has only to learn that the answer is always the same."""
    rows = [{"question": f"Who is {n}?", "answer": "z", "context": f"{n}: z", "distractors": ["no"]} for n in range(32)]
    options = {"task": "qa", "data": rows, "template": "{context}{question}", "items": 2, "max_new_tokens": 2}
    result = fix(tmp_path, method="lora,question_first", steps=30, max_harm=10, scorer="study", **options)
    summary = result.to_dict()
    assert (summary["chosen"], summary["exported"], summary["by_prompt"]) == ("lora", True, False)
    assert summary["before"]["overall"] < 0.2 and summary["after"]["overall"] > 0.8
    assert "ranked higher" in summary["candidates"]["question_first"]["ruled_out"]
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    test = [row for row in result.rows if row["part"] == "test"]
    right = ["z" in tokenizer().decode(oracle.reply(exported, row["tokens"], 2)).lower() for row in test]
    assert np.mean(right) == summary["after"]["overall"] == np.mean([row["after/score"] for row in test])
    table = result.to_pandas().query("part == 'test'").groupby("candidate")["score"].mean()
    assert table.to_dict() == {"lora": summary["after"]["overall"], "none": summary["before"]["overall"]}


def test_weights_and_prompts_are_judged_on_the_same_cases(tmp_path, monkeypatch):
    force(monkeypatch, "question_first")
    model = build()
    result = fix(tmp_path, model, method="lora,question_first", task="kv", steps=4, max_harm=10)
    summary = result.to_dict()
    assert list(summary["candidates"]) == ["none", "lora", "question_first"] and len(summary["positions"]) == 2
    assert (summary["by_prompt"], summary["exported"], summary["harm"]) == (True, False, None)
    assert summary["cost"]["ratio"] > 1 and not (tmp_path / "model").exists()

    def judged(name):
        rows = [row for row in result.rows if row["part"] == "validation" and f"{name}/score" in row]
        return {(row["document"], row["slot"]): row for row in rows}

    none, lora, first = map(judged, summary["candidates"])
    assert len(none) == 16 and none.keys() == lora.keys() == first.keys()
    with torch.no_grad():
        for key, row in list(none.items())[::5]:
            lead = load(tmp_path / "corrections" / "question_first").lead(row["question"])
            assert first[key]["prompt"] == row["prompt"].replace("{", lead + "{", 1) and lora[key] is row
            for own in (row, first[key]):
                assert own["reply_tokens"].tolist() == oracle.reply(model, own["tokens"], 3)
            with load(tmp_path / "corrections" / "lora")(model):
                assert row["lora/reply_tokens"].tolist() == oracle.reply(model, row["tokens"], 3)
        reading = [row for row in result.rows if row["part"] == "validation reading"]
        with load(tmp_path / "corrections" / "lora")(model):
            expected = [oracle.reply(model, row["tokens"], 3) for row in reading]
    assert [row["lora/reply_tokens"].tolist() for row in reading] == expected
    assert expected != [row["reply_tokens"].tolist() for row in reading]


def test_weights_are_judged_in_the_ranking_beside_a_change_that_needs_one(tmp_path, monkeypatch):
    force(monkeypatch, "lora")
    result = fix(tmp_path, method="lora,fewer", task="qa", data=ranked(32, 4), items=None, steps=1, max_harm=10)
    summary = result.to_dict()
    assert summary["exported"] and summary["harm"]["kl"] > 0 and sum(one["trials"] for one in summary["ranks"]) == 8
    for row in result.rows:
        if "lora/score" in row and row["part"] == "validation":
            assert row["rank"] == row["document"] % 3 + 1 and row["ranks"] == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"task": "kv"}], ids=["built in", "own task"])
def test_more_trials_extend_a_fix_of_the_weights_as_if_it_had_begun_with_them(options, tmp_path, monkeypatch, asked):
    force(monkeypatch, "lora")
    options = {"method": "lora,question_first", "steps": 1, "max_harm": 10, "items": 3, **options}
    first = fix(tmp_path / "a", **options)
    with monkeypatch.context() as patch:
        patch.setattr(Fit, "fit", pytest.fail)
        extended = fix(tmp_path / "a", trials=10, **options)
    assert max(Counter(key[2:] for key in asked).values()) == 2 and max(asked.values()) == 1
    assert extended.to_dict()["trials"] == 10 and splits_of(first) < splits_of(extended)
    assert (tmp_path / "a" / "model" / "config.json").exists()
    assert findings(extended) == findings(fix(tmp_path / "b", trials=10, **options))


def test_a_choice_that_changes_and_changes_back_asks_nothing_twice(tmp_path, monkeypatch, asked):
    results, counts = [], []
    for name in ("lora", "gains", "none", "lora"):
        force(monkeypatch, name)
        results.append(fix(tmp_path, method="lora,gains", steps=2, max_harm=10, items=3))
        assert (tmp_path / "model").exists() == (name != "none")
        assert any("after/reply" in row for row in results[-1].rows) == (name != "none")
        counts.append(asked.total())
    assert counts[0] < counts[1] == counts[3] and findings(results[0]) == findings(results[3])
    assert results[0].to_dict()["harm"]["loss"] != results[1].to_dict()["harm"]["loss"]


def test_more_trials_extend_a_fix_of_the_prompt_and_only_the_recheck_repeats_a_prompt(tmp_path):
    calls = []

    def model(question, documents):
        calls.append((question, *documents))
        return reads_the_end(question, documents)

    first = test_prompts.fix(model, tmp_path / "a", trials=12)
    paid, calls[:] = set(calls), []
    plan = test_prompts.fix(model, tmp_path / "a", trials=40, dry_run=True).to_dict()["plan"]
    extended = test_prompts.fix(model, tmp_path / "a", trials=40)
    assert set(calls[:8]) <= paid and paid.isdisjoint(calls[8:]) and len(calls) - 8 <= plan["requests"]
    assert splits_of(first) < splits_of(extended) and len(dict(splits_of(extended))) == len(splits_of(extended))
    assert findings(extended) == findings(test_prompts.fix(model, tmp_path / "b", trials=40))
    with pytest.raises(posbias.InputError, match="trials was 40 and is now 12"):
        test_prompts.fix(model, tmp_path / "a", trials=12)


def test_requests_that_fail_in_an_extension_are_sent_again(tmp_path):
    with serving() as server:
        options = {"base_url": server.url, "method": "fewer", "retries": 0}
        server.respond = lambda prompt: completion("no")
        test_prompts.fix("m", tmp_path, trials=8, **options)
        known = {body["messages"][0]["content"] for body in server.bodies}
        server.respond = lambda prompt: completion("no") if prompt in known else error(500)
        with pytest.raises(posbias.PosbiasError, match="Too many replies are missing"):
            test_prompts.fix("m", tmp_path, trials=12, **options)
        server.respond = lambda prompt: completion("no")
        summary = test_prompts.fix("m", tmp_path, trials=12, **options).to_dict()
    assert summary["trials"] == summary["candidates"]["fewer"]["trials"] == 12


def test_a_later_question_that_differs_is_refused(tmp_path):
    test_prompts.fix(reads_the_end, tmp_path, trials=10)
    other = [{**row, "question": "Why?"} if number == 4 else row for number, row in enumerate(ranked())]
    with pytest.raises(posbias.InputError, match="question 5 differs"):
        test_prompts.fix(reads_the_end, tmp_path, trials=10, data=other)


def test_a_change_of_the_prompt_that_fails_its_proof_is_not_delivered(tmp_path):
    """The proof has the questions 0, 3, 5 and 7 of every nine."""

    def model(question, documents):
        is_proof = int(question[1:-1]) % 9 in (0, 3, 5, 7)
        return " ".join(documents) if (len(documents) == 8) == is_proof else "no"

    summary = test_prompts.fix(model, tmp_path, method="fewest").to_dict()
    assert summary["candidates"]["fewest"]["change"]["overall"] == 1
    assert summary["chosen"] == "none" and "on the test rows" in summary["candidates"]["fewest"]["ruled_out"]
    assert summary["before"]["overall"] == summary["after"]["overall"] == 1


def test_a_change_that_shows_no_gain_on_the_validation_is_taken_on_its_proof(tmp_path):
    def model(question, documents):
        is_proof = int(question[1:-1]) % 9 in (0, 3, 5, 7)
        return " ".join(documents) if (len(documents) == 8) != is_proof else "no"

    summary = test_prompts.fix(model, tmp_path, method="fewest").to_dict()
    assert summary["candidates"]["fewest"]["change"]["overall"] == -1
    assert (summary["chosen"], summary["before"]["overall"], summary["after"]["overall"]) == ("fewest", 0, 1)


@given(st.permutations(range(24)))
def test_scores_give_the_same_table_in_any_order(order):
    values, scores = np.arange(24.0).reshape(4, 2, 3), Scores()
    for place in order:
        trial, length, slot = np.unravel_index(place, values.shape)
        scores.add("test", "lora", 7 * trial, Cell(100 * length, 0, slot), {"score": values[trial, length, slot]})
        scores.add("validation", "lora", trial, Cell(0, 0, slot), {"score": -1})
    assert scores.table("test", "lora").tolist() == values.mean(axis=1).tolist()


@pytest.mark.parametrize("dealing", [TO_FIT, TO_FIT_ONE, TO_MEASURE], ids=["fit", "fit one", "measure"])
@given(st.lists(st.integers(1, 20), min_size=3, max_size=3))
def test_a_question_has_the_same_split_however_many_each_split_wants(dealing, counts):
    def dealt(counts):
        wanted = dict(zip((TEST, VALIDATION, TRAIN), counts, strict=True))
        splits = deal(TASKS["kv"], Source(None, 0), dealing, wanted, wanted)
        return {question.trial.question: split for split, questions in splits.items() for question in questions}

    some = dealt(counts)
    assert len(some) == sum(counts) - counts[1] * (VALIDATION not in dealing.turns)
    assert some.items() <= dealt([20, 20, 20]).items()


def test_the_rows_hold_only_what_the_latest_run_judged(tmp_path, monkeypatch):
    for name in ("fewest", "both_ends"):
        force(monkeypatch, name)
        rows = test_prompts.fix(lambda question, documents: "no", tmp_path, trials=8).rows
    test = [row for row in rows if row["part"] == "test"]
    assert Counter(key for row in test for key in row if key.endswith("/score")) == {
        "none/score": 8,
        "both_ends/score": 8,
    }
    assert len(test) == 24 and Counter(name for row in test for name in row.get("candidates", ())).total() == 16


def test_a_question_with_a_failed_request_is_left_out_on_both_sides(tmp_path):
    """Question 1 is the first of the validation."""

    def respond(prompt):
        number = number_of(prompt)
        return error(500) if number == 1 and prompt.count("Question: Q") == 2 else completion(f"x{number}")

    with serving() as server:
        server.respond = respond
        options = {"base_url": server.url, "method": "question_first", "retries": 0, "trials": 10}
        figures = test_prompts.fix("m", tmp_path, **options).to_dict()["candidates"]["question_first"]
    assert (figures["trials"], figures["overall"], figures["change"]["overall"]) == (9, 1, 0)


def test_a_scorer_gets_the_row_of_the_data_in_every_split(tmp_path):
    seen = set()

    def scorer(reply, answers, row):
        seen.add(row["question"])
        return row["answer"] == answers[0]

    result = test_prompts.fix(reads_the_end, tmp_path, trials=10, scorer=scorer)
    assert result.to_dict()["before"]["overall"] == 1 and seen == {row["question"] for row in result.rows}


def test_a_changed_prompt_says_where_its_relevant_document_went(tmp_path):
    rows = test_prompts.fix(str, tmp_path, method="both_ends", trials=8).rows
    changed = [row for row in rows if row["candidates"] == ["both_ends"]]
    assert {(row["rank"], row["place"], row["slot"]) for row in changed} == {(1, 0, 0), (2, 7, 7), (3, 1, 1)}
    assert all(row["prompt"][slice(*row["span"])] == f"It is {row['answers'][0]}." for row in changed)


def test_a_question_that_would_move_to_another_split_is_refused(tmp_path):
    """With one title, the passages are dealt out. Further rows bring enough titles for those to be."""

    def data(count):
        titles = ("T" if n < 24 else f"T{n}" for n in range(count))
        rows = zip(ranked(count), titles, strict=True)
        return [{**row, "documents": [{"title": title, "text": t} for t in row["documents"]]} for row, title in rows]

    test_prompts.fix(str, tmp_path, method="fewer", trials=8, data=data(24))
    with pytest.raises(posbias.InputError, match="holds another run"):
        test_prompts.fix(str, tmp_path, method="fewer", trials=8, data=data(200))
