"""An architecture as far as rollout sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posbias.models.families.layers import LayerType
from posbias.stats.distances import Floats
from posbias.theory.kernels import Alibi, ByDistance, Chunked, PositionalKernel, rope_scores
from posbias.theory.rollout import last_position, rollout, through_layer

_MOST_DEPTHS, _DEPTHS_IF_ORDER_MATTERS = 128, 12


@dataclass(frozen=True, eq=False)
class Design:
    length: int
    mixing: Floats  # [layers]
    layer_types: tuple[LayerType, ...]
    half_life: int
    """That of each `decay` layer which has none of its own."""
    slopes: Floats  # [layers, heads], like the next two
    diagonal: Floats
    weights: Floats
    causal: bool = True
    temperature: float = 1.0
    rope: tuple[tuple[float, ...], ...] = ()
    """Each layer's frequencies; none for a layer without RoPE."""
    rope_strength: float = 0.0
    distance_scores: Floats | None = None

    @cached_property
    def kernels(self) -> list[PositionalKernel | Chunked]:
        """Equal layers share one object."""
        made: dict[object, PositionalKernel | Chunked] = {}
        kernels = []
        for t, kind in enumerate(self.layer_types):
            heads = self.slopes[t] / self.temperature, self.diagonal[t] / self.temperature, self.weights[t]
            rope = self.rope[t] if self.rope and self.rope_strength else ()
            key = (np.array(heads).tobytes(), kind, rope) if kind.attends else kind
            if key not in made:
                made[key] = self._attention(kind, heads, rope) if kind.attends else self._without_heads(kind)
            kernels.append(made[key])
        return kernels

    def _attention(
        self, kind: LayerType, heads: tuple[Floats, Floats, Floats], rope: tuple[float, ...]
    ) -> PositionalKernel | Chunked:
        scores = self._scores(rope, min(kind.size or self.length, self.length))
        kernel = (
            Alibi(*heads, window=kind.size, causal=self.causal)
            if scores is None
            else ByDistance(scores / self.temperature, *heads, window=kind.size, causal=self.causal)
        )
        return Chunked(kernel, kind.size) if kind.kind == "chunk" and kind.size else kernel

    def _without_heads(self, kind: LayerType) -> PositionalKernel:
        if kind.kind == "decay":
            return Alibi(np.log(2) / (kind.size or self.half_life))
        return Alibi(window=kind.size or 1)

    @property
    def windows(self) -> tuple[int | None, ...]:
        return tuple(size if kind == "window" else None for kind, size in self.layer_types)

    @property
    def uses_half_life(self) -> bool:
        return LayerType("decay") in self.layer_types

    def _scores(self, rope: tuple[float, ...], count: int) -> Floats | None:
        if not rope and self.distance_scores is None:
            return None
        scores = self.rope_strength * rope_scores(np.array(rope), count) if rope else np.zeros(count)
        if self.distance_scores is not None:  # its last score holds for all greater distances
            scores += self.distance_scores[np.minimum(np.arange(count), len(self.distance_scores) - 1)]
        return scores

    @property
    def commutes(self) -> bool:
        """Whether all layers have one kernel, so that their order does not matter."""
        return len({id(kernel) for kernel in self.kernels}) == 1

    @property
    def has_position(self) -> bool:
        return bool(self.slopes.any() or (self.rope_strength and any(self.rope)) or self.distance_scores is not None)

    def profile(self, mixing: Floats | float | None = None) -> Floats:
        """Under the design's own mixing, or another."""
        schedule = np.broadcast_to(self.mixing if mixing is None else mixing, len(self.mixing))
        return rollout(self.kernels, schedule, self.length)

    def without_content(self) -> "Design":
        return replace(self, diagonal=np.zeros_like(self.diagonal))

    def without_position(self) -> "Design":
        return replace(self, slopes=np.zeros_like(self.slopes), rope=(), distance_scores=None)

    def by_depth(self) -> Iterator[tuple[int, Floats]]:
        """Some depths up to the full one, each with the profile of a model that ends there."""
        layers = len(self.mixing)
        count = _MOST_DEPTHS if self.commutes else max(min(_DEPTHS_IF_ORDER_MATTERS * 65_536 // self.length, 32), 4)
        depths = sorted({-(-layers * k // count) for k in range(1, count + 1)})
        if not self.commutes:
            yield from ((t, rollout(self.kernels[:t], self.mixing[:t], self.length)) for t in depths)
            return
        vector = last_position(self.length)
        for t, share in enumerate(self.mixing, 1):
            vector = through_layer(vector, self.kernels[0], share)
            if t in depths:
                yield t, vector
