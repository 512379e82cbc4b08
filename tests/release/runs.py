"""Small runs that a release saves and later code opens. Their paths are relative to that release's folder."""

import re
from unittest import mock

import posbias


def reader(prompt):
    """Finds an item in the first half of the prompt. It answers on its second line, where the scorers differ."""
    return "Well.\n" + " ".join(re.findall(r"\w+", prompt[: len(prompt) // 2]))


def greeter(prompt):
    """Always right in the task kv, after a greeting."""
    key = re.search(r'for key "(\w+)"', prompt)[1]
    return "Sure, I can look that up!\n\n" + re.search(rf'"{key}": "(\w+)"', prompt)[1]


def _text(command, **options):
    shared = {"data": "text.jsonl", "length": 10, "dtype": "float32", "batch_size": 1, "quiet": True}
    return lambda count, **more: getattr(posbias, command)("model", prompts=count, **{**shared, **options, **more})


def _retrieve(model, **options):
    return lambda count, **more: posbias.retrieve(model, trials=count, positions=3, quiet=True, **{**options, **more})


def _fix_weights(count, **more):
    small = mock.patch.multiple("posbias.fixing.harm", READING_QUESTIONS=8, READING_ITEMS=2)
    options = {"method": "lora,rope", "steps": 1, "trials": 8, "positions": 2, "items": 4, "max_new_tokens": 1}
    with small, mock.patch("posbias.fixing.choice.best", lambda _: "lora"):  # a random model finds nothing
        return posbias.fix("model", quiet=True, **options, **more)


LOCAL = {"template": "{context}{question}", "items": 3, "influence_trials": 3, "max_new_tokens": 4}
RUNS = {
    "profile": _text("profile", blank_out=True, blank_out_prompts=1),
    "intervene": _text("intervene", scales=0.8),
    "adjoint": _text("adjoint"),
    "birth": _text("birth"),
    "retrieve-local": _retrieve("model", **LOCAL),
    "retrieve-kv": lambda count, **more: _retrieve(greeter, items=4)(4 * count, **more),
    "retrieve-needle": _retrieve(reader, task="needle", data="text.jsonl", length=200),
    "retrieve-qa": _retrieve(reader, task="qa", data="questions.jsonl", items=4),
    "fix": _fix_weights,
    "fix-prompt": lambda _, **more: posbias.fix(reader, task="kv", items=4, trials=10, quiet=True, **more),
    "train": lambda count, **more: posbias.train("model", steps=1, length=10, prompts=count, quiet=True, **more),
    "study": lambda count, **more: posbias.study(
        models="model", data="text.jsonl", lengths=8, tables=3, prompts=count, dtype="float32", quiet=True, **more
    ),
}
