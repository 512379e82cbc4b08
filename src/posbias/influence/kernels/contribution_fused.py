"""The contribution scores on a CPU, fused so that the vectors `c_ij` never leave the registers."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from posbias.compiling import compiled
from posbias.influence.kernels.contribution_tiled import Scorer
from posbias.influence.sampling import Ints
from posbias.models.cpu import attention_fused
from posbias.models.cpu.simd import (
    LANES,
    Array,
    accumulate,
    add_magnitude,
    load,
    splat,
    store,
    subtract,
    total,
    use_torch_threads,
)
from posbias.models.tap.attention import Attention

_COLUMNS = 16  # one cache line of probabilities
_ROWS = 32


class FusedScorer(Scorer):
    """For float32 on the CPU."""

    def __init__(self, values: Tensor, weight: Tensor, heads: int, room: int) -> None:
        super().__init__(values.contiguous(), weight, heads, room)
        block = _COLUMNS * heads * len(weight) * LANES
        self._blocks = torch.empty(min(room // (4 * block), -(-values.shape[1] // _COLUMNS)), block).numpy()
        self._known = 0
        """How many columns have been projected."""

    @staticmethod
    def arranged(weight: Tensor) -> Tensor:
        """`[strips, rows, LANES]`, padded with zeros, so that a loop over rows reads in order."""
        return pad(weight, (0, -weight.shape[1] % LANES)).reshape(len(weight), -1, LANES).transpose(0, 1).contiguous()

    @staticmethod
    def probabilities(attention: Attention, rows: Ints) -> Tensor:
        if attention_fused.suits(attention):
            return attention_fused.probabilities(attention, rows)[0]
        return Scorer.probabilities(attention, rows)

    def scores(self, probabilities: Tensor, rows: Ints, outputs: Tensor) -> Tensor:
        outputs = pad(outputs, (0, -outputs.shape[1] % LANES, 0, -len(outputs) % 4))
        arrays = (tensor.contiguous().numpy() for tensor in (probabilities, self.values, self.weight, outputs))
        tops = rows.searchsorted(np.arange(probabilities.shape[2]))
        scores = _scores(*arrays, tops, self._blocks, self._known, use_torch_threads())
        self._known = max(self._known, len(tops))
        return torch.from_numpy(scores)


@compiled()
def _project(values: Array, weight: Array, heads: int, first: int, count: int, moved: Array) -> None:
    """`moved[j, strip, h]` becomes `−W_O^h v^h` for `count` columns from `first` on."""
    groups, _, size = values.shape
    strips, zero = len(weight), splat(0)
    factors = np.zeros(_COLUMNS * size, dtype=np.float32)
    step = strips * heads * LANES
    for h in range(heads):
        for j in range(count):
            for k in range(size):
                factors[(j // 4 * size + k) * 4 + j % 4] = -values[h // (heads // groups), first + j, k]
        for strip in range(strips):
            for j in range(0, count, 4):
                start = (strip * heads + h) * size * LANES
                s0, s1, s2, s3 = accumulate(
                    (zero, zero, zero, zero), factors, j * size, 4, 1, weight, start, LANES, size
                )
                at = j * step + (strip * heads + h) * LANES
                store(moved, at, s0)
                store(moved, at + step, s1)
                store(moved, at + 2 * step, s2)
                store(moved, at + 3 * step, s3)


@compiled()
def _four_rows(outputs: Array, i: int, factors: Array, at: int, moved: Array, j: int, heads: int, norms: Array) -> Any:
    """`‖y‖₁ − ‖y − c‖₁` for rows `i` to `i + 3`. Subtracting lane by lane makes it exactly 0 where `c` is."""
    width = outputs.shape[1]
    t0 = t1 = t2 = t3 = splat(0)
    for d in range(0, width, LANES):
        y = i * width + d
        sums = (
            load(outputs, y),
            load(outputs, y + width),
            load(outputs, y + 2 * width),
            load(outputs, y + 3 * width),
        )
        s0, s1, s2, s3 = accumulate(sums, factors, at, 4, 1, moved, (j * width + d) * heads, LANES, heads)
        t0, t1, t2, t3 = (
            add_magnitude(t0, s0),
            add_magnitude(t1, s1),
            add_magnitude(t2, s2),
            add_magnitude(t3, s3),
        )
    return (
        total(subtract(load(norms, i * LANES), t0)),
        total(subtract(load(norms, (i + 1) * LANES), t1)),
        total(subtract(load(norms, (i + 2) * LANES), t2)),
        total(subtract(load(norms, (i + 3) * LANES), t3)),
    )


@compiled()
def _column_block(
    probabilities: Array, outputs: Array, norms: Array, moved: Array, tops: Ints, first: int, scores: Array
) -> None:
    """`tops` has the first row that can see each column."""
    heads, rows, columns = probabilities.shape
    count = min(_COLUMNS, columns - first)
    # The padding keeps the columns' factors from competing for one set of the cache.
    pitch = _ROWS * heads + 16
    factors = np.zeros(_COLUMNS * pitch, dtype=np.float32)
    for top in range(tops[first] // 4 * 4, rows, _ROWS):
        height = min(_ROWS, rows - top)
        for h in range(heads):
            for i in range(height):
                line, at = probabilities[h, top + i, first : first + count], (i // 4 * heads + h) * 4 + i % 4
                for j in range(count):
                    # Subnormal numbers are slow, and far too small to count.
                    factors[np.uint64(j * pitch + at)] = line[j] if line[j] > 1e-20 else 0
        for j in range(count):
            for i in range(max(tops[first + j] - top, 0) // 4 * 4, height, 4):
                four = _four_rows(outputs, top + i, factors, j * pitch + i * heads, moved, j, heads, norms)
                for k in range(min(4, height - i)):
                    scores[top + i + k, first + j] = max(four[k], 0)


@compiled(parallel=True)
def _scores(
    probabilities: Array,
    values: Array,
    weight: Array,
    outputs: Array,
    tops: Ints,
    kept: Array,
    known: int,
    threads: int,
) -> Array:
    heads, rows, columns = probabilities.shape
    width = outputs.shape[1]
    scores = np.zeros((rows, columns), dtype=np.float32)
    norms = np.empty((len(outputs), LANES), dtype=np.float32)
    for i in range(len(outputs)):
        norm = splat(0)
        for d in range(0, width, LANES):
            norm = add_magnitude(norm, load(outputs, i * width + d))
        store(norms, i * LANES, norm)
    for thread in numba.prange(threads):
        room = np.empty(_COLUMNS * heads * width + 16, dtype=np.float32)
        passing = room[(64 - np.int64(room.ctypes.data) % 64) % 64 // 4 :]  # aligned to a cache line
        # Early columns are seen by more rows, so the threads take blocks in turn.
        for first in range(thread * _COLUMNS, columns, threads * _COLUMNS):
            is_kept = first // _COLUMNS < len(kept)
            moved = kept[first // _COLUMNS] if is_kept else passing
            if first >= known or not is_kept:
                _project(values, weight, heads, first, min(_COLUMNS, values.shape[1] - first), moved)
            _column_block(probabilities, outputs, norms, moved, tops, first, scores)
    return scores
