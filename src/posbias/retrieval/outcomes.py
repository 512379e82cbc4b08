"""From replies to outcomes."""

from collections.abc import Callable, Sequence

import numpy as np

from posbias.errors import InputError, brief, check_number
from posbias.retrieval.scoring import Scorer
from posbias.storage.rows import Measured, Row

Answering = Callable[[Sequence[Row]], Measured]


def scored(answering: Answering, scorer: Scorer) -> Answering:
    """Adds `outcome` and `score`. A reply that never came, or was cut off before the answer, has no score."""

    def judge(prompt: Row, row: Row) -> Row:
        if row["ended"] in ("failed", "empty"):
            return {"error": None, **row, "outcome": row["ended"], "score": None}
        value = scorer(row["reply"], prompt["answers"])
        score = check_number("The scorer's value", float(value) if isinstance(value, bool | np.bool_) else value, 0, 1)
        if row["ended"] == "cut_off" and score == 0:
            return {"error": None, **row, "outcome": "cut_off", "score": None}
        return {"error": None, **row, "outcome": "correct" if score >= 0.5 else "wrong", "score": score}

    return lambda prompts: Measured([judge(*pair) for pair in zip(prompts, answering(prompts).rows, strict=True)])


def from_function(function: Callable[[str], str | None]) -> Answering:
    def reply(prompt: Row) -> Row:
        text = function(prompt["prompt"])
        if not isinstance(text, str | None):
            raise InputError(f"The model function must return text or None, not {brief(text)}.")
        return {"reply": text or "", "ended": "empty" if text is None else "stop"}

    return lambda prompts: Measured([reply(prompt) for prompt in prompts])


def to_retry(rows: Sequence[Row]) -> list[Row]:
    """The rows with failed requests marked as not yet made."""
    return [{k: v for k, v in row.items() if k != "outcome" or v != "failed"} for row in rows]
