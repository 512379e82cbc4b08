"""The main measurement: the gradient and every rollout, from one forward and one backward pass."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posbias.measure.ablations import ablate
from posbias.measure.gradient import gradient_norms, targets_of
from posbias.measure.rollout import moments_of, roll, window_of
from posbias.models.subject import Subject
from posbias.storage.rows import Measured, Row
from posbias.theory.mixing import mixing


@dataclass
class ProfileMeasurement:
    """For prompts of one length. Without a `kernel` it gives the gradient alone."""

    subject: Subject
    kernel: str | None = None
    rule: str = "norm-shapley"
    slopes: Sequence[float] | None = None
    ablations: bool = False
    rollout_seconds: float = 0.0
    """The time that rollouts have taken so far."""

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        with self.subject.run(self.subject.tokens(prompts), record=self.kernel is not None) as done:
            targets = targets_of(done, prompts)
            norms, probabilities = gradient_norms(done, targets)
        rows: list[Row] = [
            {"gradient": norm, "explained": int(target), "probability": float(probability)}
            for norm, target, probability in zip(norms, targets, probabilities, strict=True)
        ]
        if self.kernel is None:
            return Measured(rows)
        began, layers = time.perf_counter(), self.subject.layers
        moments = moments_of(done)
        adaptive = mixing(moments, self.rule)
        schedules = np.stack([adaptive, np.ones_like(adaptive), np.full_like(adaptive, 0.5)], axis=1)
        profiles = roll(done, layers, self.kernel, schedules, self.slopes)
        windows = np.array([window_of(attention) or 0 for attention in done.attention])
        for index, row in enumerate(rows):
            row.update(zip(("adaptive", "attention_only", "fixed_residual"), profiles[index], strict=True))
            row.update(mixing=adaptive[index], moments=moments[index], windows=windows)
        more = ablate(done, layers, self.kernel, self.rule, self.slopes) if self.ablations else None
        self.rollout_seconds += time.perf_counter() - began
        if more is None:
            return Measured(rows)
        return Measured([{**row, **extra} for row, extra in zip(rows, more.rows, strict=True)], more.sums)
