"""`retrieve` against a mock server on loopback, with each fault that real ones have."""

import errno
import json
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import posbias
from posbias.accuracy.counting import estimated_tokens
from posbias.accuracy.readers.http.truncation import at_ceiling
from posbias.runs.storage import names
from tests.conftest import heed_ctrl_c, without_torch
from tests.mock_server import completion, error, right_answer, serving
from tests.tiny_models import tokenizer

KEY = "sk-test-0123456789"


@pytest.fixture
def mock(monkeypatch, temporary):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving() as state:
        yield state


def ask(mock, **options):
    size = {} if "length" in options else {"items": 5}
    defaults = {"base_url": mock.url, "trials": 2, **size, "concurrency": 1, "baselines": False, "quiet": True}
    return posbias.retrieve("a-model", **{**defaults, **options})


def totals(result):
    return {name: sum(counts) for name, counts in result.to_dict()["counts"].items() if any(counts)}


def said(result):
    return " ".join(result.to_dict()["warnings"])


def test_without_torch_with_bounded_concurrency(mock, tmp_path):
    extra = '{"temperature": null, "reasoning_effort": "low"}'
    flags = ["--base-url", mock.url, "--concurrency", "3", "--max-new-tokens", "900", "--extra-body", extra]
    flags += ["--api-key-env", "OPENAI_API_KEY", "--trials", "24"]
    arguments = ["posbias", "retrieve", "a-model", *flags, "--out", str(tmp_path)]
    printed = without_torch(f"sys.argv = {arguments}\nfrom posbias.cli.main import main\nmain()")
    assert "succeeds everywhere" in printed and "(estimated)" in printed and len(mock.bodies) == 24 * (5 + 2)
    assert 1 < mock.most_active <= 3 and mock.keys == {f"Bearer {KEY}"}
    assert {k: v for k, v in mock.bodies[0].items() if k != "messages"} == {
        "model": "a-model",
        "max_tokens": 900,
        "reasoning_effort": "low",
    }


def test_faults_are_counted_apart_and_failures_are_sent_again(mock, tmp_path):
    mock.script = {
        1: error(500, f"bad {KEY}"),
        2: completion(None),
        3: completion("Let me", "length"),
        4: completion("no"),
        5: "hang",
    }
    result = ask(mock, retries=0, timeout=1.5, out=tmp_path, max_new_tokens=99)
    assert totals(result) == {"correct": 5, "wrong": 1, "cut_off": 1, "empty": 1, "failed": 2}
    summary = result.to_dict()
    assert summary["accuracy"] == [1, 0, 0, 1, 1] and summary["verdict"]["shape"] == "unscored"
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert totals(ask(mock, out=tmp_path, scorer="exact"))["failed"] == 2 and len(mock.bodies) == 10
    sent, steady = (
        set(map(str, mock.bodies)),
        {mock.bodies[n]["messages"][0]["content"]: mock.script[n] for n in (2, 3, 4)},
    )
    mock.respond = lambda prompt: steady.get(prompt) if mock.body["max_tokens"] == 99 else None
    assert "failed" not in totals(ask(mock, out=tmp_path))
    assert mock.bodies[-2:] == [mock.bodies[1], mock.bodies[5]] and {str(body) for body in mock.bodies[10:]} <= sent
    assert "cut_off" not in totals(ask(mock, out=tmp_path, max_new_tokens=999))
    assert [body for body in mock.bodies if body["max_tokens"] != 99] == [{**mock.bodies[3], "max_tokens": 999}]


@pytest.mark.parametrize("number", [0, 3])
@pytest.mark.parametrize(
    ("response", "outcome", "words"),
    [
        (completion("Lyon", "error"), "failed", "ended with error"),
        (completion("Lyon", "insufficient_system_resource"), "failed", "ended with insufficient"),
        (completion("Lyon", "a_new_reason"), "failed", "ended with a_new_reason"),
        (completion("I can", "content_filter"), "filtered", "content filter"),
        (completion("I can", "content_filter: OTHER"), "filtered", "content filter"),
        (completion("I can", "RECITATION"), "filtered", "content filter"),
        (completion("I can", "refusal"), "refused", "were refusals"),
        ((200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}), "refused", "were refusals"),
        (error(400, code="content_filter"), "filtered", "content filter"),
        (error(403, "This input was flagged"), "failed", "was flagged"),
        ((200, {"error": {"message": "Provider is down", "code": 502}}), "failed", "Provider is down"),
        ((200, {"choices": {"a": 1}}), "failed", "not a completion"),
        ((200, {"choices": [None]}), "failed", "not a completion"),
        (completion({"a": 1}), "failed", "not text"),
        ((200, b"[" * 200_000), "failed", "nested too deeply"),
        ((500, b"[" * 200_000), "failed", "requests failed"),
        ("drip", "failed", "timed out after 1 s"),
    ],
    ids=range(17),
)
def test_one_bad_response_is_counted_apart(response, outcome, words, number, mock):
    mock.script = {number: response}
    result = ask(mock, retries=0, timeout=1)
    assert totals(result) == {"correct": 9, outcome: 1} and words in said(result)


def test_content_in_parts_and_reasoning_beside_it(mock):
    def respond(prompt):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
        return completion([thought, {"type": "text", "text": "It is "}, {"type": "text", "text": right_answer(prompt)}])

    mock.respond = respond
    result = ask(mock)
    assert totals(result) == {"correct": 10} and result.rows[0]["reply"] == f"It is {result.rows[0]['answers'][0]}"


def test_a_think_block_that_the_servers_template_opened_is_not_graded(mock):
    mock.respond = lambda prompt: completion(f"Perhaps {right_answer(prompt)}", "length")
    mock.script = {0: completion("Hm.\n</think>\n\nI give up.")}
    assert totals(ask(mock)) == {"wrong": 1, "cut_off": 9}


def test_a_wrong_answer_that_goes_on_until_the_limit_is_wrong(mock):
    mock.script = {0: completion("It is 123.\n\nTo explain, the", "length")}
    assert totals(ask(mock, max_new_tokens=9)) == {"correct": 9, "wrong": 1}


def test_retries_honour_retry_after(mock):
    mock.script = {1: error(429, "slow down")}
    assert ask(mock).to_dict()["accuracy"] == [1] * 5
    assert mock.times[2] - mock.times[1] >= 1


@pytest.mark.parametrize(
    ("response", "words", "requests"),
    [
        (error(401, f"not {KEY}"), "refused the key", 1),
        (error(403, f"not {KEY}"), "refused the key", 2),
        (error(404, f"not {KEY}"), "has no model", 1),
        (error(400, f"not {KEY}"), "refused the request", 1),
        (error(200, f"model unloaded {KEY}"), "model unloaded", 1),
        (error(429, code="insufficient_quota"), "quota is used up", 1),
        ((200, b"<html>"), "lack /v1", 1),
        (error(400, "Your credit balance is too low"), "quota is used up", 1),
    ],
    ids=range(8),
)
def test_a_hopeless_run_stops_at_once(response, words, requests, mock, cli, monkeypatch):
    monkeypatch.setattr("posbias.accuracy.readers.http.dispatch._ALONE_SECONDS", 60)
    mock.respond = lambda prompt: response
    code, out, messages = cli("retrieve", "a-model", "--base-url", mock.url, "--api-key-env", "OPENAI_API_KEY")
    assert (code, len(mock.bodies)) == (2, requests) and words in messages and KEY not in out + messages


@pytest.mark.parametrize("refusal", [error(429, type="insufficient_quota"), error(400, "Insufficient Balance")])
@pytest.mark.parametrize("has_folder", [True, False])
def test_a_quota_that_runs_out_midway_keeps_the_replies_and_says_where(refusal, has_folder, mock, tmp_path, cli):
    mock.script = {4: refusal}
    command = ["retrieve", "m", "--base-url", mock.url, "--items", 5, "--trials", 2, "--concurrency", 1]
    code, _, messages = cli(*command, *(["--out", tmp_path / "out", "--overwrite"] if has_folder else []))
    folder = re.search(r"saved in (\S+)\. To go on", messages)[1]
    assert (code, len(mock.bodies)) == (2, 5) and (
        "without --overwrite" if has_folder else f"--out {folder}"
    ) in messages
    assert json.loads(cli(*command, "--out", folder, "--json")[1])["overall"] == 1
    assert len(mock.bodies) == 5 + 4 + 6 + 4  # the four saved ones are checked, and four are baselines


def test_the_requests_in_flight_are_kept_when_the_run_must_stop(mock, tmp_path):
    def respond(prompt):
        if len(mock.bodies) == 4:
            threading.Timer(0.2, mock.release.set).start()
            return error(402)
        return None

    mock.script, mock.respond = dict.fromkeys([1, 2, 3], "hang"), respond
    with pytest.raises(posbias.InputError, match="quota"):
        ask(mock, concurrency=4, out=tmp_path)
    assert ask(mock, out=tmp_path, dry_run=True).to_dict()["plan"]["requests"] == 10 - 4


def test_replies_go_to_a_temporary_folder_if_the_named_one_cannot_be_written(mock, tmp_path, monkeypatch):
    rename = Path.replace

    def full(path, target):
        if tmp_path in path.parents and len(mock.bodies) == 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(posbias.PosbiasError, match="No space left") as caught:
        ask(mock, out=tmp_path)
    folder = re.search(r"out='(.*)'", str(caught.value))[1]
    assert ask(mock, out=folder, dry_run=True).to_dict()["plan"]["requests"] == 0


def test_a_run_without_a_folder_leaves_nothing_behind(mock, temporary):
    assert totals(ask(mock)) == {"correct": 10} and not list(temporary.iterdir())


def test_twenty_failures_in_a_row_stop_the_run(mock, tmp_path):
    mock.script = dict.fromkeys([*range(1, 20), *range(21, 99)], error(500, "out of order"))
    with pytest.raises(posbias.PosbiasError, match=r"20 requests in a row failed.*out of order"):
        ask(mock, trials=20, retries=0, out=tmp_path)
    assert len(mock.bodies) == 41
    mock.script = {}
    assert ask(mock, trials=20, retries=0, out=tmp_path).to_dict()["overall"] == 1
    assert (
        len(mock.bodies) == 41 + 2 + 98  # two had succeeded, and are checked
    )


@pytest.mark.parametrize("lengths", [[200, 400, 3000], [3000, 200, 400]])
def test_lengths_that_fit_get_their_verdicts(lengths, mock, tmp_path):
    mock.respond = lambda prompt: error(400, "the context is 1000 tokens") if len(prompt) > 2000 else None
    for _ in range(2):  # the second time, only the rejected ones are left
        result = ask(mock, length=lengths, trials=5, concurrency=4, out=tmp_path)
    summary = result.to_dict()
    shapes = {entry["length"]: entry["verdict"]["shape"] for entry in summary["by_length"]}
    assert shapes == {200: "succeeds everywhere", 400: "succeeds everywhere", 3000: "unscored"}
    assert (summary["verdict"]["shape"], summary["accuracy"]) == ("succeeds everywhere", [1] * 5)
    assert "context is 1000" in said(result) and "no verdict at 3,000" in said(result) and "again" not in said(result)


def cutting(window, count):
    """Keeps the end of a prompt that fits in `window` of its own tokens, and reads that perfectly."""

    def respond(prompt):
        kept = prompt[-int(len(prompt) * min(window / count(prompt), 1)) :]
        return completion(
            right_answer(kept), usage={"prompt_tokens": min(count(prompt), window), "completion_tokens": 3}
        )

    return respond


def words(text):
    return len(text.split())


def dense(text):
    return int(1.3 * estimated_tokens(text)) + 30


@pytest.mark.parametrize(
    ("options", "window", "count"),
    [
        ({"task": "needle", "length": 1200}, 300, words),
        ({"task": "needle", "length": 1200}, 1024, dense),
        ({"task": "needle", "length": 1200, "tokenizer": tokenizer(), "trials": 1}, 700, len),
        ({"items": 200}, 2048, dense),
        ({"items": 200}, 1500, dense),
    ],
    ids=range(5),
)
def test_a_server_that_cuts_prompts_gets_no_verdict(options, window, count, mock, tmp_path):
    options = {"trials": 6, "concurrency": 4, "out": tmp_path, **options}
    mock.respond = cutting(window, count)
    result = ask(mock, **options)
    assert result.to_dict()["verdict"]["shape"] == "unscored" and f"reports reading {window:,} tokens" in said(result)
    assert "the server cut the prompts" in repr(result) and posbias.reorder(range(5), result) == [0, 1, 2, 3, 4]
    mock.respond = cutting(10**6, count)
    mended = ask(mock, **options)
    assert set(totals(mended)) == {"correct"} and "cut" not in said(mended)
    assert mended.to_dict()["server_tokens"]["prompt"] == sum(count(row["prompt"]) for row in mended.rows)


def test_only_the_length_that_is_cut_loses_its_verdict(mock):
    mock.respond = cutting(512, dense)
    summary = ask(mock, task="needle", length=[300, 1200], trials=4, concurrency=4).to_dict()
    assert [entry["verdict"]["shape"] for entry in summary["by_length"]] == ["succeeds everywhere", "unscored"]


@pytest.mark.parametrize("task", ["kv", "needle"])
def test_an_honest_count_of_any_tokenizer_is_seldom_taken_for_a_cut(task):
    rows = posbias.retrieve(str, task=task, trials=24, positions=2, quiet=True).rows
    generator, alarms = np.random.default_rng(0), 0

    def counted(count):
        return [{**row, "server_tokens": count(row), "fewest_tokens": 0.9 * words(row["prompt"])} for row in rows]

    for count in (len, words, lambda text: len(text) // 4 + 7):
        assert not at_ceiling(counted(lambda row, count=count: count(row["prompt"])))
    for _ in range(500):
        scale, noise = generator.uniform(0.85, 1.5), generator.normal(0, 5, 24)
        alarms += bool(at_ceiling(counted(lambda r, s=scale, n=noise: int(s * r["token_count"] + n[r["document"]]))))
    assert alarms <= 2


@pytest.mark.parametrize("how", ["flag", "address"])
def test_a_base_model_behind_completions(how, mock):
    def respond(prompt):
        text = "nothing" if len(mock.bodies) == 1 else right_answer(prompt)
        return 200, {"choices": [{"text": f" {text}\n\nQuestion:", "finish_reason": "length"}]}

    mock.respond = respond
    result = ask(mock, **({"chat_template": False} if how == "flag" else {"base_url": mock.url + "/completions"}))
    assert totals(result) == {"correct": 9, "wrong": 1} and set(mock.paths) == {"/v1/completions"}
    assert sorted(body["prompt"] for body in mock.bodies) == sorted(row["prompt"] for row in result.rows)


def test_the_query_is_sent_and_not_saved(mock, tmp_path):
    url = f"{mock.url}/chat/completions?api-version=2024-06-01&key=very-secret"
    mock.script = {1: error(500, "bad key very-secret")}
    ask(mock, base_url=url, retries=0, out=tmp_path, template_options='{"enable_thinking": false}')
    assert set(mock.paths) == {"/v1/chat/completions?api-version=2024-06-01&key=very-secret"}
    assert mock.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("body", [{"messages": []}, {"prompt": "x"}, {"stream": True}, "[1]", "{a: 1}"])
def test_an_extra_body_that_would_replace_the_prompt_is_refused(body, mock):
    with pytest.raises(posbias.InputError, match="`extra_body`"):
        ask(mock, extra_body=body)
    assert not mock.bodies


def test_a_slow_request_does_not_hold_up_the_others(mock):
    def respond(prompt):
        if len(mock.bodies) == 99:
            mock.release.set()  # only now does the slow one end

    mock.script, mock.respond = {2: "hang"}, respond
    assert totals(ask(mock, trials=20, concurrency=2, timeout=50, retries=0)) == {"correct": 100}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_kill_loses_only_the_requests_in_flight(stop, mock, tmp_path, cli):
    # One early request hangs, so the saved replies have a hole. In the end all 8 in flight hang.
    mock.script = dict.fromkeys([5, *range(50, 57)], "hang")
    flags = ["a-model", "--base-url", mock.url, "--concurrency", "8", "--items", "5", "--out", str(tmp_path)]
    flags += ["--trials", "24", "--no-baselines"]
    command = [sys.executable, "-m", "posbias", "retrieve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        deadline = time.monotonic() + 50
        while len(mock.bodies) < 57 and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=20)[1]
    assert (len(mock.bodies), mock.answered, process.returncode) == (57, 49, 130 if stop == signal.SIGINT else -stop)
    if stop != signal.SIGINT:
        with (tmp_path / names.JOURNAL).open("a") as journal:
            journal.write('{"index": 99, "reply": "cut sh')
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert json.loads(cli("retrieve", *flags, "--dry-run", "--json")[1])["plan"]["requests"] == 120 - 49
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert json.loads(cli("retrieve", *flags, "--json")[1])["accuracy"] == [1] * 5
    assert len(mock.bodies) == 128 + 8 and not (tmp_path / names.JOURNAL).exists()


def test_a_journal_of_another_run_is_ignored(mock, tmp_path):
    mock.script = {4: error(401)}
    with pytest.raises(posbias.InputError):
        ask(mock, out=tmp_path)
    (tmp_path / names.JOURNAL).write_text('{"journal": "other"}\n{"index": 0, "reply": "stale", "ended": "stop"}\n')
    assert totals(ask(mock, out=tmp_path)) == {"correct": 10}


def test_a_dry_run_counts_and_sends_nothing(mock, cli, model_folder, tmp_path):
    flags = ["--base-url", mock.url, "--tokenizer", model_folder, "--trials", 2, "--items", 5, "--out", tmp_path / "a"]
    plan = json.loads(cli("retrieve", "a-model", *flags, "--dry-run", "--json")[1])["plan"]
    assert not mock.bodies and not (tmp_path / "a").exists()
    assert "14 requests" in cli("retrieve", "a-model", *flags)[2]
    sent = sum(len(body["messages"][0]["content"]) for body in mock.bodies)
    assert (plan["prompt_tokens"], plan["estimated"]) == (sent, False)
