"""The figures of docs/evidence.md. All take hours on one core.

    .venv/bin/python -m scripts.pipeline_evidence DATA OUT [JOB ...]

`DATA` is a folder with llmbar-natural.json, llmbar-with-replies.jsonl.gz and nq-open-oracle.jsonl.gz. Each job resumes
where it stopped, and adds its processor time to `OUT/seconds.csv`.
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
from xopen import xopen

import posbias
from posbias.scoring.words import holds_answer

MODEL, SMALLER = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"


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
                **({"influence_trials": 0} if (size, items) == ("360M", 20) else {}),
            }
            for size in ("135M", "360M")
            for items in (10, 20)
        },
        "judge": {**judge, "trials": 100},
        "choice": {**choice, "trials": 100},
        "chain": {"task": "chain", "positions": 3, "trials": 24, "influence_trials": 0},
        "fix-judge": {**judge, "data": Path(data) / "llmbar-with-replies.jsonl.gz"},
        "fix-choice": choice,
        "fix-qa": {"model": SMALLER, "task": "qa", "data": questions, "items": 5, "method": "prompt"},
    }
    for name in wanted or jobs:
        command = posbias.fix if name.startswith("fix") else posbias.retrieve
        with timed(name, Path(out)):
            print(name, command(**{"model": MODEL, **jobs[name]}, out=Path(out) / name), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
