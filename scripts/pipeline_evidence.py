"""The figures of docs/order-bias.md, docs/fix-prompt.md and docs/retrieval.md. All take most of a day on one core.

    .venv/bin/python -m scripts.pipeline_evidence DATA OUT [JOB ...]

`DATA` is a folder with llmbar-natural.json and nq-open-oracle.jsonl.gz. The fixes need `llama-server` on the
`PATH`, and start it on loopback. Each job resumes where it stopped, and adds its processor time to `OUT/seconds.csv`.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xopen import xopen

import posbias
from posbias.scoring.words import holds_answer
from tests.accuracy.test_real_servers import running
from tests.gguf_model import write_gguf

MODEL, PORT = "HuggingFaceTB/SmolLM2-360M-Instruct", 18473


def choices(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each question after its passage. The wrong options answer other questions that begin with the same word."""
    generator, answers = np.random.default_rng(0), defaultdict(list)
    for row in rows:
        answers[row["question"].split()[0]].append(row["answers"][0])
    for row in rows:
        passage, pool = row["ctxs"][0]["text"], sorted(set(answers[row["question"].split()[0]]))
        if len(pool) < 50:
            continue
        drawn = map(str, generator.choice(pool, 20, replace=False))
        wrong = [one for one in drawn if not holds_answer(passage, [one]) and not holds_answer(one, row["answers"])]
        yield {
            "question": f"{row['question']}?\n(Hint: {passage})",
            "choices": [row["answers"][0], *wrong[:3]],
            "answer": "A",
        }


@contextmanager
def timed(name: str, out: Path) -> Iterator[None]:
    began = time.process_time()
    try:
        yield
    finally:
        with (out / "seconds.csv").open("a") as file:
            print(name, round(time.process_time() - began), sep=",", file=file)


def main(data: str, out: str, *wanted: str) -> None:
    with xopen(Path(data) / "nq-open-oracle.jsonl.gz") as file:
        questions = list(map(json.loads, file))
    judge = {"task": "judge", "data": Path(data) / "llmbar-natural.json", "max_new_tokens": 16}
    choice = {"task": "choice", "data": list(choices(questions)), "max_new_tokens": 16}
    jobs: dict[str, dict[str, Any]] = {
        **{
            f"qa-{size}-{items}": {
                "model": MODEL.replace("360M", size),
                "task": "qa",
                "data": questions,
                "items": items,
            }
            for size in ("135M", "360M")
            for items in (10, 20)
        },
        "judge": {**judge, "trials": 100},
        "choice": {**choice, "trials": 100},
        "chain": {"task": "chain", "positions": 3, "trials": 24, "influence_trials": 0},
        "fix-judge": judge,
        "fix-choice": choice,
        "fix-qa": {"task": "qa", "data": questions, "items": 5, "positions": 3, "max_new_tokens": 100},
    }
    for name in wanted or jobs:
        folder, weights = Path(out) / name, Path(out) / "model.gguf"
        if not name.startswith("fix"):
            with timed(name, Path(out)):
                print(name, posbias.retrieve(**{"model": MODEL, **jobs[name]}, out=folder), flush=True)
            continue
        if not weights.exists():
            weights.parent.mkdir(parents=True, exist_ok=True)
            write_gguf(MODEL, weights, eight_bits=True)
        flags = ["--offline", "--ctx-size", "4096", "--parallel", "1", "--threads", str(torch.get_num_threads())]
        with running(["llama-server", "--model", weights, *flags], Path(out) / "server.log", PORT) as url:
            print(name, posbias.fix(MODEL, base_url=url, concurrency=1, out=folder, **jobs[name]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
