"""Rollouts over the kernels of a recorded pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from posbias.errors import InputError
from posbias.measure.contribution import Contribution
from posbias.models.attention import Attention, at_least_float32
from posbias.models.layout import Layer, affine_map
from posbias.models.subject import Pass
from posbias.stats.distances import Floats

KERNELS = ("contribution", "attention", "positional")


def kernel_for(asked: str, slopes: Sequence[float] | None) -> str:
    return asked if asked != "auto" else "positional" if slopes else "contribution"


def moments_of(recorded: Pass) -> Floats:
    """`[batch, layers, 3]`."""
    return torch.stack(recorded.moments, dim=1).numpy()


def window_of(attention: Attention) -> int | None:
    """How many positions a layer's rows can see, or None if all. Read off its mask, not off its config."""
    length = attention.length
    if attention.mask is None:
        return None
    window = int(attention.rows(length - 1, length).allowed()[0, 0].sum())
    return window if window < length else None


def _has_plain_window(attention: Attention) -> bool:
    window = window_of(attention) or attention.length
    for start, tile in attention.prompt(0).tiles():
        allowed = tile.allowed()
        if not (allowed == torch.ones_like(allowed).tril(start).triu(start - window + 1)).all():
            return False
    return True


def _has_bias(attention: Attention) -> bool:
    last = attention.rows(attention.length - 1, attention.length)
    return last.bias is not None or (
        last.mask is not None and last.mask.is_floating_point() and bool((last.mask * last.allowed()).any())
    )


def has_positional_kernel(recorded: Pass, slopes: Sequence[float] | None) -> bool:
    """Whether windows and the ALiBi `slopes` are all that the model adds to its scores."""
    return all(_has_plain_window(a) and (slopes is not None or not _has_bias(a)) for a in recorded.attention)


def kernel_tiles(
    kind: str, layer: Layer, attention: Attention, projected: Tensor, first: int
) -> Iterator[tuple[int, int, Floats]]:
    """A prompt's index, a first row, and rows of its `contribution` or `attention` kernel from there on."""
    if kind == "contribution":
        weight, bias = affine_map(layer.projection, attention.value.new_empty(layer.heads * attention.value.shape[3]))
        contribution = Contribution(weight.to(projected.device))
        projected = projected.view(len(attention.query), attention.length, -1)
    for index in range(len(attention.query)):
        for start, tile in attention.prompt(index).tiles(first):
            if kind == "contribution":
                outputs = at_least_float32(projected[index, start : start + tile.length]) - bias.to(projected.device)
                scores = contribution.scores(tile, outputs)
            else:
                scores = tile.probabilities()[0].mean(dim=0)
            yield index, start, _row_stochastic(scores.cpu().double().numpy(), start)


def _row_stochastic(scores: Floats, start: int) -> Floats:
    empty = np.flatnonzero(~scores.any(axis=1))
    scores[empty, start + empty] = 1
    scores /= scores.sum(axis=1, keepdims=True)
    return scores


@torch.no_grad()
def roll(
    recorded: Pass,
    layers: Sequence[Layer],
    kind: str,
    mixing: Floats,
    slopes: Sequence[float] | None,
    visit: Callable[[int, int, int, Floats], None] | None = None,
) -> Floats:
    """`[batch, schedules, length]`: the profiles under `mixing`, `[batch, schedules, layers]`.

    `visit` is shown every tile of every kernel, with its layer, prompt and first row.
    """
    length = recorded.attention[0].length
    vectors = np.zeros((*mixing.shape[:2], length))
    vectors[..., -1] = 1
    if kind == "positional" and not has_positional_kernel(recorded, slopes):
        raise InputError(
            "This model's masks or score biases are not those of a positional kernel. Use --kernel contribution."
        )
    for t in reversed(range(len(layers))):
        attention = recorded.attention[t]
        if kind == "positional":
            attended = _positional(vectors, attention, slopes, partial(visit, t) if visit else None)
        else:
            attended = np.zeros_like(vectors)
            first = length - 1 if t == len(layers) - 1 and not visit else 0  # the only row in use so far
            for index, start, tile in kernel_tiles(kind, layers[t], attention, recorded.projected[t], first):
                rows, columns = tile.shape
                # einsum stays on one thread: NumPy's BLAS threads would fight torch's for the cores.
                attended[index, :, :columns] += np.einsum("si,ij->sj", vectors[index, :, start : start + rows], tile)
                if visit:
                    visit(t, index, start, tile)
        share = mixing[..., t, None]
        vectors = (1 - share) * vectors + share * attended
    return vectors


def _positional(
    vectors: Floats, attention: Attention, slopes: Sequence[float] | None, visit: Callable[..., None] | None
) -> Floats:
    from posbias.theory.kernels import Alibi

    kernel = Alibi(slopes or 0.0, window=window_of(attention))
    if visit:
        matrix = np.array([kernel.product(row) for row in np.eye(attention.length)])
        for index in range(len(vectors)):
            visit(index, 0, matrix)
    return np.apply_along_axis(kernel.product, -1, vectors)
