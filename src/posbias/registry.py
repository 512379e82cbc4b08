"""Where everything that can be added is listed. Nothing is imported here, so the command line can list it at once.

A task, a reader, a kernel or a method is entered under the name of its file, with the words that `--help` has for it.
"""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

TASKS = {
    "kv": "looks up the value of a key",
    "needle": "finds one sentence in a long text",
    "qa": "answers a question from documents",
    "chain": "follows several facts that are all needed",
    "choice": "picks among the options of a question",
    "judge": "says which of two outputs is better",
    "tools": "calls the right one of many tools",
    "chat": "remembers a fact or an instruction from earlier in a conversation",
}
READERS = {
    "server": "asks an OpenAI-compatible server",
    "function": "calls a function",
    "local": "runs a model on this machine",
}
"""The first that accepts the options is used. The last accepts all."""
KERNELS = {
    "contribution": "weighs attention by what the values add to the output",
    "attention": "takes the mean attention of the heads",
    "positional": "uses only windows and ALiBi slopes",
    "jacobian": "uses gradients, and so suits any kind of layer",
}
WEIGHT_METHODS = {
    "gains": "fits factors on the attention heads",
    "lora": "fits low-rank changes to the attention layers",
    "rope": "searches for a compression of the rotary positions",
    "bias": "searches for a bonus on the scores of weak positions",
}
PROMPT_METHODS = {
    "both_ends": "puts the best documents at both ends, and the worst in the middle",
    "reorder": "puts the best documents where the measured curve is highest",
    "fewer": "keeps the better half of the documents",
    "fewest": "keeps only the best few documents",
    "question_first": "also puts the question before the documents",
    "repeat": "sends the documents and the question twice",
    "attention": "ranks the documents again, by the model's calibrated attention",
    "by_match": "puts the tools in the order of how well they match the request",
    "shortlist": "keeps only the five tools that best match the request",
    "remind": "repeats, in the last message, the two earlier ones of the user that best match it",
    "recap": "repeats, in the last message, all earlier ones of the user",
    "swap": "asks in both orders, and calls a disagreement a tie",
    "vote": "asks once for each rotation of the options, and takes a vote",
    "likeliest": "takes the letter with the highest probability, instead of reading the reply",
    "prior": "takes the likeliest letter after subtracting each letter's own appeal",
}
METHODS = {**WEIGHT_METHODS, **PROMPT_METHODS}
CHOICES: Mapping[str, Mapping[str, str]] = {"task": TASKS, "kernel": KERNELS, "method": METHODS}
"""The options whose values are listed here."""

FEATURES = {
    "retrieve": "accuracy.retrieve",
    "fix": "fixing",
    "compare": "accuracy.compare",
    "profile": "influence.profile",
    "intervene": "influence.intervene",
    "adjoint": "influence.papers.adjoint",
    "study": "influence.papers.study",
    "check": "influence.check",
    "predict": "theory.predict",
    "birth": "influence.papers.birth",
    "train": "training.train",
    "monitor": "training.monitor",
}
"""For each kind of result, the package that has its `schema` and its `page`."""
COMMANDS = {name: f"{package}.command" for name, package in FEATURES.items() if name != "monitor"}
COMMANDS["report"] = "runs.report"
"""For each command, the module that has the function of its name."""


def described(entries: Mapping[str, str]) -> str:
    """Give a sentence for each entry."""
    return " ".join(f"`{name}` {does}." for name, does in entries.items())


def loaded(package: str, names: Iterable[str], attribute: str) -> dict[str, Any]:
    """For each name, give the `attribute` of the module that has that name in `package`."""
    return {name: getattr(import_module(f"{package}.{name}"), attribute) for name in names}
