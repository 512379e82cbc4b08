"""Which methods a fix tries."""

from collections.abc import Sequence

from posbias.corrections.prompt import FOR_DOCUMENTS, FOR_OPTIONS
from posbias.errors import InputError
from posbias.registry import CORRECTIONS
from posbias.retrieval.asking import ModelOptions
from posbias.retrieval.options import TaskOptions
from posbias.values import check_choice, listed


def methods_to_try(given: str | Sequence[str] | None, asked: ModelOptions, options: TaskOptions) -> list[str]:
    """Either all change the model, or all change the prompt."""
    has_weights, own = asked.is_local and not options.spec.picks, FOR_OPTIONS if options.spec.picks else FOR_DOCUMENTS
    wanted = ["lora" if has_weights else "prompt"] if given is None else listed(given)
    names = [check_choice("--method", name, (*CORRECTIONS, "prompt", *own)) for name in wanted]
    methods = list(dict.fromkeys(one for name in names for one in (own if name == "prompt" else [name])))
    if not methods:
        raise InputError("fix needs a --method.")
    if weights := [name for name in methods if name in CORRECTIONS]:
        if not has_weights:
            why = f"is not fitted on --task {options.task}" if asked.is_local else "needs the model's weights"
            raise InputError(f"The method {weights[0]} {why}. Pass --method prompt.")
        if weights != methods:
            raise InputError("One fix changes either the model or the prompt. Run it once for each --method.")
    return methods
