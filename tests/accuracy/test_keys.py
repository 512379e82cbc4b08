"""A key goes only where the user sent it, and into no file, page or message."""

import json
import logging
from base64 import b64encode
from urllib.parse import quote

import pytest

import posbias
from posbias.accuracy.readers.http.address import Address
from tests.accuracy.test_server import KEY, ask, mock  # noqa: F401
from tests.mock_server import completion, error, right_answer, serving

OTHERS = {"OPENAI_ORG_ID": "org-mine", "OPENAI_PROJECT_ID": "proj-mine", "OPENAI_CUSTOM_HEADERS": "X-Team: team-mine"}
SECRET = "s3cr3t/Zx+9=="


@pytest.fixture
def server(mock, monkeypatch):  # noqa: F811
    for name, value in {**OTHERS, "MINE": SECRET}.items():
        monkeypatch.setenv(name, value)
    return mock


@pytest.mark.parametrize(
    ("variable", "sent"), [(None, None), ("OPENAI_API_KEY", KEY), ("MINE", SECRET), ("UNSET", None)]
)
def test_another_server_gets_only_the_key_that_is_named(variable, sent, server):
    ask(server, api_key_env=variable)
    assert server.keys == {sent and f"Bearer {sent}"} and "mine" not in "".join(server.heard)


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
        ("https://host.example/api.openai.com", False),
    ],
)
def test_only_openais_own_address_gets_its_variables(url, is_openai, server):
    """Nothing is sent."""
    own = {"OpenAI-Organization": "org-mine", "OpenAI-Project": "proj-mine", "X-Team": "team-mine"}
    assert Address(url, None, {}).headers == ({**own, "Authorization": f"Bearer {KEY}"} if is_openai else {})


def test_a_server_that_wants_a_key_is_answered_with_the_flag(server, cli):
    server.respond = lambda prompt: error(401)
    code, _, messages = cli("retrieve", "m", "--base-url", server.url)
    assert code == 2 and "--api-key-env" in messages and "OPENAI_API_KEY goes only to OpenAI" in messages


def test_a_redirect_is_followed_only_on_the_same_server(server):
    server.script, server.headers = {0: (307, b"")}, {"Location": "/v2/chat/completions"}
    assert ask(server).to_dict()["overall"] == 1 and server.paths[1] == "/v2/chat/completions"
    with serving() as other, pytest.raises(posbias.InputError, match="redirects"):
        server.respond, server.headers = lambda prompt: (307, b""), {"Location": f"{other.url}/chat/completions"}
        ask(server, api_key_env="MINE")
    assert not other.bodies


PLACES = {
    "variable": lambda url: ["--base-url", url, "--api-key-env", "MINE"],
    "body": lambda url: ["--base-url", url, "--extra-body", json.dumps({"api_key": SECRET, "top_k": 1})],
    "nested": lambda url: ["--base-url", url, "--extra-body", json.dumps({"headers": {"X": f"Bearer {SECRET}"}})],
    "any name": lambda url: ["--base-url", url, "--extra-body", json.dumps({"tenant": SECRET})],
    "in a text": lambda url: ["--base-url", url, "--extra-body", json.dumps({"db": f"User=me; Password={SECRET}"})],
    "bare query": lambda url: ["--base-url", f"{url}?{quote(SECRET, safe='')}"],
    "template": lambda url: ["--base-url", url, "--template-options", json.dumps({"token": SECRET})],
    "path": lambda url: ["--base-url", url.replace("/v1", f"/{quote(SECRET, safe='')}/v1")],
    "query": lambda url: ["--base-url", f"{url}?code={quote(SECRET, safe='')}"],
    "password": lambda url: ["--base-url", url.replace("//", f"//me:{quote(SECRET, safe='')}@")],
}


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_sent_and_neither_saved_nor_shown(place, server, cli, tmp_path, caplog):
    basic = b64encode(f"me:{SECRET}".encode()).decode()
    echoes = [SECRET, quote(SECRET, safe=""), quote(SECRET).lower().replace("zx", "Zx"), SECRET.replace("/", "\\/")]
    echo = " ".join([*echoes, f"Basic {basic}"])

    def respond(prompt):
        is_first = right_answer(prompt) in prompt.partition(",\n")[0]
        return completion(right_answer(prompt) if is_first else f"I was sent {SECRET}")

    server.script, server.respond = {1: error(500, echo), 30: error(402, echo)}, respond
    command = ["retrieve", "m", *PLACES[place](server.url), "--items", 5, "--trials", 8, "--retries", 0]
    with caplog.at_level(logging.INFO, "httpx"):
        stopped = cli(*command, "--out", tmp_path)
        saved = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        finished = cli(*command, "--out", tmp_path)
    saved += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert (stopped[0], finished[0]) == (2, 0) and "posbias fix" in finished[1]
    assert any(mark in str([server.heard, server.paths, server.bodies]) for mark in ("s3cr3t", basic))
    for text in (str([stopped, finished]), caplog.text, str(saved)):
        assert "s3cr3t" not in text and basic not in text


@pytest.mark.parametrize("key", ["sk-live-abc123", "gsk_live_abc123"])
def test_a_key_in_place_of_its_name_is_not_shown(key, server, cli):
    command = ["retrieve", "m", "--base-url", server.url, "--items", 5, "--trials", 2, "--api-key-env", key, "--json"]
    shown = cli(*command)
    server.respond = lambda prompt: error(401)
    refused = cli(*command)
    assert refused[0] == 2 and "name" in refused[2] and "abc123" not in str([shown, refused])


def test_a_key_that_is_also_an_answer_is_scored_as_it_is_also_when_saved(server, monkeypatch, tmp_path):
    monkeypatch.setenv("MINE", "ollama")
    server.respond = lambda prompt: completion("It is ollama.")
    data = [{"question": "Which?", "answer": "Ollama", "documents": ["Ollama serves it.", "It rains."]}]
    options = {"task": "qa", "data": data, "items": 2, "positions": 2, "api_key_env": "MINE", "out": tmp_path}
    assert [ask(server, **options).to_dict()["overall"] for _ in range(2)] == [1, 1]


def test_harmless_fields_are_kept_and_a_number_under_a_secret_name_is_not(server):
    body = {"provider": {"order": ["deepinfra/fp8"]}, "stop_tokens": ["<|end|>"], "lora": "org/Llama-3.1-8B-Instruct"}
    summary = ask(server, extra_body={**body, "password": 839201847561}).to_dict()
    assert summary["settings"]["extra_body"] == {**body, "password": "[key]"} and "8392" not in summary["fix_command"]


def test_a_scorer_sees_the_reply_before_it_is_masked(server):
    server.respond = lambda prompt: completion(SECRET)
    result = ask(server, api_key_env="MINE", scorer=lambda reply, answers: reply == SECRET)
    assert result.to_dict()["overall"] == 1 and result.rows[0]["reply"] == "[key]"
