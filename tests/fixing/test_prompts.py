"""`posbias fix` by changes to the prompt, and the corrections that it saves."""

import json
import re
from itertools import permutations
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
import torch
from langchain_core.documents import Document
from scipy.special import log_softmax

import posbias
from posbias.corrections import PromptCorrection, load
from posbias.corrections.prompts import calibrated
from posbias.corrections.prompts.voting import letter_prior, vote
from posbias.langchain import PositionReorder
from tests.accuracy.test_picks import number_of, pairs, quiz, right_letter
from tests.conftest import without_torch
from tests.mock_server import completion, error, serving
from tests.tiny_models import tiny, tokenizer


def ranked(count=120, size=8):
    """The relevant document of row `n` has rank `n % 3`."""
    return [
        {
            "question": f"Q{n}?",
            "answer": f"x{n}",
            "documents": [f"It is x{n}." if k == n % 3 else f"No {k}." for k in range(size)],
        }
        for n in range(count)
    ]


def fix(model, out, **options):
    return posbias.fix(model, out=out, **{"task": "qa", "data": ranked(), "trials": 40, "quiet": True, **options})


def reads_the_end(question, documents):
    return " ".join(documents[-3:])


def test_the_best_change_is_chosen_proved_on_other_rows_and_applied_without_torch(tmp_path):
    result = fix(reads_the_end, tmp_path)
    summary = result.to_dict()
    parts = [{row["question"] for row in result.rows if row["part"] == p} for p in ("practice", "validation", "test")]
    assert list(map(len, parts)) == [10, 40, 40] and len(set.union(*parts)) == 90
    rows = [row for row in ranked() if row["question"] in parts[1]]
    for name in ("both_ends", "reorder", "fewer", "fewest"):
        arrange = load(tmp_path / "corrections" / name).arrange
        right = [f"{row['answer']}." in reads_the_end("", arrange(row["documents"])) for row in rows]
        assert summary["candidates"][name]["overall"] == pytest.approx(np.mean(right))
    assert (summary["chosen"], summary["before"]["overall"], summary["after"]["overall"]) == ("fewest", 0, 1)
    assert summary["cost"]["ratio"] < 0.8 and not summary["simulated"] and not summary["warnings"]
    assert "builds its own prompt" in summary["candidates"]["question_first"]["ruled_out"]
    folder = str(tmp_path / "corrections" / "both_ends")
    code = f"import posbias; print(posbias.corrections.load({folder!r}).arrange(range(5)))"
    assert without_torch(code).strip() == "[0, 2, 4, 3, 1]"
    documents = [Document(str(rank)) for rank in range(8)]
    assert PositionReorder(tmp_path / "corrections" / "fewest").transform_documents(documents) == documents[:3]


def test_a_fix_of_the_prompt_runs_and_redraws_without_torch(tmp_path):
    code = f"""import posbias
posbias.fix(str, task="kv", items=4, trials=10, out={str(tmp_path)!r}, quiet=True)
print(posbias.report({str(tmp_path)!r}).to_pandas().query("part == 'test'")["candidate"].unique().tolist())"""
    assert without_torch(code).strip() == "['none', 'fewer']"


def test_changes_that_do_nothing_are_seldom_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr("posbias.runs.run.Run.finish", lambda run, summary: summary)
    monkeypatch.setattr("posbias.runs.run.write_rows", lambda *_: None)

    def findings(seed):
        def lucky(prompt):
            return f"x{number_of(prompt)}" if crc32(f"{seed}{prompt}".encode()) % 1000 < 500 else "no"

        return fix(lucky, tmp_path / str(seed), method="both_ends,fewer,fewest,question_first")

    runs = [findings(seed) for seed in range(40)]
    assert np.mean([run["chosen"] == "none" for run in runs]) >= 0.95
    assert np.mean([run["before"]["overall"] for run in runs]) == pytest.approx(0.5, abs=0.05)


def test_a_server_is_told_no_more_than_was_announced_and_nothing_twice(tmp_path):
    bare = [{"question": f"Q{n}?", "answer": f"x{n}", "context": f"It is x{n}."} for n in range(120)]
    with serving() as server:
        options = {"base_url": server.url, "data": bare, "items": 8, "retries": 0, "concurrency": 1}
        plan = fix("m", tmp_path, dry_run=True, **options).to_dict()["plan"]
        assert not server.bodies and not list(tmp_path.iterdir())
        server.respond = lambda prompt: completion(
            f"x{number_of(prompt)}" if prompt.count("Question: Q") == 2 else "no"
        )
        server.script = dict.fromkeys(range(20, 40), error(500))
        with pytest.raises(posbias.PosbiasError):
            fix("m", tmp_path, **options)
        result = fix("m", tmp_path, **options)
        sent = len(server.bodies)
        assert fix("m", tmp_path, **options).to_dict()["after"] == result.to_dict()["after"]
    summary = result.to_dict()
    rechecked = 8
    assert (
        len(server.bodies) - rechecked == sent == summary["requests"] + 20 + rechecked
        and summary["requests"] <= plan["requests"]
    )
    assert (summary["chosen"], summary["after"]["overall"]) == ("question_first", 1) and summary["simulated"]
    ranks = [row["rank"] for row in result.rows if "none/score" in row]
    assert 0.25 < ranks.count(1) / len(ranks) < 0.55
    transformer = PositionReorder(tmp_path / "corrections" / "question_first")
    assert transformer.transform_documents([Document("a")], question="Why?")[0].page_content == "Question: Why?"


def test_voting_wins_back_an_option_that_loses_at_one_letter(tmp_path):
    def model(prompt):
        return "A" if right_letter(prompt) == "D" else right_letter(prompt)

    summary = fix(model, tmp_path, task="choice", data=quiz(100)).to_dict()
    assert (summary["chosen"], summary["cost"]["requests"]) == ("vote", 4)
    assert [(summary[side]["overall"], summary[side]["changed"]) for side in ("before", "after")] == [(0.75, 1), (1, 0)]
    assert "log-probabilities" in summary["candidates"]["prior"]["ruled_out"]


def test_the_prior_is_subtracted_where_a_server_gives_log_probabilities(tmp_path):
    def respond(prompt):
        logs = log_softmax(np.add([3, 0], [(1 + number_of(prompt) % 2) * (c == right_letter(prompt)) for c in "AB"]))
        status, body = completion("A")
        top = [{"token": letter, "logprob": log} for letter, log in zip("AB", logs, strict=True)]
        body["choices"][0]["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
        return status, body

    with serving() as server:
        server.respond = respond
        summary = fix("m", tmp_path, base_url=server.url, task="judge", data=pairs(100)).to_dict()
    assert {name: found["overall"] for name, found in summary["candidates"].items()} == {
        "swap": 0,
        "none": 0.5,
        "vote": 1,
        "likeliest": 0.5,
        "prior": 1,
    }
    assert summary["chosen"] == "prior" and summary["cost"]["ratio"] == 1
    assert load(tmp_path / "corrections" / "prior").choose(["x", "y"], lambda _: [-0.2, -1.7]) == 1


def test_the_prior_is_the_letters_own_appeal():
    appeal, merits = log_softmax([1.0, 0, -2]), np.random.default_rng(0).normal(size=(20, 3))
    logs = np.array([[log_softmax(appeal + np.roll(merit, -turn)) for turn in range(3)] for merit in merits])
    assert letter_prior(logs) == pytest.approx(appeal)


@pytest.mark.parametrize("reply", ["A", "(c)", 1, [-1.0, -0.5, -3.0]])
def test_no_order_sways_a_vote_of_a_model_that_ignores_the_options(reply):
    voting = PromptCorrection("vote", {"labels": list("ABC"), "by_text": True}, "m")
    assert len({order[voting.choose(order, lambda _: reply)] for order in permutations(["x", "y", "z"])}) == 1
    assert voting.choose(["x", "y", "z"], lambda _: "I cannot say.") is None


@pytest.mark.parametrize("order", list(permutations("xyz")), ids="".join)
def test_a_tied_vote_goes_to_the_option_with_the_highest_probability(order):
    """The first letter always wins, so each option gets one vote."""
    merit = {"x": 0.0, "y": 0.5, "z": 0.2}
    shown = [order[turn:] + order[:turn] for turn in range(3)]
    ballots = [log_softmax(np.add([merit[option] for option in options], [1, 0, 0])) for options in shown]
    assert order[vote(order, ballots)] == "y"


def test_calibrated_attention_is_the_questions_less_an_empty_ones(tmp_path):
    model, words, documents = (
        tiny("llama", max_position_embeddings=4096),
        tokenizer(),
        ["one two", "three", "four five"],
    )
    with calibrated.calibrated_attention(model, words) as scores:
        found = scores("Who?", documents)
    model.set_attn_implementation("eager")
    text = calibrated.OPENING + "".join(f"\n\n{document}" for document in documents) + calibrated.LEAD

    @torch.no_grad()
    def paid(question):
        maps = model(torch.tensor([words.encode(f"{text} {question}")]), output_attentions=True).attentions
        return torch.cat(maps)[:, :, -len(question) - 1 :].mean(dim=2).sum(dim=(0, 1))[: len(words.encode(text))]

    excess, shift = paid("Who?") - paid("N/A"), len(words.encode(""))
    spans = [re.search(f"\n\n{document}", text).span() for document in documents]
    assert found == pytest.approx([excess[a + shift : b + shift].sum().item() for a, b in spans], abs=1e-4)
    options = {"tokenizer": words, "method": "attention", "trials": 8, "max_new_tokens": 1, "data": ranked(20, 3)}
    row = next(row for row in fix(model, tmp_path, **options).rows if "attention" in row.get("candidates", ()))
    own = ranked(20, 3)[number_of(row["question"])]["documents"]
    arranged = load(tmp_path / "corrections" / "attention").arrange(
        own, question=row["question"], model=model, tokenizer=words
    )
    assert arranged == [own[rank] for rank in row["ranks"]]


def test_saved_corrections_of_the_prompt_still_apply():
    folder = Path(__file__).parents[1] / "corrections" / "format1"
    arranged = {name: load(folder / name).arrange(range(6)) for name in ("both_ends", "reorder", "fewest")}
    assert arranged == {"both_ends": [0, 2, 4, 5, 3, 1], "reorder": [5, 4, 3, 2, 1, 0], "fewest": [0, 1, 2]}
    assert load(folder / "question_first").lead("Why {x}?") == "Question: Why {x}?\n\n"
    assert load(folder / "prior").choose(["x", "y"], lambda _: [-0.2, -1.7]) == 1


def test_a_correction_of_the_wrong_kind_or_a_damaged_one_is_refused(tmp_path):
    saved = PromptCorrection("fewer", {"keep": 2}, "m").save(tmp_path)
    with pytest.raises(posbias.InputError, match="Apply it with arrange"):
        load(saved).choose(["x", "y"], str)
    with pytest.raises(posbias.InputError, match="changes the prompt"):
        posbias.retrieve(tiny("llama"), tokenizer=tokenizer(), correction=saved)
    with pytest.raises(posbias.InputError, match="needs the model's weights"):
        fix(str, tmp_path / "out", method="lora")
    config = json.loads((tmp_path / "correction.json").read_text())
    (tmp_path / "correction.json").write_text(json.dumps({**config, "options": {}}))
    with pytest.raises(posbias.InputError, match="damaged"):
        load(saved)


@pytest.mark.parametrize("method", ["prompt", "question_first"])
@pytest.mark.parametrize("status", [400, 500])
def test_a_candidate_that_the_server_rejects_is_ruled_out_with_the_reason(method, status, tmp_path):
    with serving() as server:
        server.respond = lambda p: error(status, "too long") if p.count("Question: Q") == 2 else completion("no")
        for _ in range(2):
            options = {"base_url": server.url, "method": method, "retries": 0, "trials": 24}
            summary = fix("m", tmp_path, **options).to_dict()
            assert summary["chosen"] == "none" and "too long" in summary["candidates"]["question_first"]["ruled_out"]


def test_a_scorer_that_is_mended_under_its_name_chooses_anew_from_the_saved_replies(tmp_path):
    calls, mended = [], {}

    def model(question, documents):
        calls.append((question, *documents))
        return reads_the_end(question, documents)

    def scorer(reply, answers):
        return (f"{answers[0]}." in reply) == bool(mended)

    options = {"scorer": scorer, "method": "fewest,both_ends"}
    options["data"] = [{**row, "documents": row["documents"][::-1]} for row in ranked()[::3]]
    broken = fix(model, tmp_path, **options).to_dict()
    assert (broken["chosen"], broken["change"]["overall"]) == ("fewest", 1)
    paid, mended["now"] = len(calls), True
    summary = fix(model, tmp_path, **options).to_dict()
    assert (summary["chosen"], summary["after"]["overall"]) == ("none", 1) and len(calls) == paid + 8
    fresh = fix(model, tmp_path / "fresh", **options).to_dict()
    assert summary == {**fresh, "settings": summary["settings"], "requests": paid, "usage": summary["usage"]}


def test_a_fix_is_not_resumed_on_other_data_or_another_model(tmp_path):
    state = {"reads": -3}

    def model(question, documents):
        return " ".join(documents[state["reads"] :])

    fix(model, tmp_path, trials=10)
    with pytest.raises(posbias.InputError, match="holds another run"):
        fix(model, tmp_path, trials=10, data=ranked(size=7))
    state["reads"] = 0
    with pytest.raises(posbias.InputError, match="no longer answers as it did"):
        fix(model, tmp_path, trials=10)
    assert not (tmp_path / "progress.npz").exists()


@pytest.mark.parametrize("task", ["kv", "needle", "chain"])
def test_each_built_in_task_has_a_fix_of_its_prompt(task, tmp_path):
    def model(prompt):
        """It repeats the end of its prompt."""
        return prompt[-220:]

    summary = posbias.fix(model, task=task, trials=40, scorer="study", out=tmp_path, quiet=True).to_dict()
    tried = [name for name, figures in summary["candidates"].items() if "overall" in figures]
    assert tried == ["none", "question_first", "repeat"] if task == "needle" else "reorder" in tried
    assert summary["chosen"] in (["none"] if task == "needle" else ["reorder", "fewest"])


def test_a_higher_limit_asks_again_where_a_reply_ran_into_the_old_one(tmp_path):
    with serving() as server:
        options = {"base_url": server.url, "method": "fewer", "trials": 8}
        server.respond = lambda prompt: completion("It is", "length")
        fix("m", tmp_path, max_new_tokens=2, **options)
        server.respond = lambda p: (
            completion(f"x{number_of(p)}") if server.body["max_tokens"] > 2 else completion("It is", "length")
        )
        summary = fix("m", tmp_path, max_new_tokens=9, **options).to_dict()
    assert summary["candidates"]["none"]["overall"] == summary["before"]["overall"] == 1


def by_itself(model, out, rows=1000, **options):
    return fix(model, out, **{"trials": None, "data": ranked(rows), **options})


def test_fewer_documents_are_taken_when_they_are_shown_to_be_as_good(tmp_path):
    result = by_itself(lambda question, documents: " ".join(documents), tmp_path)
    summary = result.to_dict()
    assert (summary["chosen"], summary["as_good"], summary["stopped"], summary["trials"]) == (
        "fewest",
        True,
        "clear",
        192,
    )
    assert summary["change"]["overall_interval"][0] > -0.02 and "is as good and cheaper" in result._repr_html_()
    assert fix(lambda question, documents: " ".join(documents), tmp_path / "few").to_dict()["chosen"] == "none"


def test_a_cheaper_equal_gets_its_proof_when_the_best_ranked_fails(tmp_path):
    """`both_ends` happens to win the validation, which has the questions 1, 4, 6 and 8 of every nine."""

    def model(question, documents):
        number = int(question[1:-1])
        is_reordered = documents[-1] in ("No 1.", f"It is x{number}.") and len(documents) == 8
        return f"x{number}" if number % 9 != 1 or is_reordered else "no"

    summary = by_itself(model, tmp_path, method="both_ends,fewer").to_dict()
    first = summary["candidates"]["both_ends"]
    assert first["change"]["overall"] > 0 == first["proof"]["change"]["overall"] and "not shown" in first["ruled_out"]
    assert (summary["chosen"], summary["as_good"]) == ("fewer", True)


def test_no_change_says_how_large_a_gain_the_proof_rules_out(tmp_path):
    result = by_itself(lambda question, documents: "no", tmp_path, method="both_ends")
    assert (result.to_dict()["chosen"], result.to_dict()["stopped"], result.to_dict()["trials"]) == (
        "none",
        "clear",
        96,
    )
    assert re.search(r"rules out a gain of more than (2\.\d|3) points", result._repr_html_())


def test_a_clear_gain_is_proved_at_the_first_look(tmp_path):
    summary = by_itself(reads_the_end, tmp_path, method="both_ends,fewer,fewest").to_dict()
    assert (summary["chosen"], summary["trials"], summary["as_good"]) == ("fewest", 24, False)
    assert summary["candidates"]["fewest"]["trials"] == 24 and summary["requests"] <= 24 * 6


def test_repeat_sends_the_documents_and_the_question_twice_as_its_correction_does(tmp_path):
    def model(prompt):
        return f"x{number_of(prompt)}" if prompt.count("Document 1.") == 2 else "no"

    result = fix(model, tmp_path)
    summary, correction = result.to_dict(), load(tmp_path / "corrections" / "repeat")
    assert summary["chosen"] == "repeat" and 1.5 < summary["cost"]["ratio"] < 2
    plain, twice = (next(row for row in result.rows if f"{name}/score" in row) for name in ("none", "repeat"))
    head, context, tail = plain["prompt"].split("\n\n")
    assert twice["prompt"] == "\n\n".join([head, context, f"Question: {plain['question']}", context, tail])
    assert twice["prompt"] == plain["prompt"].replace(context, correction.lead(plain["question"], context) + context)
    with pytest.raises(posbias.InputError, match="repeats the documents"):
        correction.lead("Why?")
    documents = PositionReorder(tmp_path / "corrections" / "repeat").transform_documents(
        [Document("a")], question="Why?"
    )
    assert [document.page_content for document in documents] == ["a\n\nQuestion: Why?", "a"]


def test_a_change_whose_prompts_do_not_fit_the_model_is_left_out(tmp_path):
    options = {"method": "repeat,fewer", "trials": 8, "max_new_tokens": 1, "template": "{context}{question}"}
    summary = fix(tiny("llama"), tmp_path, tokenizer=tokenizer(), data=ranked(20, 4), **options).to_dict()
    assert "do not fit" in summary["candidates"]["repeat"]["ruled_out"] and "overall" in summary["candidates"]["fewer"]


@pytest.mark.parametrize(("titles", "source"), [(40, "title"), (1, "text")])
def test_questions_about_one_source_stay_in_one_split(titles, source, tmp_path):
    def passage(n):
        return {"title": f"T{n // 3 % titles}", "text": " ".join(f"x{k}" for k in range(n // 3 * 3, n // 3 * 3 + 3))}

    data = [{"question": f"Q{n}?", "answer": f"x{n}", "documents": [passage(n)]} for n in range(360)]
    rows = fix(str, tmp_path, data=data, items=5, trials=100, method="both_ends,reorder").rows
    homes = {(passage(number_of(row["prompt"]))[source], row["part"]) for row in rows}
    assert len(homes) == len(dict(homes)) and len({part for _, part in homes}) == 3


def test_a_server_that_breaks_while_a_candidate_is_asked_does_not_rule_it_out(tmp_path):
    with serving() as server:
        options = {"base_url": server.url, "method": "question_first", "retries": 0, "trials": 24}
        server.respond = lambda prompt: error(500) if len(server.bodies) >= 24 else completion("no")
        with pytest.raises(posbias.PosbiasError, match="in a row failed"):
            fix("m", tmp_path, **options)
        server.respond = lambda prompt: completion("no")
        assert fix("m", tmp_path, **options).to_dict()["candidates"]["question_first"]["trials"] == 24
