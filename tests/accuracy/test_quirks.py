"""A server's quirk is never reported as a model's bias, and a reasoning model works with no option."""

import re
from itertools import takewhile
from operator import eq

import pytest

import posbias
from posbias.accuracy.readers.http.logprobs import label_log_probabilities
from posbias.accuracy.readers.http.responses import read_error
from tests.accuracy.test_picks import quiz, right_letter
from tests.accuracy.test_server import ask, mock, said, totals  # noqa: F401
from tests.mock_server import completion, error, right_answer


@pytest.fixture
def server(mock):  # noqa: F811
    return mock


def tokens(text):
    """As a tokenizer that splits all digits would."""
    return 30 + len(re.findall(r"[A-Za-z]{1,5}|\S", text))


def reading(kept, count=tokens):
    return completion(right_answer(kept), usage={"prompt_tokens": count(kept)})


def without_middle(prompt, share):
    return prompt[: int(len(prompt) * (1 - share) / 2)] + prompt[int(len(prompt) * (1 + share) / 2) :]


CUTS = {
    "of every prompt": lambda p: without_middle(p, 0.4),
    "of long prompts": lambda p: without_middle(p, 0.4 * (len(p) > 2000)),
    "to a number of characters": lambda p: without_middle(p, max(1 - 4000 / len(p), 0)),
    "a tenth": lambda p: without_middle(p, 0.1 * (len(p) > 2000)),
    "from the start": lambda p: p[-4100:],
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_a_cut_that_the_count_does_not_give_away_gets_no_verdict(cut, server):
    server.respond = lambda prompt: reading(cut(prompt))
    result = ask(server, items=200, trials=8, concurrency=4)
    assert result.to_dict()["verdict"]["shape"] == "unscored" and "cuts prompts short" in said(result)


@pytest.mark.parametrize("count", [tokens, len, lambda text: len(text) // 4, lambda text: len(text.split())])
@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("size", [{"items": 200}, {"task": "needle", "length": 1000}], ids=["kv", "needle"])
def test_a_model_that_really_loses_the_middle_keeps_its_verdict(count, is_cached, size, server):
    last = [""]

    def respond(prompt):
        cached, last[0] = sum(takewhile(bool, map(eq, last[0], prompt))) * is_cached, prompt
        return completion(
            right_answer(without_middle(prompt, 0.6)), usage={"prompt_tokens": 9 + count(prompt[cached:])}
        )

    server.respond = respond
    assert ask(server, trials=6, **size).to_dict()["verdict"]["shape"] == "u-shaped"


@pytest.mark.parametrize("task", ["kv", "needle"])
def test_a_length_is_filled_by_the_servers_own_count(task, server, tmp_path):
    server.respond = reading
    assert ask(server, task=task, length="8k", dry_run=True).to_dict()["plan"]["estimated"] and not server.bodies
    for trials in (1, 2):
        rows = ask(server, task=task, length="8k", trials=trials, positions=2, out=tmp_path).rows
    assert [row["server_tokens"] for row in rows] == pytest.approx([8192] * 4, rel=0.06)


def thinking(server, thought=3000, most=100_000):
    def respond(prompt):
        for field in {"max_tokens", "temperature"} & server.body.keys():
            return error(400, "This is not supported with this model.", param=field)
        if (limit := server.body["max_completion_tokens"]) > most:
            return error(400, "The limit is too large.", param="max_completion_tokens")
        return completion("", "length") if limit < thought else None

    return respond


def limits(server):
    return [body.get("max_completion_tokens") for body in server.bodies]


def test_a_reasoning_model_works_with_no_option(server, tmp_path):
    server.respond = thinking(server)
    result = ask(server, out=tmp_path)
    assert totals(result) == {"correct": 10} and len(server.bodies) == 2 + 1 + 10
    assert "Decoding was not greedy" in said(result) and "is greedy" not in (tmp_path / "report.html").read_text()
    assert totals(ask(server, trials=3, out=tmp_path)) == {"correct": 15} and limits(server)[3:] == [4096] * 23


def test_a_limit_that_the_server_rejects_is_lowered(server):
    server.respond = thinking(server, thought=1500, most=3000)
    assert totals(ask(server)) == {"correct": 10} and limits(server)[3:] == [4096, *[2048] * 10]
    server.respond = thinking(server, thought=1500, most=1000)
    assert totals(ask(server)) == {"cut_off": 10}


def test_a_model_that_never_stops_thinking_is_not_paid_for_without_end(server):
    server.respond = thinking(server, thought=10**9)
    assert totals(ask(server, trials=8)) == {"cut_off": 40} and limits(server).count(32_768) == 8


@pytest.mark.parametrize("options", [{"max_new_tokens": 99}, {"extra_body": {"max_completion_tokens": 99}}])
def test_a_limit_that_the_user_sets_holds_and_can_be_raised(options, server, tmp_path):
    server.respond = thinking(server)
    assert totals(ask(server, out=tmp_path, **options)) == {"cut_off": 10} and set(limits(server)) <= {None, 99}
    assert totals(ask(server, out=tmp_path, **{**options, "max_new_tokens": 5000})) == {"correct": 10}
    assert limits(server)[-10:] == [5000] * 10


@pytest.mark.parametrize(
    "message", ["`max_tokens` must be greater than `budget_tokens`", "The output limit was reached"]
)
def test_a_server_that_rejects_a_low_limit_gets_a_higher_one(message, server):
    server.respond = lambda prompt: error(400, message) if server.body["max_tokens"] < 3000 else reading(prompt)
    assert totals(ask(server, length=500)) == {"correct": 10} and len(server.bodies) == 1 + 2 + 10


@pytest.mark.parametrize(
    "wordy", ["I am going through the table, to see whether", "The first row differs.\n\nThe second"]
)
def test_a_wordy_reply_is_asked_again_with_more_room(wordy, server):
    server.respond = lambda prompt: completion(wordy, "length") if server.body["max_tokens"] < 500 else None
    assert totals(ask(server)) == {"correct": 10} and len(server.bodies) == 11


def test_the_wait_that_an_error_asks_for_is_read_from_its_body():
    google = b"""[{"error": {"code": 429, "message": "You exceeded your quota. Check your usage limit.",
                  "details": [{"retryDelay": "40s"}]}}]"""
    fault = read_error(google, 429, None)
    assert (fault.wait, fault.is_passing, fault.is_quota) == (40, True, False)
    assert read_error(b'{"error": {"message": "Please try again in 250ms."}}', 429, None).wait == 0.25


@pytest.mark.parametrize(("hint", "pause"), [({"details": [{"retryDelay": "40s"}]}, 40), ({}, 60)])
def test_all_requests_pause_for_a_quota_by_the_minute(hint, pause, server, monkeypatch):
    """On a clock that only sleeping moves."""
    import anyio

    clock, times, sleep = [0.0], [], anyio.sleep

    async def skip(seconds):
        until = clock[0] + seconds
        await sleep(0.05)
        clock[0] = max(clock[0], until)

    def respond(prompt):
        times.append(clock[0])
        return (429, [{"error": {"message": "Slow down", **hint}}]) if len(times) > 5 and clock[0] < pause else None

    monkeypatch.setattr("posbias.accuracy.readers.http.client.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(anyio, "sleep", skip)
    server.respond, server.headers = respond, {}
    assert totals(ask(server, trials=8, concurrency=4)) == {"correct": 40}
    assert sum(time < pause for time in times) <= 5 + 4 * (1 if hint else 4)


def steps(text, likely):
    """Each token that is the `likely`-th letter from the end is sure of itself, and other letters are not."""
    pieces = re.findall(r" ?\w+|</?think>|.|\n", text)
    verdict = [place for place, piece in enumerate(pieces) if piece.strip() in ("A", "B")][likely]
    tops = [
        [{"token": piece, "logprob": -0.1 if place == verdict else -5.0}, {"token": "C", "logprob": -1.0}]
        for place, piece in enumerate(pieces)
    ]
    return {"content": [{**top[0], "top_logprobs": top} for top in tops]}


@pytest.mark.parametrize(
    ("hidden", "reply", "likely"),
    [
        ("<think>Start with option A. Or B?</think>", "B", -1),
        ("Is it B? ", "B", -1),
        ("", "I read Response A, then Response B. Answer: B", -1),
        ("", "Answer: B, since B has fewer errors than A", -3),
        ("", "B\n\nB is correct, and A is not.", -3),
    ],
)
def test_the_letters_probabilities_are_taken_at_the_verdict(hidden, reply, likely):
    assert label_log_probabilities(steps(hidden + reply, likely), reply, "ABC", []) == [-1, -0.1, -1]
    assert label_log_probabilities(steps(hidden + reply, likely), "Response A or B?", "ABC", []) is None


def test_a_server_that_allows_five_alternatives_is_asked_for_five(server):
    def respond(prompt):
        if server.body["top_logprobs"] > 5:
            return error(400, "top_logprobs must be at most 5")
        status, body = completion(right_letter(prompt))
        top = [{"token": c, "logprob": -0.1 if c == right_letter(prompt) else -4} for c in "ABCD"]
        body["choices"][0]["logprobs"] = {"content": [{"token": right_letter(prompt), "top_logprobs": top}]}
        return status, body

    server.respond = respond
    summary = posbias.retrieve("m", base_url=server.url, task="choice", data=quiz(), trials=8, quiet=True).to_dict()
    assert summary["by_probability"]["overall"] == 1
