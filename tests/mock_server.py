"""An OpenAI-compatible server on loopback, whose faults a test scripts."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def right_answer(prompt):
    """Of the tasks kv and needle, if the prompt holds it."""
    if key := re.search(r'for key "(\w+)"', prompt):
        found = re.search(rf'"{key[1]}": "(\w+)"', prompt)
    else:
        found = re.search(r"is (\d{5})\.", prompt)
    return found[1] if found else "It is not in the text."


def completion(content, reason="stop", **more):
    message = {"role": "assistant", "content": content}
    return 200, {"choices": [{"index": 0, "finish_reason": reason, "message": message}], **more}


def error(status, message="no", **fields):
    return status, {"error": {"message": message, **fields}}


@contextmanager
def serving():
    """Answers rightly, unless `script` has a response for the request's number, or `respond(prompt)` gives one.

    A response is a status and a body; or `hang`, which waits for `release`; or `drip`, which sends a byte at a time.
    `respond` finds the whole request in `body`. Each response has the `headers`.
    """
    state = SimpleNamespace(script={}, respond=lambda prompt: None, bodies=[], paths=[], times=[], keys=set())
    state.heard, state.body, state.headers = [], None, {"Retry-After": "1"}
    state.active, state.most_active, state.answered, state.release = 0, 0, 0, threading.Event()
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = body["prompt"] if "prompt" in body else body["messages"][0]["content"]
            right = completion(right_answer(prompt))
            with lock:
                state.body = body
                state.heard.append(str(self.headers))
                response = state.script.get(len(state.bodies)) or state.respond(prompt) or right
                state.bodies.append(body)
                state.paths.append(self.path)
                state.times.append(time.monotonic())
                state.keys.add(self.headers["Authorization"])
                state.active += 1
                state.most_active = max(state.most_active, state.active)
            state.release.wait(60) if response == "hang" else time.sleep(0.005)
            with lock:
                state.active -= 1
                state.answered += 1
            with suppress(OSError):  # the client may have given up
                self.send(*(right if isinstance(response, str) else response), drip=response == "drip")

        def send(self, status, body, drip):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            for header in state.headers.items():
                self.send_header(*header)
            self.end_headers()
            for _ in range(300 * drip):
                self.wfile.write(b" ")
                state.release.wait(0.1)
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield state
        finally:
            state.release.set()
            server.shutdown()
