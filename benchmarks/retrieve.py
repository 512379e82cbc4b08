"""`retrieve --task qa` with ten passages, against a plain loop over `generate` and against llama.cpp, in float32.

Ours is the whole call, with its self-check and log-probabilities, but without the influence and the baselines. The
others get its prompts and limits. The server gets the questions of a context in a row, so that its cache serves them.
"""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from benchmarks.common import SHARED, verdict
from posbias.accuracy.readers.local import DEFAULT_MODEL
from posbias.schema import Row
from tests.accuracy.test_real_servers import running
from tests.gguf_model import write_gguf

DATA = SHARED / "data" / "nq-open-oracle.jsonl.gz"
if not DATA.exists():
    print(f"retrieve is skipped, since there is no {DATA}")
    sys.exit()
tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
options = {"tokenizer": tokenizer, "task": "qa", "data": DATA, "influence_trials": 0, "baselines": False, "quiet": True}
posbias.retrieve(model, trials=1, items=2, positions=2, **options)  # imports and warms up

began = time.perf_counter()
rows = posbias.retrieve(model, trials=15, **options).rows
ours = time.perf_counter() - began
rows = sorted(rows, key=lambda row: (row["group"], row["context"]))
print(f"retrieve, {len(rows)} prompts: {ours:.0f} s", flush=True)


def against(name: str, reply: Callable[[Row], str], least: float) -> None:
    began = time.perf_counter()
    same = sum(reply(row) == row["reply"] for row in rows)
    seconds = time.perf_counter() - began
    print(f"{name} ({same} replies equal): {seconds:.0f} s: {verdict(seconds / ours, least)}", flush=True)


def generated(row: Row) -> str:
    tokens = torch.from_numpy(row["tokens"])[None]
    limit = row["max_new_tokens"]
    output = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=limit, do_sample=False)
    return tokenizer.decode(output[0, tokens.shape[1] :], skip_special_tokens=True)


def served(row: Row) -> str:
    body = {"messages": [{"role": "user", "content": row["prompt"]}], "max_tokens": row["max_new_tokens"]}
    response = httpx.post(f"{url}/chat/completions", json={**body, "temperature": 0}, timeout=600, trust_env=False)
    read.append(response.json()["timings"]["prompt_n"])
    return response.json()["choices"][0]["message"]["content"]


against("plain loop", generated, 4)
read: list[int] = []
if shutil.which("llama-server"):
    with TemporaryDirectory() as folder:
        write_gguf(DEFAULT_MODEL, weights := Path(folder, "model.gguf"))
        flags = ["--offline", "--ctx-size", "8192", "--parallel", "1", "--threads", str(torch.get_num_threads())]
        flags += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
        with running(["llama-server", "--model", weights, *flags], Path(folder, "server.log")) as url:
            against("llama-server", served, 1)
    print(
        f"Its cache left it {sum(read) / sum(row['token_count'] for row in rows):.0%} of the prompts' tokens to read."
    )
