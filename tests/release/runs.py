"""Small runs that a release saves and later code extends. Their paths are relative to that release's folder."""

import re

import posbias


def reader(prompt):
    """Finds an item in the first half of the prompt. It answers on its second line, where the scorers differ."""
    return "Well.\n" + " ".join(re.findall(r"\w+", prompt[: len(prompt) // 2]))


def lenient(reply, answers):
    return 0.75 if answers[0] in reply else 0.25


def _text(command, **options):
    shared = {"data": "text.jsonl", "length": 10, "dtype": "float32", "batch_size": 1, "quiet": True}
    return lambda count, **more: getattr(posbias, command)("model", prompts=count, **{**shared, **options, **more})


def _retrieve(model, **options):
    return lambda count, **more: posbias.retrieve(model, trials=count, positions=3, quiet=True, **{**options, **more})


LOCAL = {"template": "{context}{question}", "items": 3, "influence_trials": 3}
RUNS = {
    "profile": _text("profile", blank_out=True, blank_out_prompts=1),
    "profile-attention": _text("profile", kernel="attention"),
    "intervene": _text("intervene", scales=0.8),
    "adjoint": _text("adjoint"),
    "birth": _text("birth"),
    "retrieve-local": _retrieve("model", **LOCAL),
    "retrieve-dated": _retrieve("model", tokenizer="dated", **LOCAL),
    "retrieve-kv": _retrieve(reader, length=[150, 400]),
    "retrieve-needle": _retrieve(reader, task="needle", data="text.jsonl", length=200),
    "retrieve-qa": _retrieve(reader, task="qa", data="questions.jsonl", items=4),
    "retrieve-scorer": _retrieve(reader, items=5, scorer=lenient),
}
WRONG = {"retrieve-wrong-document": _retrieve(reader, task="qa", data="short-answer.jsonl", items=3)}
"""Runs whose prompts the first release got wrong."""
