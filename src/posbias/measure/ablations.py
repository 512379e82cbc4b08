"""What the ablations need of each prompt: every rollout, sums of kernels, and moments of the content scores."""

from collections.abc import Sequence

import numpy as np
import torch

from posbias.errors import InputError
from posbias.measure.rollout import KERNELS, has_positional_kernel, moments_of, roll
from posbias.models.attention import Attention
from posbias.models.layout import Layer
from posbias.models.memory import GB, free_memory
from posbias.models.subject import Pass
from posbias.stats.distances import Floats
from posbias.storage.rows import Measured, Row
from posbias.theory.mixing import MIXING_RULES, mixing


def check_room(layers: int, length: int) -> None:
    # Two sums in float64, each held up to four times: the total, the last saved, a batch's and the new total.
    needed, free = 2 * 4 * 8 * layers * length**2, free_memory(torch.device("cpu"))
    if needed > free / 2:
        fitting = int(length * (free / 2 / needed) ** 0.5)
        raise InputError(
            f"--ablations needs {needed / GB:,.1f} GB for the mean kernels of {layers} layers at {length:,} tokens, "
            f"over half of the {free / GB:.1f} GB free. Use a --length of at most {fitting:,}."
        )


def ablate(recorded: Pass, layers: Sequence[Layer], kernel: str, rule: str, slopes: Sequence[float] | None) -> Measured:
    moments, length = moments_of(recorded), recorded.attention[0].length
    schedules = np.stack([mixing(moments, name) for name in MIXING_RULES], axis=1)
    chosen = schedules[:, MIXING_RULES.index(rule)]
    sums = {name: np.zeros((len(layers), length, length)) for name in ("kernel", "mixed_kernel")}

    def add(t: int, index: int, start: int, tile: Floats) -> None:
        place = t, slice(start, start + len(tile)), slice(tile.shape[1])
        sums["kernel"][place] += tile
        sums["mixed_kernel"][place] += chosen[index, t] * tile

    rows: list[Row] = [{} for _ in moments]
    for kind in KERNELS:
        if kind != "positional" or has_positional_kernel(recorded, slopes):
            profiles = roll(recorded, layers, kind, schedules, slopes, add if kind == kernel else None)
            for row, by_rule in zip(rows, profiles, strict=True):
                row.update({f"{kind}/{name}": p for name, p in zip(MIXING_RULES, by_rule, strict=True)})
    content = np.concatenate([_content_moments(attention) for attention in recorded.attention], axis=1)
    for row, moments_of_heads in zip(rows, content, strict=True):
        row["content"] = moments_of_heads
    return Measured(rows, sums)


@torch.no_grad()
def _content_moments(attention: Attention) -> Floats:
    """`[batch, heads, 2, 3]`: count, sum and sum of squares of the visible scores below and on the diagonal."""
    total = torch.zeros(*attention.query.shape[:2], 2, 3, dtype=torch.float64)
    for start, tile in attention.tiles():
        scores, allowed = tile.content().cpu().double(), tile.allowed().cpu()
        for part, where in enumerate((allowed.tril(start - 1), allowed.triu(start))):
            kept = scores * where
            total[:, :, part, 0] += where.sum(dim=(2, 3))
            total[:, :, part, 1] += kept.sum(dim=(2, 3))
            total[:, :, part, 2] += kept.square_().sum(dim=(2, 3))
    return total.numpy()
