"""How many trials `retrieve` asks by itself, what it says of the ceiling and the floor, and the effective length."""

import re

import numpy as np
import pytest

import posbias
from posbias.accuracy.retrieve.page import page
from scripts import stopping_rates
from scripts.stopping_rates import BARE, reader
from tests.accuracy.test_picks import quiz
from tests.mock_server import completion, error, right_answer, serving
from tests.tiny_models import tiny, tokenizer

FLAT, DIP = [0.8] * 5, [0.9, 0.9, 0.1, 0.9, 0.9]


def ask(model, rows=1000, **options):
    return posbias.retrieve(model, **{"task": "qa", "data": BARE[:rows], "items": 5, "quiet": True, **options})


def said(result):
    return " ".join(page(result.to_dict()).verdict)


def test_a_clear_case_stops_at_the_first_look_and_says_so():
    result = ask(reader(0, DIP, 0))
    summary = result.to_dict()
    assert (summary["trials"], summary["stopped"], summary["verdict"]["shape"]) == (24, "clear", "u-shaped")
    assert summary["level"] == pytest.approx(0.025 / 6) and len(result.rows) == 120
    assert "stopped at 24 questions, since the verdict was clear" in said(result)
    exact = ask(reader(0, DIP, 0), trials=24).to_dict()
    assert (exact["accuracy"], exact["stopped"], exact["level"]) == (summary["accuracy"], "trials", 0.05)
    assert summary["gap_interval"][0] < exact["gap_interval"][0]


@pytest.mark.parametrize(
    ("options", "trials", "stopped"),
    [({"rows": 70}, 70, "rows"), ({"trials": 130}, 130, "trials"), ({"rows": 20}, 20, "rows")],
)
def test_no_difference_says_why_it_stopped_and_what_it_rules_out(options, trials, stopped):
    result = ask(reader(0, FLAT, 0), **options)
    summary = result.to_dict()
    assert (summary["trials"], summary["stopped"], summary["verdict"]["shape"]) == (trials, stopped, "no difference")
    assert summary["gap_ruled_out"] == summary["gap_interval"][1] > 0.05
    assert f"rule out a gap of more than {np.ceil(1000 * summary['gap_ruled_out']) / 10:g} points" in said(result)


def test_it_stops_for_no_effect_only_once_none_worth_knowing_is_left():
    summary = ask(lambda question, documents: f"x{question[1:-1]}").to_dict()
    assert (summary["trials"], summary["stopped"]) == (96, "clear") and summary["gap_ruled_out"] < 0.05


def test_a_stopped_run_resumes_to_the_same_result_and_a_new_scorer_asks_nothing(tmp_path):
    calls, model = [], reader(1, [0.8, 0.8, 0.55, 0.8, 0.8], 0)

    def breaking(question, documents):
        calls.append(question)
        if len(calls) == 200:
            raise KeyboardInterrupt
        return model(question, documents)

    with pytest.raises(KeyboardInterrupt):
        ask(breaking, out=tmp_path)
    resumed, whole = ask(breaking, out=tmp_path), ask(model)
    assert resumed.rows == whole.rows and whole.to_dict()["trials"] > 24
    assert all(resumed.to_dict()[key] == whole.to_dict()[key] for key in ("gap_interval", "stopped", "level"))
    paid = len(calls)
    again = ask(breaking, out=tmp_path, scorer=lambda reply, answers: len(reply) % 2).to_dict()
    assert len(calls) == paid and again["trials"] == whole.to_dict()["trials"]


def test_a_server_that_fails_gets_no_further_look():
    with serving() as server:
        server.respond = lambda prompt: error(500) if len(server.bodies) % 3 == 1 else None
        summary = posbias.retrieve("m", base_url=server.url, retries=0, concurrency=8, quiet=True).to_dict()
    assert (summary["trials"], summary["stopped"]) == (24, "unscored")


def test_a_later_trial_that_cannot_be_asked_ends_the_trials_and_not_the_run():
    data = [
        {**row, "context": row["context"] + " so" * 99 * (n == 30), "distractors": ["No."]}
        for n, row in enumerate(BARE[:40])
    ]
    options = {"template": "{context}{question}", "max_new_tokens": 1, "influence_trials": 0, "baselines": False}
    summary = ask(tiny("llama"), tokenizer=tokenizer(), data=data, items=2, positions=2, **options).to_dict()
    assert (summary["trials"], summary["stopped"]) == (30, "rows")
    assert "Trial 31 does not fit" in " ".join(summary["warnings"])


@pytest.mark.parametrize(("case", "is_there"), [("dip-20-shared", True), ("gain-10", True), ("useless", False)])
def test_the_simulations_of_the_docs_run_the_real_commands(case, is_there):
    """The rates take hundreds of seeds, and are the script's to measure."""
    result = stopping_rates.CASES[case](0)
    assert result["reported"] == is_there and all(result["held"].values())


def knowing(question, documents):
    """It knows every fourth answer by itself, reads every second alone, and in a context only the first slot."""
    number = int(question[1:-1])
    reads = number % 2 == 0 and documents[:1] == [f"It is x{number}."]
    return f"x{number}" if reads or number % 4 == 0 else "no"


def test_the_item_alone_and_no_item_are_measured_drawn_and_set_against_the_context():
    result = ask(knowing, trials=40)
    summary = result.to_dict()
    assert [summary[key] for key in ("alone", "no_item", "overall", "lost_to_context")] == pytest.approx(
        [0.5, 0.25, 0.3, 0.2]
    )
    assert summary["lost_to_context_interval"][0] > 0 and re.search(
        r"20 points \[.*?\] are lost to the context", said(result)
    )
    lines = {line.get_label(): line.get_ydata() for line in result.plot("accuracy").axes[0].lines}
    assert (list(lines["the passage alone"]), list(lines["no passage"])) == ([0.5] * 2, [0.25] * 2)
    first = result.rows[5]
    assert first["alone/prompt"].count("It is") == 1 and "It is" not in first["no_item/prompt"]
    assert "alone" not in ask(knowing, trials=8, baselines=False).to_dict()


def test_a_model_that_cannot_do_the_task_is_told_from_one_that_loses_the_item():
    cannot, loses = (
        said(ask(model, trials=24)) for model in (lambda q, d: "no", lambda q, d: d[0] if len(d) == 1 else "no")
    )
    assert "can hardly do the task" in cannot and "can hardly do" not in loses and "100 points" in loses


def test_a_function_that_needs_documents_still_gets_its_verdict():
    summary = ask(lambda question, documents: documents[0], trials=8).to_dict()
    assert summary["alone"] == 1 and "no_item" not in summary and "raised IndexError" in summary["warnings"][0]


def test_a_secret_in_a_baselines_reply_is_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", key := "sk-0123456789abcdefghij")
    with serving() as server:
        server.respond = lambda prompt: completion(f"{right_answer(prompt)} {key}")
        result = posbias.retrieve("m", base_url=server.url, api_key_env="KEY", trials=2, out=tmp_path, quiet=True)
    assert result.to_dict()["alone"] == 1
    assert not [path.name for path in tmp_path.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


def by_length(chance, seed=0, **options):
    generator = np.random.default_rng(seed)

    def model(prompt):
        pairs, key = re.findall(r'"(\w+)": ', prompt), re.findall(r'key "(\w+)"', prompt)[0]
        depth = pairs.index(key) / max(len(pairs) - 1, 1) if key in pairs else 0
        return right_answer(prompt) if generator.random() < chance(len(pairs), depth) else "no"

    return posbias.retrieve(
        model, **{"length": [400, 100, 200], "positions": 3, "baselines": False, "quiet": True, **options}
    )


@pytest.mark.parametrize(
    ("chance", "expected", "words"),
    [
        (lambda size, depth: size < 20 or depth in (0, 1), 200, "is 200 tokens"),
        (lambda size, depth: not 10 < size < 20, 100, "is 100 tokens"),
        (lambda size, depth: 1, 400, "is at least 400 tokens"),
        (lambda size, depth: depth == 0, None, "is under 100 tokens"),
        (lambda size, depth: 0, None, "There is no effective length"),
    ],
    ids=["middle", "every shorter one counts", "all", "none", "fails"],
)
def test_the_verdict_leads_with_the_effective_length(chance, expected, words):
    result = by_length(chance, trials=24)
    summary = result.to_dict()
    assert summary["effective_length"] == expected and summary["effective_length_interval"] == [expected or 0] * 2
    assert words in page(summary).verdict[0]


def test_noise_among_many_slots_does_not_shorten_the_effective_length(monkeypatch):
    monkeypatch.setattr("posbias.stats.slots._PERMUTATIONS", 9)
    monkeypatch.setattr("posbias.runs.run.Run.finish", lambda run, summary: summary)
    runs = [by_length(lambda *_: 0.7, seed, length=[200, 300], positions=8, trials=24) for seed in range(12)]
    plain = [min(min(e["accuracy"]) for e in run["by_length"]) >= 0.85 * run["by_length"][0]["overall"] for run in runs]
    assert np.mean([run["effective_length"] == 300 for run in runs]) >= 0.7 > 0.3 >= np.mean(plain)
    assert all(run["effective_length_interval"][1] == 300 for run in runs)


def test_compare_pairs_the_trials_that_two_runs_share():
    early, late = ask(reader(0, DIP, 0)), ask(reader(0, FLAT, 0), rows=60)
    change = posbias.compare(early, late, labels="a,b", quiet=True).to_dict()["changes"]["b"]
    assert (change["paired"], change["trials"], change["unchecked"]) == (True, 24, None)
    shifted = ask(reader(0, FLAT, 0), data=BARE[10:70], trials=60)
    change = posbias.compare(late, shifted, labels="a,b", quiet=True).to_dict()["changes"]["b"]
    assert (change["paired"], change["trials"]) == (True, 50)


def test_picks_stop_when_they_favour_a_letter_or_cannot_be_read_at_all():
    summaries = [
        posbias.retrieve(lambda _, r=r: r, task="choice", data=quiz(200), quiet=True).to_dict() for r in ("A", "Hm.")
    ]
    assert [(one["trials"], one["stopped"]) for one in summaries] == [(24, "clear"), (24, "unscored")]


def test_a_think_block_that_only_other_replies_show_to_be_open_is_not_graded_in_a_baseline():
    def respond(prompt):
        is_alone = prompt.count('": "') < 2
        return completion(f"Maybe {right_answer(prompt)}", "length") if is_alone else completion("Hm.</think>No.")

    with serving() as server:
        server.respond = respond
        assert (
            posbias.retrieve("m", base_url=server.url, trials=2, max_new_tokens=9, quiet=True).to_dict()["alone"] == 0
        )
