"""What posbias can do with a model, and the memory that this takes, from its config alone."""

import numpy as np
import torch

from posbias.errors import InputError, first_line
from posbias.influence.check.schema import CheckSummary
from posbias.influence.heads.measurement import head_counts
from posbias.influence.kernels import attention_kernel
from posbias.influence.papers.adjoint.channels import why_no_channels
from posbias.models.anatomy.checks import failing_as
from posbias.models.anatomy.sites import find_sites
from posbias.models.blocks import why_not
from posbias.models.dtypes import DTYPES
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import Config, context_length, size
from posbias.models.loading.source import ModelSource
from posbias.models.loading.tiny import tiny_copy
from posbias.models.memory import GB, RUNTIME_GB, activation_bytes, pass_tokens
from posbias.models.subject import Subject, tapped

_QUANTISED = "The weights are quantised. Whether they give gradients shows only once they are loaded."


def assessed(source: ModelSource, length: int) -> CheckSummary:
    config, parameters = source.config, source.parameter_count()
    summary: CheckSummary = {
        "kind": "check",
        "profiles": {},
        "support": "not built",
        "reason": None,
        "channels": False,
        "architecture": {
            "family": config.get("model_type"),
            "parameters": parameters,
            **{what: size(config, what) for what in ("layers", "heads", "width")},
            "context": context_length(config),
            "kernel": attention_kernel(alibi_slopes(config)),
        },
        "memory_gb": _memory(config, parameters, length),
        "fix_memory_gb": _memory(config, parameters, pass_tokens(length)),
        "warnings": [_QUANTISED] if config.get("quantization_config") else [],
    }
    try:
        model = tiny_copy(source.hf_config, lambda config, device: source.build(torch.float32, device, config=config))
        with tapped(model, np.random.default_rng(0).integers(4, 256, size=24), source.name) as subject:
            summary["refusals"] = refusals = _refusals(subject)
    except Exception as error:  # a shrunk config can break a family in any way
        if isinstance(error, InputError) and error.__cause__ is None:
            raise
        return {**summary, "reason": first_line(error.__cause__ or error)}
    support = "full" if subject.layers else "gradient only" if refusals["jacobian"] else "jacobian rollout"
    if support == "jacobian rollout":
        summary["architecture"]["kernel"] = "jacobian"
    reason = refusals["jacobian" if support == "gradient only" else "attention_kernels"]
    return {**summary, "support": support, "reason": reason, "channels": not refusals["channels"]}


def _memory(config: Config, parameters: int, length: int) -> dict[str, dict[str, float]]:
    def in_dtype(itemsize: int) -> dict[str, float]:
        weights = parameters * itemsize / GB
        totals = {
            key: weights + RUNTIME_GB + activation_bytes(config, length, itemsize, checkpointing=on) / GB
            for key, on in (("run", False), ("checkpointed", True))
        }
        return {"weights": weights, **totals}

    return {name: in_dtype(DTYPES[name].itemsize) for name in ("float32", "bfloat16")}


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
