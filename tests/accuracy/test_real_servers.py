"""`retrieve` against real servers that these tests start on loopback: `transformers serve` and llama.cpp's."""

import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import posbias
from tests.gguf_model import write_gguf

pytestmark = pytest.mark.real

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS = {"items": 4, "positions": 2, "trials": 2, "max_new_tokens": 24, "quiet": True}


@pytest.fixture(scope="module")
def local():
    result = posbias.retrieve(NAME, influence_trials=0, **OPTIONS)
    assert max(result.to_dict()["accuracy"]) > 0 and result.to_dict()["settings"]["shared_prefix"]
    return result


@contextmanager
def running(command, log_path, port=0):
    """Yields the address of the server that `command` starts."""
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    command, url = [*command, "--host", "127.0.0.1", "--port", str(port)], f"http://127.0.0.1:{port}"
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 180
            while not is_healthy(url):
                assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.3)
            yield f"{url}/v1"
        finally:
            server.kill()


def is_healthy(url):
    with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
        return True
    return False


def replies(result):
    return [row["reply"] for row in result.rows]


@pytest.mark.slow
def test_transformers_serve_gives_the_local_replies(local, tmp_path):
    command = [Path(sys.executable).with_name("transformers"), "serve", NAME, "--dtype", "float32"]
    with running(command, tmp_path / "log") as url:
        assert replies(posbias.retrieve(NAME, base_url=url, concurrency=1, **OPTIONS)) == replies(local)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp's llama-server is not on the PATH")
def test_llama_cpp_gives_the_local_replies_and_counts(local, tmp_path):
    write_gguf(NAME, tmp_path / "model.gguf")
    flags = ["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    with running(["llama-server", "--model", tmp_path / "model.gguf", "--offline", *flags], tmp_path / "log") as url:
        chat = posbias.retrieve("any", base_url=url, **OPTIONS)
        short = {**OPTIONS, "trials": 1, "max_new_tokens": 6}
        bare = posbias.retrieve("any", base_url=url, chat_template=False, tokenizer=NAME, **short)
        longer = posbias.retrieve("any", base_url=url, **{**short, "items": None, "length": [150, 2000]}).to_dict()
    assert replies(chat) == replies(local)
    assert [row["server_tokens"] for row in chat.rows] == [row["token_count"] for row in local.rows]
    assert [row["server_tokens"] for row in bare.rows] == [row["token_count"] for row in bare.rows]
    local_bare = posbias.retrieve(NAME, chat_template=False, influence_trials=0, **short)
    assert replies(bare) == replies(local_bare)
    assert longer["lengths_left_out"] == [2000] and "exceeds the available context" in " ".join(longer["warnings"])
