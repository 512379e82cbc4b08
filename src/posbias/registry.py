"""The tasks, kernels and corrections of models, each as the name of its file and the words that `--help` has for it.

Nothing is imported here, so that the command line can list them at once.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

TASKS = {
    "kv": "looks up the value of a key",
    "needle": "finds one sentence in a long text",
    "qa": "answers a question from documents",
    "chain": "follows several facts that are all needed",
    "choice": "picks among the options of a question",
    "judge": "says which of two outputs is better",
}
KERNELS = {
    "contribution": "weighs attention by what the values add to the output",
    "attention": "takes the mean attention of the heads",
    "positional": "uses only windows and ALiBi slopes",
    "jacobian": "uses gradients, and so suits any kind of layer",
}
CORRECTIONS = {
    "gains": "fits factors on the attention heads",
    "lora": "fits low-rank changes to the attention layers",
    "rope": "searches for a compression of the rotary positions",
    "bias": "searches for a bonus on the scores of weak positions",
}


def loaded(package: str, names: Iterable[str], attribute: str) -> dict[str, Any]:
    """For each name, the `attribute` of the module that has that name in `package`."""
    return {name: getattr(import_module(f"{package}.{name}"), attribute) for name in names}
