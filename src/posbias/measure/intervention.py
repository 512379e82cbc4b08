"""Scaling every attention branch: the measured profile beside the one that the rollout predicts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from posbias.measure.gradient import gradient_norms, targets_of
from posbias.measure.rollout import moments_of, roll
from posbias.models.layout import Layer
from posbias.models.patching import on_output
from posbias.models.subject import Subject
from posbias.stats.distances import Floats
from posbias.storage.rows import Measured, Row, rows_from
from posbias.theory.mixing import mixing


@contextmanager
def scaled_branches(layers: Sequence[Layer], scales: Floats) -> Iterator[None]:
    with ExitStack() as stack:
        for layer, scale in zip(layers, scales, strict=True):
            stack.enter_context(on_output(layer.branch, partial(torch.mul, other=float(scale))))
        yield


@dataclass
class Intervention:
    """`scales` is `[conditions, layers]`. Values of a row that begin with `scaled_` have an entry for each."""

    subject: Subject
    scales: Floats
    kernel: str
    rule: str
    slopes: Sequence[float] | None

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        tokens, layers = self.subject.tokens(prompts), self.subject.layers
        with self.subject.run(tokens, record=True) as plain:
            targets = targets_of(plain, prompts)
            gradient, _ = gradient_norms(plain, targets)
        # The prediction sees the unmodified model only: its kernels stay, and λ is recomputed.
        moments = moments_of(plain)
        schedules = np.stack([mixing(moments, self.rule, scale) for scale in (1.0, *self.scales)], axis=1)
        predicted = roll(plain, layers, self.kernel, schedules, self.slopes)
        before = plain.logits[:, -1].detach().cpu().double().log_softmax(dim=-1)
        del plain
        norms, divergences, kept = [], [], []
        for scale in self.scales:
            with scaled_branches(layers, scale), self.subject.run(tokens) as scaled:
                norms.append(gradient_norms(scaled, targets)[0])
            after = scaled.logits[:, -1].detach().cpu().double().log_softmax(dim=-1)
            divergences.append(torch.where(after.exp() > 0, after.exp() * (after - before), 0).sum(dim=-1).numpy())
            kept.append((after.argmax(dim=-1) == targets).numpy())
        columns = {
            "gradient": gradient,
            "adaptive": predicted[:, 0],
            "scaled_gradient": np.stack(norms, axis=1),
            "scaled_adaptive": predicted[:, 1:],
            "scaled_kl": np.stack(divergences, axis=1),
            "scaled_top1": np.stack(kept, axis=1),
        }
        return rows_from(columns)
