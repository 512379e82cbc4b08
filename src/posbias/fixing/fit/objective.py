"""The three terms that a correction is fitted to: finding items, and still reading and writing as before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posbias.corrections.weights.base import Switch
from posbias.fixing.fit.lessons import Exchange, Lessons
from posbias.fixing.fit.packing import can_pack, fitting_together, reply_losses
from posbias.models.decoding.generation import as_batch
from posbias.models.divergence import divergence, log_probabilities

TERMS = ("finding", "reading", "writing")
READING_EVERY, _UNPACKED_QUESTIONS = 2, 2


@dataclass
class Objective:
    """Each term of a step depends on the seed and the step alone, so any process can take any term."""

    model: Any
    finding: Lessons
    reading: Lessons
    texts: Sequence[Sequence[int]]
    length: int
    """The tokens of the longest prompts of the lessons."""
    seed: int

    def __post_init__(self) -> None:
        self._packs = can_pack(self.model, self.finding(np.random.default_rng(self.seed)))

    def loss(self, term: str, step: int, switch: Switch, use: Callable[[Tensor], None] = lambda _: None) -> float:
        """`use` gets each part of the loss while the correction is still on, as a checkpointed backward pass needs."""
        generator = np.random.default_rng([self.seed, step, TERMS.index(term)])
        if term == "reading" and step % READING_EVERY:
            return 0.0
        if term == "writing":
            tokens = as_batch(self.model, self.texts[int(generator.integers(len(self.texts)))])
            with switch(False), torch.no_grad():
                before = log_probabilities(self.model, tokens)
            with switch(True):
                use(loss := divergence(before, log_probabilities(self.model, tokens)).mean())
            return loss.item()
        passes = self._passes((self.finding if term == "finding" else self.reading)(generator))
        total = 0.0
        with switch(True):
            for exchanges in passes:
                use(loss := reply_losses(self.model, exchanges).mean() / len(passes))
                total += loss.item()
        return total

    def _passes(self, lesson: Sequence[Exchange]) -> list[Sequence[Exchange]]:
        return [fitting_together(lesson)] if self._packs else [[one] for one in lesson[:_UNPACKED_QUESTIONS]]
