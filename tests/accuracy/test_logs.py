"""Logs without answers, the exports of other libraries, graders, and pipelines as they are really written."""

import asyncio
import csv
import json
import re
import sys
import threading
from types import SimpleNamespace
from zlib import crc32

import pytest

import posbias
from posbias.scoring.agreement import agrees
from tests.mock_server import completion, error, right_answer, serving

NAMES = [
    a + b for a in ("Bal", "Dor", "Kes", "Mun", "Tav", "Wil", "Zor", "Fen") for b in ("ina", "ek", "um", "oth", "ar")
]


def fact(number):
    return f"Mill{number} was built by {NAMES[number % 40]}{'x' * (number // 40)}."


def log(count=40):
    """The relevant document has a different rank in each row."""
    rows = []
    for number in range(count):
        documents = [f"Barn{number}x{other} has a red roof." for other in range(4)]
        documents.insert(number % 5, fact(number))
        rows.append({"question": f"Who built Mill{number}?", "contexts": documents})
    return rows


def reads(places):
    def pipeline(question, documents):
        documents = [one["node"]["text"] if isinstance(one, dict) else one for one in documents]
        seen = [text for place, text in enumerate(documents) if place in places or len(documents) < 4]
        found = [text.rpartition(" ")[2] for text in seen if text.startswith(question.split()[-1].strip("?") + " ")]
        return f"It was {found[0]}" if found else "I do not know."

    return pipeline


def ask(model, **options):
    return posbias.retrieve(model, task="qa", **{"data": log(), "trials": 10, "quiet": True, **options})


@pytest.mark.parametrize(
    ("reply", "reference", "is_same"),
    [
        ("Sure! The mill was built by the Weavers' Guild.", "the weavers' guild", True),
        ("The mill was built by the monks.", "The mill was built by the guild.", False),
        ("It was built in May 1820.", "In May 1821.", False),
        ("It took five years.", "5 years", True),
        ("No, it was rebuilt.", "Yes, it was rebuilt.", False),
        ("The documents do not say.", "The documents do not say.", False),
        ("Document 3 says the guild.", "Document 1: the guild", True),
        ("It was not built by the guild.", "It was built by the guild.", False),
        ("For 20% [4] of it, the guild. Source: 4", "For 20% [1] of it, the guild. Source: 1", True),
        ('{"answer": "the guild", "citations": [4]}', '{"answer": "the guild", "citations": [1]}', True),
        ("The guild (4), see chunk 4【4†a】[^4]", "The guild (1), see chunk 1【1†a】[^1]", True),
        ("是织工行会。", "织工行会", True),
        ("By:\n1. Ada\n2. Bram\n3", "By:\n1. Cleo\n2. Dirk\n3", False),
        ("1. Ada\n2. Bram", "Ada and Bram, in 1850.", True),
        ("They were Ada.", "They were Bram and Cleo.", False),
        ("14. Juli", "15. Juli", False),
    ],
)
def test_two_replies_agree_by_what_they_add_to_the_question(reply, reference, is_same):
    assert agrees(reply, reference, "Who built the mill?") == agrees(reference, reply, "Who built the mill?") == is_same


def test_agreement_on_a_log_is_the_accuracy_on_its_hidden_answers(tmp_path):
    model, truth = reads({0, 4}), [{**row, "answer": name} for row, name in zip(log(), NAMES, strict=True)]
    result, known = ask(model, out=tmp_path), ask(model, data=truth).to_dict()
    summary = result.to_dict()
    assert summary["accuracy"] == known["accuracy"] == [1, 0, 0, 0, 1] and summary["verdict"] == known["verdict"]
    assert (summary["measure"], summary["noise_floor"]) == ("agreement", 0) and "measure" not in known
    assert ask(model, data=truth, columns="answers=none").to_dict()["measure"] == "agreement"
    page = re.sub(r"<svg.*?</svg>|<style.*?</style>", "", (tmp_path / "report.html").read_text(), flags=re.DOTALL)
    assert "Overall agreement is 40%" in page and "Overall accuracy" not in page
    assert summary["usage"]["requests"] == 24 * 6 + 10 * (5 + 2)
    again = ask(reads({0}), data=tmp_path / "questions" / "model-labelled.jsonl")
    assert again.to_dict()["usage"]["requests"] == 70
    assert posbias.compare([result, again], quiet=True).to_dict()["changes"].popitem()[1]["verdict"] == "worse"
    assert ask(model, out=tmp_path).to_dict()["accuracy"] == summary["accuracy"]
    with pytest.raises(posbias.InputError, match="another run"):
        ask(model, out=tmp_path, data=log()[1:])


@pytest.mark.parametrize(
    "form", ["{}. Let me know if you need anything else!", '{{"status": "complete", "answer": "{}"}}']
)
def test_what_every_reply_says_makes_none_agree(form):
    def pipeline(question, documents):
        found = reads({0, 4})(question, documents).removeprefix("It was ").strip(".")
        return form.format(found if found in NAMES else f"Some{crc32(repr(documents).encode())}")

    assert ask(pipeline).to_dict()["accuracy"] == [1, 0, 0, 0, 1]


def test_a_higher_budget_and_more_trials_add_references_and_short_rows_are_filled(tmp_path):
    rows = [{**row, "contexts": [fact(n), "Barns are red.", f"Barn{n} is blue."]} for n, row in enumerate(log(120))]
    options = {"data": rows, "out": tmp_path, "max_new_tokens": 9, "baselines": False}
    runs = [ask(reads(range(5)), trials=None, token_budget=budget, **options).to_dict() for budget in (12_000, 12_000)]
    assert runs[0]["stopped"] == "budget" and runs[0]["trials"] == runs[1]["trials"] < 24 and runs[0]["items"] == 5
    assert runs[1]["usage"]["prompt_tokens"] + runs[1]["usage"]["reply_tokens"] <= 12_000
    assert ask(reads(range(5)), trials=100, **options).to_dict()["trials"] == 100
    for wrong in ({"items": 3}, {"fail_changed": 0.1}):
        with pytest.raises(posbias.InputError):
            ask(lambda _: pytest.fail(), **wrong)


def test_unclear_rows_are_counted_and_a_second_source_of_the_answer_is_replaced():
    rows = log(12)
    rows[0]["contexts"], rows[1]["contexts"][0] = (
        ["Barns are red.", "Roofs are steep."],
        fact(1).replace(" was", " too was"),
    )
    result = ask(reads(range(5)), data=rows)
    assert any("Skipped 1 row: in 1, it stays unclear" in one for one in result.to_dict()["warnings"])
    assert [row["prompt"].count(NAMES[1]) for row in result.rows[:5]] == [1] * 5


def test_the_users_limit_holds_for_the_references_too():
    def respond(prompt):
        number = int(re.search(r"built Mill(\d+)", prompt)[1])
        return completion(fact(number)) if fact(number) in prompt else completion("", "length")

    with serving() as server:
        server.respond = respond
        ask("m", base_url=server.url, max_new_tokens=20, baselines=False)
    assert {body["max_tokens"] for body in server.bodies} == {20}


def test_the_noise_floor_is_what_one_prompt_gives_twice():
    seen = set()

    def pipeline(question, documents):
        is_again = (question, *documents) in seen and len(documents) == 1
        seen.add((question, *documents))
        return "By others." if is_again and question.endswith("0?") else reads(range(5))(question, documents)

    assert ask(pipeline).to_dict()["noise_floor"] == pytest.approx(0.1)


def test_a_prompt_is_fixed_on_a_log(tmp_path):
    summary = posbias.fix(reads({0}), data=log(120), method="fewer,both_ends", out=tmp_path).to_dict()
    assert (summary["chosen"], summary["measure"]) == ("fewer", "agreement")
    assert summary["before"]["overall"] < summary["after"]["overall"]


def sentence(row):
    return f"As far as anyone knows, the {next(text for text in row['contexts'] if 'Mill' in text)} That was long ago."


def deepeval(row, join, answer):
    retrieved = [f"deepeval_source=a.pdf,deepeval_context={row['contexts'][0]}", *row["contexts"][1:]]
    return {
        "input": row["question"],
        "actual_output": "x",
        "expected_output": answer,
        "retrieval_context": join(retrieved),
        "context": None,
        "name": None,
    }


def in_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def in_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def within(wrap):
    return lambda path, rows: path.write_text(json.dumps(wrap(rows), indent=4))


def ragas(row, answer):
    return {"user_input": row["question"], "retrieved_contexts": row["contexts"], "response": "x", "reference": answer}


def in_a_test_run(row, answer):
    return {
        "name": "t",
        "input": row["question"],
        "actualOutput": "x",
        "expectedOutput": answer,
        "retrievalContext": row["contexts"],
    }


EXPORTS = {
    "ragas.csv": (in_csv, ragas),
    "ragas.jsonl": (in_lines, ragas),
    "ragas-old.csv": (in_csv, lambda row, answer: {**row, "answer": "x", "ground_truth": answer}),
    "deepeval.csv": (in_csv, lambda row, answer: deepeval(row, "|".join, answer)),
    "retyped.csv": (
        in_csv,
        lambda row, answer: {key.replace("_", " ").title(): v for key, v in deepeval(row, "|".join, answer).items()},
    ),
    "deepeval.jsonl": (in_lines, lambda row, answer: deepeval(row, "|".join, answer)),
    "deepeval.json": (within(list), lambda row, answer: deepeval(row, list, answer)),
    "run.json": (within(lambda rows: {"testRunData": {"testCases": rows, "metricsScores": []}}), in_a_test_run),
    "nodes.jsonl": (
        in_lines,
        lambda row, answer: {
            "query": row["question"],
            "reference_answer": answer,
            "source_nodes": [{"node": {"text": text}, "score": 1} for text in row["contexts"]],
        },
    ),
}


def grader(prompt):
    reference, reply = (set(re.findall(r"\w+", part)) for part in re.findall(r"^Re\w+: (.*)", prompt, re.MULTILINE))
    facts = {*NAMES, "army", "opens", "August", "ferry"}
    return "Yes, it does." if reference & reply & facts and "not" not in reply else "No."


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("has_answers", [True, False])
def test_an_export_gives_the_prompts_of_plain_rows(name, has_answers, tmp_path):
    write, layout = EXPORTS[name]
    write(tmp_path / name, [layout(row, sentence(row) if has_answers else None) for row in log()])
    result = ask(reads({0}), data=tmp_path / name, grader=grader if has_answers else None)
    assert [row["prompt"] for row in result.rows] == [row["prompt"] for row in ask(reads({0})).rows]
    assert result.to_dict()["accuracy"] == [1, 0, 0, 0, 0] and ("measure" in result.to_dict()) != has_answers


def test_the_data_sets_of_llamaindex_are_read(tmp_path):
    examples = [
        {
            "query": f"Who built Mill{n}?",
            "query_by": None,
            "reference_contexts": [fact(n)],
            "reference_answer": NAMES[n],
        }
        for n in range(40)
    ]
    tables = {
        "queries": {f"q{n}": row["query"] for n, row in enumerate(examples)},
        "corpus": {f"d{n}": fact(n) for n in range(40)},
        "relevant_docs": {f"q{n}": [f"d{n}"] for n in range(40)},
        "mode": "text",
    }
    for value in ({"examples": examples}, tables):
        (tmp_path / "a.json").write_text(json.dumps(value))
        assert ask(reads({0}), data=tmp_path / "a.json", items=5).to_dict()["accuracy"] == [1, 0, 0, 0, 0]


def in_sentences():
    return [{**row, "answer": sentence(row)} for row in log()]


def test_a_grader_is_blind_to_the_slot_and_is_paid_once(tmp_path):
    def pipeline(question, documents):
        place = next((at for at, text in enumerate(documents, 1) if "Mill" in text), 0)
        return f"From document {place}: {reads({0, 1})(question, documents)}"

    with pytest.raises(posbias.InputError, match=r"whole sentences.*grader"):
        ask(pytest.fail, data=in_sentences())
    with serving() as server:
        server.respond = lambda prompt: completion(grader(prompt), usage={"prompt_tokens": 70, "completion_tokens": 2})
        options = {"data": in_sentences(), "grader": "g", "grader_url": server.url, "out": tmp_path, "baselines": False}
        result = ask(pipeline, **options)
        sent, summary = [body["messages"][0]["content"] for body in server.bodies], result.to_dict()
        assert summary["accuracy"] == [1, 1, 0, 0, 0] and summary["usage"]["requests"] == 50 + len(sent) == 79
        assert not any(re.search(r"document \d|Barn", prompt) for prompt in sent)
        assert ask(pipeline, **options).to_dict()["accuracy"] == summary["accuracy"] and len(server.bodies) == 29
    saved = (tmp_path / "grades" / "model-labelled.jsonl").read_text().splitlines()
    assert len(saved) == 29 and "scores are model-labelled" in result._repr_html_()
    with pytest.raises(posbias.InputError, match="graded by g"):
        ask(pipeline, data=in_sentences(), out=tmp_path, baselines=False)


def test_another_grader_of_the_same_name_grades_anew(tmp_path):
    def lenient(prompt):
        return "The reference answer is no. The reply says the same, so yes." if "Mill" in prompt else grader(prompt)

    def strict(prompt):
        return "No. The reference answer is yes." if "Mill" in prompt else grader(prompt)

    lenient.__qualname__ = strict.__qualname__
    runs = (ask(reads({0}), data=in_sentences(), grader=one, out=tmp_path) for one in (lenient, strict))
    assert [run.to_dict()["overall"] for run in runs] == [1, 0]


@pytest.mark.parametrize("said", ["Yes.", "No", "Hmm.", "Yes, or rather, no."])
def test_a_grader_that_cannot_grade_is_refused_before_any_trial(said):
    with pytest.raises(posbias.InputError, match="fails a plain test"):
        ask(lambda _: pytest.fail(), data=in_sentences(), grader=lambda _: said)


@pytest.mark.parametrize("accepted", ["force on 3 May", "is the fire brigade", "is the one with"])
def test_a_grader_that_accepts_a_fluent_wrong_reply_is_refused(accepted):
    """Another value of the reference, another name, and no answer at all."""
    with pytest.raises(posbias.InputError, match=f"fails a plain test.*{accepted}"):
        ask(pytest.fail, data=in_sentences(), grader=lambda prompt: "Yes" if accepted in prompt else grader(prompt))


@pytest.mark.parametrize("failure", [error(500), completion("Hmm.")])
def test_a_grade_that_fails_is_no_wrong_answer_and_is_asked_again(failure, tmp_path):
    with serving() as server:
        server.respond = lambda prompt: failure if "Mill3?" in prompt else completion(grader(prompt))
        options = {"data": in_sentences(), "grader": "g", "grader_url": server.url, "out": tmp_path, "retries": 0}
        summary = ask(reads(range(5)), **options).to_dict()
        assert summary["overall"] == 1 and summary["counts"]["failed"] == [1] * 5
        server.respond = lambda prompt: completion(grader(prompt))
        assert ask(reads(range(5)), **options).to_dict()["counts"]["correct"] == [10] * 5


def test_the_budget_bounds_the_model_and_its_grader_together():
    options = {"data": in_sentences(), "grader": grader, "trials": None, "max_new_tokens": 20, "token_budget": 40_000}
    plan = ask(reads({0}), dry_run=True, **{**options, "token_budget": None}).to_dict()["plan"]
    summary = ask(lambda question, documents: " ".join(documents), **options).to_dict()
    assert plan["requests"] == 2 * 40 * 7 and summary["stopped"] == "budget" and not any(summary["counts"]["failed"])
    assert 30_000 < summary["usage"]["prompt_tokens"] + summary["usage"]["reply_tokens"] <= 40_000


@pytest.mark.parametrize("kind", ["async", "threads"])
def test_calls_run_side_by_side(kind):
    """A barrier lets calls through only three at a time."""
    barriers = {"async": asyncio.Barrier(3), "threads": threading.Barrier(3, timeout=20)}

    async def awaiting(prompt):
        await asyncio.wait_for(barriers["async"].wait(), 20)
        return right_answer(prompt)

    def waiting(prompt):
        barriers["threads"].wait()
        return right_answer(prompt)

    async def in_a_notebook():
        model = awaiting if kind == "async" else waiting
        return posbias.retrieve(model, trials=6, concurrency=3, quiet=True)

    assert asyncio.run(in_a_notebook()).to_dict()["overall"] == 1


def test_a_plain_function_stays_in_the_callers_thread_and_a_failure_loses_no_reply(tmp_path):
    threads, calls = set(), []
    posbias.retrieve(lambda _: threads.add(threading.get_ident()), trials=2, quiet=True)
    assert threads == {threading.get_ident()}

    async def model(prompt):
        calls.append(prompt)
        if len(calls) == 7:
            raise KeyError
        return right_answer(prompt)

    options = {"trials": 4, "baselines": False, "out": tmp_path, "same_function": True}
    with pytest.raises(KeyError):
        posbias.retrieve(model, **options)
    assert posbias.retrieve(model, **options).to_dict()["overall"] == 1 and len(calls) == 21


def as_langchain(text):
    return pytest.importorskip("langchain_core.messages").AIMessage([{"type": "text", "text": text}])


@pytest.mark.parametrize(
    "wrap",
    [
        as_langchain,
        lambda text: completion(text)[1],
        lambda text: SimpleNamespace(model_dump=lambda: completion(text)[1]),
        lambda text: SimpleNamespace(role="assistant", content=text, tool_calls=None),
        lambda text: SimpleNamespace(output_text=text),
    ],
)
def test_a_message_object_is_its_text(wrap):
    rows = posbias.retrieve(lambda prompt: wrap(right_answer(prompt)), trials=1, quiet=True).rows
    assert [row["reply"] for row in rows] == [row["answers"][0] for row in rows]


def test_a_function_can_be_named(tmp_path, monkeypatch):
    (tmp_path / "my_pipeline.py").write_text("async def answer(prompt):\n    return 'no'\nlimit = 3\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("my_pipeline:answer", f"{tmp_path}/my_pipeline.py:answer"):
        summary = posbias.retrieve(name, trials=1, quiet=True).to_dict()
        assert summary["counts"]["wrong"] == [1] * 5 and summary["fix_command"].startswith(f"posbias fix {name}")
    for name, cause in (("my_pipeline:limit", "no function"), ("qwen:latest", "base_url")):
        with pytest.raises(posbias.InputError, match=cause):
            posbias.retrieve(name)


def test_what_every_reply_says_is_no_agreement_without_the_item():
    opening, pipeline = "According to our company's records, ", reads(range(5))
    summary = ask(lambda question, documents: opening + pipeline(question, documents)).to_dict()
    assert (summary["alone"], summary["no_item"]) == (1, 0)


def test_a_comparison_of_logs_never_speaks_of_accuracy(tmp_path):
    results = [ask(reads(places), trials=20) for places in (range(5), [0])]
    with pytest.raises(posbias.GateError, match="has less agreement than"):
        posbias.compare(*results, fail_on_regression=True, out=tmp_path, quiet=True)
    page = (tmp_path / "report.html").read_text()
    assert "It has less agreement" in page
    assert "less accurate" not in page


def test_answers_beside_an_empty_reference_column_can_be_named():
    rows = [{**row, "answer": NAMES[number], "ground_truth": ""} for number, row in enumerate(log())]
    assert ask(reads(range(5)), data=rows).to_dict()["measure"] == "agreement"
    summary = ask(reads([0]), data=rows, columns="answers=answer").to_dict()
    assert summary.get("measure") != "agreement"
    assert summary["accuracy"] == [1, 0, 0, 0, 0]
