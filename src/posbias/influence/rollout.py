"""Rollouts: the last position's mass, passed down through every layer's `(1 − λ) I + λ A`."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from posbias.errors import InputError
from posbias.influence.kernels import KERNELS
from posbias.influence.kernels.base import Request, Tile
from posbias.models.anatomy.recording import Pass
from posbias.models.subject import Subject
from posbias.stats.distances import Floats
from posbias.theory.mixing import TOKEN_ENERGY, mixing


class Weighting(NamedTuple):
    """How one rollout weighs the layers."""

    rule: str | float
    """A mixing rule, or a fixed λ."""
    drops_sink: bool = False
    scales: Floats | None = None
    """A factor on each layer's branch."""

    def shares(self, moments: Floats, t: int) -> Floats:
        """λ of layer `t` at each position, `[batch, length]`, from its moments at each."""
        if not isinstance(self.rule, str):
            return np.full(moments.shape[:2], self.rule)
        pooled = moments if self.rule == TOKEN_ENERGY else moments.sum(axis=1, keepdims=True)
        found = mixing(pooled, self.rule, 1.0 if self.scales is None else self.scales[t])
        return np.broadcast_to(found, moments.shape[:2])


class Rolled(NamedTuple):
    profiles: Floats
    """`[batch, schedules, length]`."""
    mixing: Floats
    """`[batch, schedules, layers]`: the mean λ over positions."""
    moments: Floats
    """`[batch, layers, 3]`, summed over positions."""
    first_moments: Floats
    """These are the first position's part of the sums."""


@dataclass(frozen=True)
class Rollout:
    """The options of a command's rollouts."""

    kernel: str
    rule: str = "norm-shapley"
    slopes: Sequence[float] | None = None
    rows: int | None = None
    """How many rows of each kernel to draw. None takes all."""
    drops_sink: bool = False

    def schedule(self, rule: str | float | None = None, scales: Floats | None = None) -> Weighting:
        return Weighting(self.rule if rule is None else rule, self.drops_sink, scales)

    @torch.no_grad()
    def roll(
        self,
        subject: Subject,
        done: Pass,
        schedules: Sequence[Weighting],
        visit: Callable[[int, Floats, Tile], None] | None = None,
    ) -> Rolled:
        """`visit` is shown every tile of every kernel, after its layer and the first schedule's λ."""
        kind, layers = KERNELS[self.kernel], len(subject.blocks)
        if not kind.suits(done, self.slopes):
            raise InputError(
                f"This model's masks or score biases are not those of a {self.kernel} kernel. "
                "Use --kernel contribution."
            )
        keys = [zlib.crc32(tokens.tobytes()) for tokens in done.tokens.cpu().numpy()]
        vectors = np.zeros((len(keys), len(schedules), done.tokens.shape[1]))
        vectors[..., -1] = 1
        means, moments = np.zeros((*vectors.shape[:2], layers)), np.zeros((len(keys), layers, 3))
        first_moments = np.zeros_like(moments)
        arriving: dict[int, Floats | float] = defaultdict(float)  # mass for the input of each layer
        for t in reversed(range(layers)):
            kernel = kind(subject, done, t, self.slopes)
            by_token = kernel.moments()
            moments[:, t], first_moments[:, t] = by_token.sum(axis=1), by_token[:, 0]
            if kernel.mixes:
                shares = np.stack([schedule.shares(by_token, t) for schedule in schedules], axis=1)
                means[..., t] = shares.mean(axis=2)
                request = Request(
                    shares * vectors,
                    [schedule.drops_sink for schedule in schedules],
                    vectors.mean(axis=1),
                    self.rows,
                    [(key, t) for key in keys],
                    partial(visit, t, shares[:, 0]) if visit else None,
                )
                for source, product in zip((t, *kernel.sources), kernel.product(request), strict=True):
                    arriving[source] = arriving[source] + product
                vectors = (1 - shares) * vectors
            vectors = vectors + arriving.pop(t, 0.0)
            del kernel  # which may hold a graph
        return Rolled(vectors, means, moments, first_moments)
