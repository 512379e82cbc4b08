"""What a run says that it can cost, against what a server is really sent."""

import re
from zlib import crc32

import pytest

import posbias
from posbias.accuracy.counting import estimated_tokens
from posbias.accuracy.readers.server import Server
from tests.fixing.test_prompts import ranked
from tests.mock_server import completion, right_answer, serving


@pytest.fixture
def server():
    """It counts a third more tokens than the estimate, and is right by chance. `bill` is at a price of 1 and 4."""
    with serving() as state:
        state.tokens, state.reply_tokens = [], 20

        def respond(prompt):
            read, written = round(1.3 * estimated_tokens(prompt)), min(state.reply_tokens, state.body["max_tokens"])
            state.tokens.append((read, written))
            usage = {"prompt_tokens": read, "completion_tokens": written}
            if written < state.reply_tokens:
                return completion("<think>Hm", "length", usage=usage)
            return completion(right_answer(prompt) if crc32(prompt.encode()) % 2 else "no", usage=usage)

        state.respond = respond
        state.bill = lambda: sum(read + 4 * written for read, written in state.tokens) / 1e6
        yield state


def ask(server, command=posbias.retrieve, **options):
    sized = {"items": 6, "positions": 3} if command is posbias.retrieve else {"task": "qa", "data": ranked(600)}
    return command("m", **{"base_url": server.url, "concurrency": 8, "price": "1,4", "quiet": True, **sized, **options})


@pytest.mark.parametrize(
    ("command", "reply_tokens"), [(posbias.retrieve, 20), (posbias.retrieve, 700), (posbias.fix, 700)]
)
def test_a_run_stops_at_its_cost_with_a_result_that_a_higher_one_extends(command, reply_tokens, server, tmp_path):
    server.reply_tokens, most = reply_tokens, 0.06 if command is posbias.retrieve else 0.1
    most *= 1 if reply_tokens == 20 else 6
    if command is posbias.fix:
        respond = server.respond

        def lucky(prompt):
            status, body = respond(prompt)
            if body["choices"][0]["finish_reason"] == "stop" and crc32(prompt.encode()) % 2:
                body["choices"][0]["message"]["content"] = "x" + re.findall(r"Q(\d+)\?", prompt)[-1]
            return status, body

        server.respond = lucky
    options = {"out": tmp_path, **({"method": "both_ends,question_first"} if command is posbias.fix else {})}
    summary = ask(server, command, max_cost=most, **options).to_dict()
    assert summary["stopped"] == "budget" and 0.8 * most < server.bill() <= most and not summary["warnings"]
    assert summary["usage"]["cost"] == pytest.approx(server.bill()) and summary["usage"]["requests"] == len(
        server.tokens
    )
    again = ask(server, command, max_cost=most, **options).to_dict()
    assert again["trials"] - summary["trials"] in (0, 1) and server.bill() <= most
    assert ask(server, command, max_cost=1.4 * most, **options).to_dict()["trials"] > summary["trials"]
    assert server.bill() <= 1.4 * most


def test_replies_that_suddenly_grow_do_not_break_the_bound(server, tmp_path):
    respond = server.respond

    def growing(prompt):
        server.reply_tokens = 20 if len(server.bodies) < 60 else 3000
        return respond(prompt)

    server.respond = growing
    result = ask(server, max_cost=0.1, trials=40, out=tmp_path)
    assert server.bill() <= 0.1 and any("budget is spent" in warning for warning in result.to_dict()["warnings"])
    server.respond, server.reply_tokens = respond, 20
    assert ask(server, trials=40, out=tmp_path).to_dict()["counts"]["failed"] == [0, 0, 0]


def test_a_server_has_a_default_budget_which_spares_the_first_look_and_given_trials(server, monkeypatch):
    monkeypatch.setattr(Server, "default_budget", 30_000)
    summary = ask(server).to_dict()
    assert summary["stopped"] == "budget" and summary["trials"] > 24 and 25_000 < sum(map(sum, server.tokens)) <= 30_000
    monkeypatch.setattr(Server, "default_budget", 100)
    assert [ask(server, trials=trials).to_dict()["trials"] for trials in (None, 30)] == [24, 30]


@pytest.mark.parametrize("command", ["retrieve", "fix"])
def test_the_most_is_said_before_the_first_request(command, server, cli, tmp_path, monkeypatch):
    order, respond = [], server.respond
    monkeypatch.setattr("posbias.runs.logbook.Logbook.tell", lambda _, message: order.append(message))
    server.respond = lambda prompt: order.append(None) or respond(prompt)
    flags = ["m", "--base-url", server.url, "--length", 400, "--positions", 2, "--price", "1,4", "--out", tmp_path]
    assert cli(command, *flags, "--token-budget", "150k", "--concurrency", 16)[0] == 0
    requests, cost = re.match(r"At most ([\d,]+) requests.*cost at most ([\d.]+) at", order[0]).groups()
    assert len(server.tokens) <= int(requests.replace(",", "")) and server.bill() <= float(cost)
    assert float(cost) <= 4 * 0.1536 and "153,600 tokens" in order[0] and sum(map(sum, server.tokens)) <= 153_600


def test_a_dry_run_prices_what_is_then_sent(server):
    plan = ask(server, trials=8, dry_run=True).to_dict()["plan"]
    assert not server.tokens and plan["cost"] == (plan["prompt_tokens"] + 4 * plan["most_new_tokens"]) / 1e6
    rows = ask(server, trials=8).rows
    assert plan["requests"] == 8 * (3 + 2) and plan["prompt_tokens"] > sum(row["token_count"] for row in rows)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_cost": 1, "price": None}, "needs `price`"),
        ({"price": "3"}, "two numbers"),
        ({"price": "1,-2"}, "at least 0"),
        ({"max_cost": 0.001}, "does not cover the fewest trials"),
        ({"token_budget": "lots"}, "whole number"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused_before_any_request(options, words, server):
    with pytest.raises(posbias.InputError, match=words):
        ask(server, **options)
    assert not server.bodies


def test_the_suggested_fix_keeps_the_bound_on_the_cost(server):
    assert "--price 1.0,4.0 --max-cost 0.5" in ask(server, trials=8, max_cost=0.5).to_dict()["fix_command"]


def test_a_fix_that_gets_a_little_more_budget_still_checks_the_server_first(server, tmp_path):
    options = {"method": "both_ends", "out": tmp_path}
    assert ask(server, posbias.fix, token_budget=16_000, **options).to_dict()["stopped"] == "budget"
    server.respond = lambda prompt: completion("Something else.")
    with pytest.raises(posbias.InputError, match="no longer answers"):
        ask(server, posbias.fix, token_budget=22_000, **options)
