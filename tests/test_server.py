"""Servers on loopback that these tests start: a mock for the faults, and `transformers serve`."""

import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

import posbias
from tests.conftest import without_torch

KEY = "sk-test-0123456789"


def completion(content, reason="stop"):
    return 200, {
        "choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": content}}]
    }


@pytest.fixture
def mock(monkeypatch):
    """Echoes each prompt, which is always right, unless `script` has another response for that request's number."""
    state, lock = SimpleNamespace(script={}, bodies=[], times=[], keys=set(), active=0, most_active=0), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                response = state.script.get(len(state.bodies)) or completion(body["messages"][0]["content"])
                state.bodies.append(body)
                state.times.append(time.monotonic())
                state.keys.add(self.headers["Authorization"])
                state.active += 1
                state.most_active = max(state.most_active, state.active)
            time.sleep(3 if response == "hang" else 0.02)
            with lock:
                state.active -= 1
            if response != "hang":
                self.send_response(response[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "2")
                self.end_headers()
                self.wfile.write(json.dumps(response[1]).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield state
        server.shutdown()


def ask(mock, **options):
    return posbias.retrieve(
        "a-model", base_url=mock.url, **{"trials": 2, "items": 5, "concurrency": 1, "quiet": True, **options}
    )


def test_without_torch_with_bounded_concurrency(mock, tmp_path):
    extra = '{"temperature": null, "reasoning_effort": "low"}'
    flags = [
        "--base-url",
        mock.url,
        "--concurrency",
        "3",
        "--max-new-tokens",
        "900",
        "--extra-body",
        extra,
        "--out",
        str(tmp_path),
    ]
    printed = without_torch(
        f"sys.argv = ['posbias', 'retrieve', 'a-model', *{flags}]\nfrom posbias.cli.main import main\nmain()"
    )
    assert "succeeds everywhere" in printed and "(estimated)" in printed and len(mock.bodies) == 120
    assert 1 < mock.most_active <= 3 and mock.keys == {f"Bearer {KEY}"}
    assert {k: v for k, v in mock.bodies[0].items() if k != "messages"} == {
        "model": "a-model",
        "max_tokens": 900,
        "reasoning_effort": "low",
    }


def test_faults_are_counted_apart_and_failures_are_sent_again(mock, tmp_path):
    mock.script = {
        1: (500, {"error": f"bad {KEY}"}),
        2: completion(None),
        3: completion("Let me", "length"),
        4: completion("no"),
        5: "hang",
    }
    summary = ask(mock, retries=0, timeout=1.5, out=tmp_path).to_dict()
    assert {name: sum(counts) for name, counts in summary["counts"].items()} == {
        "correct": 5,
        "wrong": 1,
        "cut_off": 1,
        "empty": 1,
        "failed": 2,
    }
    assert summary["accuracy"] == [1, 1, 1, 1, 0.5] and summary["verdict"]["shape"] == "unscored"
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert not any(ask(mock, out=tmp_path).to_dict()["counts"]["failed"])
    assert mock.bodies[10:] == [mock.bodies[1], mock.bodies[5]]


def test_retries_honour_retry_after(mock):
    mock.script = {1: (429, {"error": "slow down"})}
    assert ask(mock).to_dict()["accuracy"] == [1] * 5
    assert mock.times[2] - mock.times[1] >= 2


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "refused the key"), (404, "has no model"), (400, "refused the request"), (200, "lack /v1")],
)
def test_a_wrong_key_or_name_stops_at_once(status, words, mock, cli):
    mock.script = {0: (status, {"error": {"message": f"not {KEY}"}})}
    code, out, messages = cli("retrieve", "a-model", "--base-url", mock.url)
    assert (code, len(mock.bodies)) == (2, 1) and words in messages and KEY not in out + messages


def test_a_dry_run_counts_and_sends_nothing(mock, cli, model_folder, tmp_path):
    flags = [
        "--base-url",
        mock.url,
        "--tokenizer",
        model_folder,
        "--trials",
        2,
        "--items",
        5,
        "--out",
        tmp_path / "out",
    ]
    plan = json.loads(cli("retrieve", "a-model", *flags, "--dry-run", "--json")[1])["plan"]
    assert not mock.bodies and not (tmp_path / "out").exists()
    assert "10 requests" in cli("retrieve", "a-model", *flags)[2]
    assert (plan["prompt_tokens"], plan["estimated"]) == (
        sum(len(body["messages"][0]["content"]) for body in mock.bodies),
        False,
    )


@pytest.mark.real
def test_a_real_server_gives_the_local_replies(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    options = {"items": 4, "positions": 2, "trials": 2, "max_new_tokens": 30, "quiet": True}
    local = posbias.retrieve(name, influence_trials=1, **options)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        name,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
    ]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 180
            while "Uvicorn running" not in (said := (tmp_path / "log").read_text()) and not _listens(port):
                assert server.poll() is None and time.monotonic() < deadline, said
                time.sleep(0.3)
            served = posbias.retrieve(name, base_url=f"http://127.0.0.1:{port}/v1", concurrency=1, **options)
        finally:
            server.kill()
    assert [row["reply"] for row in served.rows] == [row["reply"] for row in local.rows]
    assert max(local.to_dict()["accuracy"]) > 0


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
