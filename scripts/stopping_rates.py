"""How often the default `retrieve` and `fix` find what is there, by seeded simulation: the table of docs/evidence.md.

    .venv/bin/python -m scripts.stopping_rates [RUNS] [CASE ...]

The real commands run on 1,000 questions. The model is made up, its replies are scored by a plain comparison, and
nothing is drawn or saved.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import ndtri

import posbias
from posbias.accuracy.tasks.base import by_score

QUESTIONS, ACCURACY = 1000, 0.8
BARE = [{"question": f"Q{n}?", "answer": f"x{n}", "context": f"It is x{n}."} for n in range(QUESTIONS)]
RANKED = [
    {**row, "context": None, "documents": [row["context"] if k == n % 3 else f"No {k} at all." for k in range(8)]}
    for n, row in enumerate(BARE)
]


def luck(*keys: object) -> float:
    """Give a normal draw that the keys decide."""
    return float(ndtri((int.from_bytes(blake2b(repr(keys).encode(), digest_size=4).digest()) + 0.5) / 2**32))


def reader(seed: int, curve: Sequence[float], shared: float) -> Callable[[str, list[str]], str]:
    """It is right with the chances of `curve`, among five passages. A question's own luck is 40% of a reply's.

    Another `shared` part is that of the context, of its group of contexts, and of the slot in that group, alike.
    """

    def reply(question: str, documents: list[str]) -> str:
        if (passage := f"It is x{question[1:-1]}.") not in documents:
            return "no"
        slot, group = documents.index(passage), sorted(documents)
        common = luck(seed, documents) + luck(seed, group) + luck(seed, group, slot)
        draw = 0.4**0.5 * luck(seed, question) + (shared / 3) ** 0.5 * common
        return passage if draw + (0.6 - shared) ** 0.5 * luck(seed, question, slot) < ndtri(curve[slot]) else "no"

    return reply


def retrieval(seed: int, dip: float, shared: float) -> dict[str, Any]:
    curve = np.array([ACCURACY, ACCURACY, ACCURACY - dip, ACCURACY, ACCURACY])
    with unsaved():
        summary: Any = posbias.retrieve(reader(seed, curve, shared), task="qa", data=BARE, items=5, quiet=True)
    truths = {"overall": curve.mean(), "worst": curve.min(), "gap": dip, "lost_to_context": dip / 5}
    held = {name: holds(summary[f"{name}_interval"], truth) for name, truth in truths.items()}
    held["slot"] = holds(summary["accuracy_interval"][2], curve[2])
    return {"reported": summary["verdict"]["shape"] != "no difference", "held": held, "summary": summary}


def asker(seed: int, gain: float) -> Callable[[str], str]:
    """Each change of the prompt changes a quarter of the answers, and only `question_first` has the `gain`.

    Cutting documents loses five points.
    """
    base = 0.6

    def reply(prompt: str) -> str:
        number = int(re.findall(r"Question: Q(\d+)", prompt)[-1])
        documents = re.findall(r"Document \d+\. (.*)", prompt)
        is_right = luck(seed, number) < ndtri(base)
        is_asked_first = prompt.count("Question: Q") == 2 and len(documents) == 8
        if is_asked_first or documents != RANKED[number]["documents"]:
            change = gain if is_asked_first else -0.05 if len(documents) < 8 else 0
            flips = (0.25 - change) / 2 / base if is_right else (0.25 + change) / 2 / (1 - base)
            is_right ^= luck(seed, prompt) < ndtri(flips)
        return f"x{number}" if is_right else "no"

    return reply


def fixing(seed: int, gain: float, method: str) -> dict[str, Any]:
    with unsaved(), TemporaryDirectory() as out:
        summary: Any = posbias.fix(asker(seed, gain), task="qa", data=RANKED, method=method, out=out, quiet=True)
    proof = summary["candidates"]["question_first"].get("proof")
    held = {"gain": holds(proof["change"]["overall_interval"], gain)} if proof else {}
    return {
        "reported": summary["chosen"] == "question_first" if gain else summary["chosen"] != "none",
        "held": held,
        "summary": summary,
    }


def holds(interval: Sequence[float], truth: float) -> bool:
    return bool(interval[0] - 1e-9 <= truth <= interval[1] + 1e-9)


@contextmanager
def unsaved() -> Iterator[None]:
    """Matching words takes most of a run's time, and these replies and passages need none of its care."""

    def graded(task: object, answer: str, row: dict[str, Any], *_: object, **__: object) -> dict[str, Any]:
        return {**by_score(float(row["answers"][0] in answer)), "right_by": []}

    with (
        patch("posbias.runs.run.Run.finish", lambda run, summary: summary),
        patch("posbias.runs.run.write_rows", lambda *_: None),
        patch("posbias.accuracy.tasks.base.Task.graded", graded),
        patch("posbias.accuracy.tasks.qa.holds_answer", lambda text, answers: f" {answers[0]}." in text),
    ):
        yield


CASES = {
    "dip-60": partial(retrieval, dip=0.6, shared=0),
    "dip-20": partial(retrieval, dip=0.2, shared=0),
    "dip-20-shared": partial(retrieval, dip=0.2, shared=0.3),
    "flat": partial(retrieval, dip=0, shared=0),
    "flat-shared": partial(retrieval, dip=0, shared=0.3),
    "gain-10-alone": partial(fixing, gain=0.1, method="question_first"),
    "gain-10": partial(fixing, gain=0.1, method="prompt"),
    "useless": partial(fixing, gain=0, method="prompt"),
}


def main(runs: str = "300", *names: str) -> None:
    print("| Case | Reported | Mean trials | Stopped early | Lowest coverage of those |")
    for name in names or CASES:
        results = [CASES[name](seed) for seed in range(int(runs))]
        early = [one["held"] for one in results if one["summary"]["stopped"] == "clear" and one["held"]]
        coverage = {key: np.mean([held[key] for held in early]) for key in (early[0] if early else ())}
        reported, trials = np.mean([(one["reported"], one["summary"]["trials"]) for one in results], axis=0)
        lowest = f"{min(coverage.values()):.1%} ({min(coverage, key=coverage.get)})" if coverage else ""
        print(f"| {name} | {reported:.1%} | {trials:.0f} | {len(early)} | {lowest} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
