"""Causal attention in compiled loops, for CPUs on which PyTorch's own is slow. It works in float32.

Everything is a product of square blocks that stay in the first-level cache. Arrays are padded with zeros to whole
blocks, and `BLOCK` rows of a matrix `[rows, width]` are multiplied without being repacked.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from posbias.compiling import compiled
from posbias.models.cpu.simd import (
    LANES,
    Array,
    accumulate,
    add,
    exp,
    largest,
    load,
    maximum,
    multiply,
    splat,
    store,
    subtract,
    total,
    use_torch_threads,
)
from posbias.models.tap.attention import Attention

BLOCK = 64
_AREA, _HIDDEN = BLOCK * BLOCK, -1e30


def suits(attention: Attention, *, with_mask: bool = False) -> bool:
    """`output` can also take a mask that all heads share, which pays only for a block of rows or more."""
    query, mask = attention.query, attention.mask
    is_mask_taken = mask is None or (with_mask and mask.shape[1] == 1 and attention.length >= BLOCK)
    plain = is_mask_taken and attention.bias is None and attention.sinks is None and not attention.softcap
    worthwhile = attention.key.shape[2] >= BLOCK and query.shape[3] > BLOCK // 2  # padding would be most of it
    return (
        plain
        and worthwhile
        and query.is_cpu
        and query.dtype != torch.float64
        and query.shape[3] == attention.value.shape[3]
    )


def output(attention: Attention) -> Tensor:
    """`Attention.output`. It has a first derivative only, and none for the mask."""
    parts = attention.query, attention.key, attention.value, attention.scaling, _added(attention)
    return _Attend.apply(*parts)  # type: ignore[no-any-return, no-untyped-call]


def _added(attention: Attention) -> Tensor:
    """Give what the mask adds to the scores, `[batch or 1, rows, columns]` in whole blocks. It is empty without one."""
    if (mask := attention.mask) is None:
        return torch.empty(0, 0, 0)
    mask = mask.float().clamp(min=_HIDDEN) if mask.is_floating_point() else torch.where(mask, 0.0, _HIDDEN)
    return _padded(mask.expand(-1, 1, attention.length, attention.key.shape[2]))


def probabilities(attention: Attention, chosen: NDArray[np.intp]) -> Tensor:
    """`Attention.probabilities` of the `chosen` rows, which rise, as far as the last can see. It has no derivative."""
    lasts = np.pad(chosen + attention.key.shape[2] - attention.length, (0, -len(chosen) % BLOCK), mode="edge")
    query, key = attention.query[:, :, torch.from_numpy(chosen)], attention.key[:, :, : lasts[-1] + 1]
    found = torch.zeros(*query.shape[:3], key.shape[2])
    rows, keys = _padded(query) * attention.scaling, _transposed(_padded(key))
    _all_probabilities(rows.numpy(), keys.numpy(), lasts, found.flatten(0, 1).numpy(), use_torch_threads())
    return found


def _padded(tensor: Tensor) -> Tensor:
    """`[batch · heads, rows, size]`, in whole blocks."""
    tensor = tensor.detach().float()
    missing = (0, -tensor.shape[3] % BLOCK, 0, -tensor.shape[2] % BLOCK)
    return (pad(tensor, missing) if any(missing) else tensor).contiguous().flatten(0, 1)


def _transposed(padded: Tensor) -> Tensor:
    """`[batch · heads, blocks of rows, size, BLOCK]`."""
    return padded.view(len(padded), -1, BLOCK, padded.shape[2]).transpose(2, 3).contiguous()


def _unpadded(padded: Tensor, like: torch.Size) -> Tensor:
    """Back to the shape `like`, adding up the query heads that share a key."""
    parts = padded.view(*like[:2], -1, *padded.shape[1:])[..., : like[2], : like[3]]
    return parts[:, :, 0] if parts.shape[2] == 1 else parts.sum(dim=2)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float, mask: Tensor) -> Tensor:
        rows = _padded(query) * scaling
        outputs, levels = torch.zeros_like(rows), rows.new_empty(rows.shape[:2])
        arrays = (part.numpy() for part in (rows, _transposed(_padded(key)), _padded(value), mask, outputs, levels))
        _forward(*arrays, key.shape[2] - query.shape[2], use_torch_threads())
        context.save_for_backward(query, key, value, mask, outputs, levels)
        context.scaling = scaling
        return _unpadded(outputs, query.shape).to(query.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, mask, outputs, levels = context.saved_tensors
        rows, keys, incoming = _padded(query) * context.scaling, _padded(key), _padded(gradient)
        found = torch.zeros_like(rows), *rows.new_zeros(2, len(rows), *keys.shape[1:])
        parts = rows, keys, _transposed(keys), _transposed(_padded(value)), mask, incoming, levels
        arrays = (part.numpy() for part in (*parts, torch.linalg.vecdot(incoming, outputs), *found))
        _backward(*arrays, key.shape[2] - query.shape[2], use_torch_threads())
        found[0].mul_(context.scaling)
        by_query, by_key, by_value = (
            _unpadded(g, x.shape).to(x.dtype) for g, x in zip(found, (query, key, value), strict=True)
        )
        return by_query, by_key, by_value, None, None


@compiled()
def _add_product(out: Array, left: Array, right: Array, transposed: bool) -> None:
    """`out += left @ right`, or with `left.T`, which must then be one block. `out` has `BLOCK` rows."""
    count, width = right.shape
    factors = left.reshape(-1)
    across, down = (BLOCK, 1) if transposed else (1, count)
    for column in range(0, width, LANES):
        for i in range(0, BLOCK, 4):
            at = i * width + column
            sums = load(out, at), load(out, at + width), load(out, at + 2 * width), load(out, at + 3 * width)
            s0, s1, s2, s3 = accumulate(sums, factors, i * down, across, down, right, column, width, count)
            store(out, at, s0)
            store(out, at + width, s1)
            store(out, at + 2 * width, s2)
            store(out, at + 3 * width, s3)


@compiled()
def _scores(out: Array, rows: Array, keys: Array, diagonal: int) -> None:
    """One block of scores, in which row i sees the columns up to `i + diagonal`."""
    out[:] = 0
    _add_product(out, rows, keys, False)
    for i in range(min(BLOCK - 1 - diagonal, BLOCK)):
        out[i, max(i + diagonal + 1, 0) :] = _HIDDEN


@compiled()
def _rows_of(masks: Array, head: int, heads: int, top: int) -> Array:
    """The mask for a block of rows of one of all the batch's heads."""
    if not len(masks):
        return np.empty((0, 0), dtype=np.float32)
    rows: Array = masks[head * len(masks) // heads, top : top + BLOCK]
    return rows


@compiled()
def _add_mask(scores: Array, mask: Array, left: int) -> None:
    for i in range(len(mask)):
        for j in range(0, BLOCK, LANES):
            at = i * BLOCK + j
            store(scores, at, add(load(scores, at), load(mask, i * mask.shape[1] + left + j)))


@compiled()
def _softmax(blocks: Array, rows: Array, keys: Array, mask: Array, lasts: NDArray[np.intp], levels: Array) -> int:
    """Fill `blocks` with the probabilities of a block of rows, and `levels` with their log-sum-exp. Count them.

    `lasts` has the last column that each row sees, and rises.
    """
    count: int = min(lasts[-1] // BLOCK + 1, len(keys))
    for block in range(count):
        _scores(blocks[block], rows, keys[block], BLOCK)
        _add_mask(blocks[block], mask, block * BLOCK)
    for i in range(BLOCK):
        for block in range(lasts[i] // BLOCK, count):
            blocks[block, i, max(lasts[i] + 1 - block * BLOCK, 0) :] = _HIDDEN
        highest, summed = splat(_HIDDEN), splat(0)
        for block in range(count):
            for at in range(block * _AREA + i * BLOCK, block * _AREA + (i + 1) * BLOCK, LANES):
                highest = maximum(highest, load(blocks, at))
        top = largest(highest)
        for block in range(count):
            for at in range(block * _AREA + i * BLOCK, block * _AREA + (i + 1) * BLOCK, LANES):
                weights = exp(subtract(load(blocks, at), splat(top)))
                summed = add(summed, weights)
                store(blocks, at, weights)
        levels[i] = top + np.log(total(summed))
        scale = splat(1 / total(summed))
        for block in range(count):
            for at in range(block * _AREA + i * BLOCK, block * _AREA + (i + 1) * BLOCK, LANES):
                store(blocks, at, multiply(load(blocks, at), scale))
    return count


@compiled(parallel=True)
def _forward(
    rows: Array, keys: Array, values: Array, masks: Array, outputs: Array, levels: Array, offset: int, threads: int
) -> None:
    for thread in numba.prange(threads):
        blocks = np.empty((keys.shape[1], BLOCK, BLOCK), dtype=np.float32)
        for head in range(thread, len(rows), threads):
            group = head // (len(rows) // len(keys))
            for top in range(0, rows.shape[1], BLOCK):
                span = slice(top, top + BLOCK)
                lasts = np.arange(top + offset, top + offset + BLOCK)
                mask = _rows_of(masks, head, len(rows), top)
                for block in range(_softmax(blocks, rows[head, span], keys[group], mask, lasts, levels[head, span])):
                    _add_product(
                        outputs[head, span], blocks[block], values[group, block * BLOCK : (block + 1) * BLOCK], False
                    )


@compiled(parallel=True)
def _all_probabilities(rows: Array, keys: Array, lasts: NDArray[np.intp], found: Array, threads: int) -> None:
    height, no_mask = found.shape[1], np.empty((0, 0), dtype=np.float32)
    for thread in numba.prange(threads):
        blocks, levels = np.empty((keys.shape[1], BLOCK, BLOCK), dtype=np.float32), np.empty(BLOCK, dtype=np.float32)
        for head in range(thread, len(rows), threads):
            group = head // (len(rows) // len(keys))
            for top in range(0, height, BLOCK):
                for block in range(
                    _softmax(
                        blocks, rows[head, top : top + BLOCK], keys[group], no_mask, lasts[top : top + BLOCK], levels
                    )
                ):
                    for i in range(min(BLOCK, height - top)):
                        line = found[head, top + i, block * BLOCK : (block + 1) * BLOCK]
                        for j in range(len(line)):
                            line[j] = blocks[block, i, j]


@compiled()
def _through_softmax(weights: Array, pulls: Array, levels: Array, means: Array) -> None:
    """Scores become probabilities, and the gradient at the probabilities becomes that at the scores."""
    for i in range(BLOCK):
        for at in range(i * BLOCK, (i + 1) * BLOCK, LANES):
            probability = exp(subtract(load(weights, at), splat(levels[i])))
            store(weights, at, probability)
            store(pulls, at, multiply(probability, subtract(load(pulls, at), splat(means[i]))))


@compiled(parallel=True)
def _backward(
    rows: Array,
    keys: Array,
    keys_t: Array,
    values_t: Array,
    masks: Array,
    incoming: Array,
    levels: Array,
    means: Array,
    by_query: Array,
    by_key: Array,
    by_value: Array,
    offset: int,
    threads: int,
) -> None:
    for thread in numba.prange(threads):
        weights, pulls = np.empty((BLOCK, BLOCK), dtype=np.float32), np.empty((BLOCK, BLOCK), dtype=np.float32)
        for head in range(thread, len(rows), threads):
            group = head // (len(rows) // len(keys))
            for top in range(0, rows.shape[1], BLOCK):
                span, mask = slice(top, top + BLOCK), _rows_of(masks, head, len(rows), top)
                for left in range(0, min(top + offset + BLOCK, keys.shape[1]), BLOCK):
                    columns = slice(left, left + BLOCK)
                    _scores(weights, rows[head, span], keys_t[group, left // BLOCK], top + offset - left)
                    _add_mask(weights, mask, left)
                    _scores(pulls, incoming[head, span], values_t[group, left // BLOCK], BLOCK)
                    _through_softmax(weights, pulls, levels[head, span], means[head, span])
                    _add_product(by_query[head, span], pulls, keys[group, columns], False)
                    _add_product(by_key[head, columns], pulls, rows[head, span], True)
                    _add_product(by_value[head, columns], weights, incoming[head, span], True)
