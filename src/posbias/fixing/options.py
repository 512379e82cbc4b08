"""The options that only `fix` has."""

from collections.abc import Sequence
from dataclasses import dataclass

from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task
from posbias.corpus.sources import Data
from posbias.corrections.prompts.base import DocumentMethod
from posbias.corrections.prompts.correction import METHODS as PROMPT_METHODS
from posbias.errors import InputError
from posbias.registry import WEIGHT_METHODS
from posbias.values import check_choice, listed


@dataclass(frozen=True)
class FixOptions:
    task: str
    methods: Sequence[str]
    trials: int | None
    """Without a number, the data decides."""
    steps: int
    max_harm: float
    text: Data
    is_own_task: bool
    """Otherwise the weights are fitted and chosen on built-in look-ups."""
    seed: int

    @property
    def weight_methods(self) -> list[str]:
        return of_weights(self.methods)

    @property
    def prompt_methods(self) -> list[str]:
        return [name for name in self.methods if name in PROMPT_METHODS]

    @property
    def has_validation(self) -> bool:
        """A single change of the weights has no rival to be ranked against."""
        return len(self.methods) > 1 or not self.weight_methods

    @property
    def lessons(self) -> int:
        """A fit learns from so many of the user's questions."""
        return min(max(8 * self.steps, 16), 960)


def methods_to_try(given: str | Sequence[str] | None, task: Task, reader: type[Reader]) -> list[str]:
    of_prompt = [name for name, method in PROMPT_METHODS.items() if method.corrects in task.correctable]
    can_fit = reader.has_weights and "weights" in task.correctable
    wanted = ["lora" if can_fit and task.correctable[0] == "weights" else "prompt"] if given is None else listed(given)
    names = [check_choice("--method", name, (*WEIGHT_METHODS, "prompt", *of_prompt)) for name in wanted]
    methods = list(dict.fromkeys(one for name in names for one in (of_prompt if name == "prompt" else [name])))
    if not methods:
        raise InputError("fix needs a --method.")
    if (weights := of_weights(methods)) and not can_fit:
        why = "is not fitted on this --task" if reader.has_weights else "needs the model's weights"
        raise InputError(f"The method {weights[0]} {why}. Pass --method prompt.")
    return methods


def of_weights(methods: Sequence[str]) -> list[str]:
    return [name for name in methods if name in WEIGHT_METHODS]


def starts_from_ranking(methods: Sequence[str]) -> bool:
    """All candidates are judged on the same prompts: at every slot, or else in each row's own ranking.

    A change of the weights is best seen at every slot. But there the order says nothing about which document is best.
    """
    of_prompt = (PROMPT_METHODS[name] for name in methods if name in PROMPT_METHODS)
    changes = [method for method in of_prompt if issubclass(method, DocumentMethod) and method.corrects == "documents"]
    return any(change.needs_ranking or not of_weights(methods) for change in changes)
