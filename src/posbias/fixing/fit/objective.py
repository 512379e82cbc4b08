"""The terms that a correction is fitted to: finding items, and still reading, replying and writing as before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from posbias.fixing.fit.lessons import Exchange, Lessons
from posbias.fixing.fit.orders import OrderLessons
from posbias.fixing.fit.packing import Reach, fitting_together, reply_logits, reply_losses
from posbias.models.decoding.generation import as_batch
from posbias.models.divergence import divergence, log_probabilities

Part: TypeAlias = Callable[[], Tensor]
"""It takes one pass of the model, and gives that pass's part of a term."""

TERMS = ("finding", "reading", "replying", "writing", "passages")
_TURNS = ("reading", "writing", "replying", "writing")
_UNPACKED_QUESTIONS, _REQUESTS = 2, 8


@dataclass(frozen=True)
class Objective:
    finding: Lessons | OrderLessons
    reading: Lessons
    chats: Sequence[Exchange]
    """Each is a request, and the start of the unchanged model's reply."""
    texts: Sequence[Sequence[int]]
    longest_pass: int
    """So many tokens may be in memory at once."""
    seed: int
    reach: Reach | None = None
    """With this, the questions of a lesson share one pass."""
    passages: Sequence[Sequence[int]] = ()
    """A fit on documents changes how the model predicts text of their kind far more than any other."""

    def terms_of(self, step: int) -> list[str]:
        """Every step finds items and holds any passages. The other terms take turns, and come last."""
        return ["finding", *(["passages"] if self.passages else []), _TURNS[step % len(_TURNS)]]

    def parts(self, model: Any, term: str, step: int, rank: int = 0) -> list[Part]:
        """Call this while the model is unchanged, and each part while it is corrected.

        Each process has other lessons, and as many parts as the others, so that they keep in step.
        """
        generator = np.random.default_rng([self.seed, step, TERMS.index(term), rank])
        if texts := {"writing": self.texts, "passages": self.passages}.get(term):
            tokens = as_batch(model, texts[int(generator.integers(len(texts)))])
            with torch.no_grad():
                before = log_probabilities(model, tokens)
            return [lambda: divergence(before, log_probabilities(model, tokens)).mean()]
        if term == "replying":
            chats = [self.chats[at] for at in generator.permutation(len(self.chats))[:_REQUESTS]]
            passes = [chats] if self.reach else self._passes(chats)
            return [self._as_before(model, exchanges, len(passes)) for exchanges in passes]
        if isinstance(lessons := self.finding if term == "finding" else self.reading, OrderLessons):
            return lessons.parts(model, self.reach, step, [self.seed, rank])
        passes = self._passes(lessons(generator))
        return [partial(self._loss, model, exchanges, len(passes)) for exchanges in passes]

    def _passes(self, lesson: Sequence[Exchange]) -> list[Sequence[Exchange]]:
        if self.reach:
            return [fitting_together(lesson)]
        return [[one] for one in islice(cycle(lesson), _UNPACKED_QUESTIONS)]

    def _loss(self, model: Any, exchanges: Sequence[Exchange], passes: int) -> Tensor:
        return reply_losses(model, exchanges, self.reach).mean() / passes

    def _as_before(self, model: Any, exchanges: Sequence[Exchange], passes: int) -> Part:
        """The first tokens count most, since they settle the form of a reply."""

        def predictions() -> Tensor:
            return reply_logits(model, exchanges, self.reach).log_softmax(dim=-1)

        with torch.no_grad():
            before = predictions()
        shares = torch.cat([torch.arange(1, len(reply) + 1) ** -0.5 for _, reply in exchanges]).to(before.device)
        return lambda: (divergence(before, predictions()) * shares).sum() / shares.sum() / passes
