"""Scaling token-mixing branches or single heads: the measured profile beside the one that the rollout predicts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from posbias.influence.gradient import gradient_of, targets_of
from posbias.influence.heads.measurement import scaled_heads
from posbias.influence.kernels import KERNELS
from posbias.influence.rollout import Rollout
from posbias.models.divergence import divergence
from posbias.models.patching import on_output
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row
from posbias.stats.distances import Floats


@contextmanager
def scaled_branches(subject: Subject, scales: Floats) -> Iterator[None]:
    by_layer = [[layer.branch] for layer in subject.layers]
    by_layer = by_layer or [[branch.module for branch in mixer.branches] for mixer in subject.mixers()]
    with ExitStack() as stack:
        for branches, scale in zip(by_layer, scales, strict=True):
            for branch in branches:
                stack.enter_context(on_output(branch, partial(torch.mul, other=float(scale))))
        yield


@dataclass
class Intervention:
    """Values of a row that begin with `scaled_` have an entry for each condition.

    Those on branches come first. Only they have a `scaled_adaptive`.
    """

    subject: Subject
    rollout: Rollout | None
    branch_scales: Sequence[Floats]
    """For each condition, a factor a layer."""
    head_scales: Sequence[Floats] = ()
    """For each condition, a factor a head."""

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        subject, rollout, tokens = self.subject, self.rollout, self.subject.tokens(prompts)
        repeatable = rollout is not None and KERNELS[rollout.kernel].repeats_blocks
        with subject.run(tokens, record=rollout is not None and not repeatable, repeatable=repeatable) as plain:
            targets = targets_of(plain, prompts)
            columns = {"gradient": gradient_of(plain, targets).norms}
        if rollout:
            # The prediction sees the unmodified model only: its kernels stay, and λ is recomputed.
            schedules = [rollout.schedule(scales=scales) for scales in (None, *self.branch_scales)]
            predicted = rollout.roll(subject, plain, schedules).profiles
            columns.update(adaptive=predicted[:, 0], scaled_adaptive=predicted[:, 1:])
        before = plain.logits[:, -1].detach().cpu().double().log_softmax(dim=-1)
        del plain
        changes = [scaled_branches(subject, scales) for scales in self.branch_scales]
        changes += [scaled_heads(subject, torch.from_numpy(scales)[None]) for scales in self.head_scales]
        norms, divergences, kept = [], [], []
        for change in changes:
            with change, subject.run(tokens) as scaled:
                norms.append(gradient_of(scaled, targets).norms)
            after = scaled.logits[:, -1].detach().cpu().double().log_softmax(dim=-1)
            divergences.append(divergence(after, before).numpy())
            kept.append((after.argmax(dim=-1) == targets).numpy())
        for name, values in (("gradient", norms), ("kl", divergences), ("top1", kept)):
            columns[f"scaled_{name}"] = np.stack(values, axis=1)
        return rows_from(columns)
