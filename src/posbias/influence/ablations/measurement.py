"""What the ablations need of each prompt: every rollout, sums of kernels, and moments of the content scores."""

from dataclasses import replace

import numpy as np
import torch

from posbias.influence.kernels import KERNELS
from posbias.influence.kernels.base import SINK_KEPT, Tile
from posbias.influence.rollout import Rollout, Weighting
from posbias.models.anatomy.recording import Pass
from posbias.models.dtypes import in_float64
from posbias.models.memory import share_of_memory
from posbias.models.subject import Subject
from posbias.models.tap.attention import Attention
from posbias.stats.distances import Floats
from posbias.theory.mixing import MIXING_RULES, variant_name


def check_room(layers: int, length: int) -> None:
    # Two sums in float64, each held up to four times: the total, the last saved, a batch's and the new total.
    needed = 2 * 4 * 8 * layers * length**2
    share_of_memory(f"With {layers} layers, --ablations", needed, length, torch.device("cpu"))


class Ablations:
    """For one pass. The caller rolls out the chosen kernel, with its `schedules` and the `visitor`."""

    def __init__(self, subject: Subject, done: Pass, rollout: Rollout) -> None:
        self._subject, self._done, self._rollout = subject, done, rollout
        self.sums: dict[str, Floats] = {}
        """Over prompts, of each layer's `A` and `λA`. They need every row, and one square matrix a layer."""
        mixers = subject.mixers() if KERNELS[rollout.kernel].repeats_blocks else []
        if rollout.rows is None and not any(mixer.sources for mixer in mixers):
            prompts, length = done.tokens.shape
            self.sums = {name: np.zeros((len(subject.blocks), length, length)) for name in ("kernel", "mixed_kernel")}
            self.sums["kernel"][[t for t, mixer in enumerate(mixers) if not mixer.branches]] = prompts * np.eye(length)
        self.visitor = self._add if self.sums else None

    @staticmethod
    def schedules(kernel: str) -> dict[str, Weighting]:
        return {
            f"{kernel}/{variant_name(rule, drops_sink)}": Weighting(rule, drops_sink)
            for drops_sink in (False, True)
            for rule in MIXING_RULES
        }

    def _add(self, t: int, shares: Floats, tile: Tile) -> None:
        scores = tile.scores[0].numpy(force=True)
        if self._rollout.drops_sink:
            scores = scores.copy()
            scores[:, 0] *= SINK_KEPT
            scores /= scores.sum(axis=1, keepdims=True)
        place = t, tile.rows, slice(scores.shape[1])
        self.sums["kernel"][place] += scores
        self.sums["mixed_kernel"][place] += shares[tile.prompt, tile.rows, None] * scores

    def further_columns(self) -> dict[str, Floats]:
        """The other kernels that the recorded attention gives, and the moments of its content scores."""
        done = self._done
        columns: dict[str, Floats] = {}
        if not done.attention:
            return {}
        for name, kind in KERNELS.items():
            if name != self._rollout.kernel and not kind.repeats_blocks and kind.suits(done, self._rollout.slopes):
                schedules = self.schedules(name)
                rolled = replace(self._rollout, kernel=name).roll(self._subject, done, list(schedules.values()))
                columns.update(zip(schedules, rolled.profiles.swapaxes(0, 1), strict=True))
        columns["content"] = np.concatenate([_content_moments(attention) for attention in done.attention], axis=1)
        return columns


@torch.no_grad()
def _content_moments(attention: Attention) -> Floats:
    """`[batch, heads, 2, 3]`: count, sum and sum of squares of the visible scores below and on the diagonal."""
    total = in_float64(attention.query.new_zeros(*attention.query.shape[:2], 2, 3))
    for start, tile in attention.tiles():
        scores, allowed = in_float64(tile.content()), tile.allowed().to(total.device)
        for part, where in enumerate((allowed.tril(start - 1), allowed.triu(start))):
            kept = scores * where
            total[:, :, part, 0] += where.sum(dim=(2, 3))
            total[:, :, part, 1] += kept.sum(dim=(2, 3))
            total[:, :, part, 2] += kept.square_().sum(dim=(2, 3))
    return total.numpy(force=True)
