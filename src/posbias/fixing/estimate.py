"""The time and the memory that a fix of the weights will take."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from posbias.accuracy.readers.local import Local
from posbias.corrections.weights.correction import METHODS
from posbias.fixing.fit import fitting, syllabus
from posbias.fixing.options import FixOptions
from posbias.fixing.schema import FitPlan
from posbias.fixing.splits import TEST, TRAIN, VALIDATION
from posbias.models.calling import logits_of
from posbias.models.decoding.generation import as_batch
from posbias.models.dtypes import DTYPES
from posbias.models.families.config import size
from posbias.models.loading.machine import dtype_to_load
from posbias.models.memory import GB, RUNTIME_GB, activation_bytes, free_memory, must_recompute
from posbias.schema import Row

_TIMED_TOKENS, _SEARCHED_SETTINGS = 512, 6
_REPLY_TOKENS = 150
"""A reply takes about as long as reading so many tokens."""
_STEP_PASSES = 2.2
"""A step takes about as long as so many forward passes over its context and its ordinary text."""
_CPU_COPIES, _CPU_CACHE_GB = 3, 1.0
"""Where memory is plentiful, a CPU has the weights so many times. It also keeps what a batch of replies took."""


@dataclass(frozen=True)
class Estimate:
    local: Local
    options: FixOptions
    length: int
    prompts: Mapping[str, Sequence[Row]]
    """Each split has those that are asked or read up to the proof's first look."""
    shards: int
    contexts_a_step: float
    longest_pass: int

    def untimed(self) -> tuple[FitPlan, bool]:
        """Give the plan without its times, and whether the weights can be loaded here."""
        source, machine = self.local.source, self.local.machine
        device = machine.place(source)
        dtype = dtype_to_load(source, machine, device)
        itemsize, free = DTYPES[dtype].itemsize, free_memory(device)
        weights = source.parameter_count() * itemsize // self.shards
        is_frugal = must_recompute(source.config, self.longest_pass, itemsize, device)
        needed = weights + activation_bytes(source.config, self.longest_pass, itemsize, checkpointing=is_frugal)
        if device.type == "cpu":
            needed += int(_CPU_CACHE_GB * GB) + ((_CPU_COPIES - 1) * weights if 10 * weights < free else 0)
        plan: FitPlan = {
            "length": self.length,
            "dtype": dtype,
            "memory_gb": needed / GB + RUNTIME_GB,
            "checkpointing": is_frugal,
            "fit_seconds": None,
            "seconds": None,
        }
        return plan, source.given is not None or bool(machine.device_map) or weights < free

    def timed(self, plan: FitPlan, pace: float, fit_pace: float) -> FitPlan:
        """Add the times, from the tokens that each stage reads. A fit may be faster, by multiplying in 16 bits."""
        options = self.options
        asked = {split: self._tokens(rows) for split, rows in self.prompts.items()}
        asking = asked[TRAIN] + (1 + len(options.methods)) * asked.get(VALIDATION, 0) + 2 * asked[TEST]
        context, fits = self._cost(self.length), 0.0
        for name in options.weight_methods:
            if METHODS[name].is_fitted:
                passes = _STEP_PASSES + plan["checkpointing"]
                fits += options.steps * passes * (self.contexts_a_step * context + 2 * syllabus.WRITTEN_TOKENS)
            else:
                fits += _SEARCHED_SETTINGS * fitting.SEARCH_LESSONS * context
        askers = 1 if self.shards > 1 else self.local.logbook.team.size
        return {**plan, "fit_seconds": fit_pace * fits, "seconds": fit_pace * fits + pace * asking / askers}

    @torch.no_grad()
    def pace(self) -> float:
        """Give the seconds that a token takes in a forward pass. The model must be open."""
        model, prompt = self.local.model, max(self.prompts[TEST], key=lambda row: len(row["tokens"]))
        tokens = as_batch(model, prompt["tokens"].tolist()[:_TIMED_TOKENS])
        for _ in range(2):
            began = time.perf_counter()
            logits_of(model, tokens, last=1).sum().item()
        return (time.perf_counter() - began) / self._cost(tokens.shape[1])

    def _cost(self, tokens: int) -> float:
        """Attention makes each token of a long prompt dearer. It doubles the work at about twelve times the width."""
        return tokens * (1 + tokens / (12 * (size(self.local.source.config, "width") or 1024)))

    def _tokens(self, rows: Sequence[Row]) -> float:
        """A context that is shared is read once."""
        contexts = {(row["part"], row.get("group", -at - 1), row.get("context")): row for at, row in enumerate(rows)}
        replies = sum("prompt" in row for row in rows)
        return sum(self._cost(len(row["tokens"])) for row in contexts.values()) + _REPLY_TOKENS * replies
