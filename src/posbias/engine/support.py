"""What posbias can do with a model, and the memory that this takes, from its config alone."""

from typing import Any

import numpy as np
import torch

from posbias.errors import InputError, first_line
from posbias.families.alibi import alibi_slopes
from posbias.families.config import Config, context_length, size
from posbias.measure.channels import why_no_channels
from posbias.measure.heads import head_counts
from posbias.measure.kernels import attention_kernel
from posbias.models.blocks import why_not
from posbias.models.checks import failing_as
from posbias.models.dtypes import DTYPES
from posbias.models.memory import GB, PASS_GROWTH, activation_bytes
from posbias.models.sites import find_sites
from posbias.models.source import ModelSource
from posbias.models.subject import Subject, tapped
from posbias.models.tiny import tiny_copy
from posbias.runs.run import Run

_RUNTIME_GB = 0.7  # Python, torch and the compiled kernels


def assessed(run: Run, source: ModelSource) -> dict[str, Any]:
    """The findings of `posbias check`."""
    length = run.settings["length"]
    config, parameters = source.config, source.parameter_count()
    if config.get("quantization_config"):
        run.warn("The weights are quantised. Whether they give gradients shows only once they are loaded.")
    memory, fitting = (_memory(config, parameters, tokens) for tokens in (length, PASS_GROWTH * length))
    support = _support(source)
    kernel = "jacobian" if support["support"] == "jacobian rollout" else attention_kernel(alibi_slopes(config))
    architecture = {
        "family": config.get("model_type"),
        "parameters": parameters,
        **{what: size(config, what) for what in ("layers", "heads", "width")},
        "context": context_length(config),
        "kernel": kernel,
    }
    return {**support, "architecture": architecture, "memory_gb": memory, "fix_memory_gb": fitting}


def _memory(config: Config, parameters: int, length: int) -> dict[str, dict[str, float]]:
    def in_dtype(itemsize: int) -> dict[str, float]:
        weights = parameters * itemsize / GB
        totals = {
            key: weights + _RUNTIME_GB + activation_bytes(config, length, itemsize, checkpointing=on) / GB
            for key, on in (("run", False), ("checkpointed", True))
        }
        return {"weights": weights, **totals}

    return {name: in_dtype(DTYPES[name].itemsize) for name in ("float32", "bfloat16")}


def _support(source: ModelSource) -> dict[str, Any]:
    tokens = np.random.default_rng(0).integers(4, 256, size=24)
    try:
        model = tiny_copy(source.hf_config, lambda config, device: source.build(torch.float32, device, config=config))
        with tapped(model, tokens, source.name) as subject:
            refusals = _refusals(subject)
        support = "full" if subject.layers else "gradient only" if refusals["jacobian"] else "jacobian rollout"
        reason = refusals["jacobian" if support == "gradient only" else "attention_kernels"]
        return {"support": support, "reason": reason, "channels": not refusals["channels"], "refusals": refusals}
    except Exception as error:  # a shrunk config can break a family in any way
        if isinstance(error, InputError) and error.__cause__ is None:
            raise
        return {"support": "not built", "reason": first_line(error.__cause__ or error), "channels": False}


def _refusals(subject: Subject) -> dict[str, str | None]:
    def gains() -> None:
        with failing_as("its attention cannot be tapped"):
            find_sites(subject.model)

    no_jacobian = why_not(subject.mixers)
    return {
        "depth": None if subject.blocks else subject.why_no_layers,
        "attention_kernels": subject.why_no_layers,
        "jacobian": no_jacobian,
        "intervene": None if subject.layers else no_jacobian,
        "heads": why_not(lambda: head_counts(subject)),
        "pathways": None if subject.layers else why_not(subject.attention_route),
        "channels": why_no_channels(subject),
        "gains": why_not(gains),
    }
