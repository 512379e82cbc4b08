"""The main measurement: the gradient and every rollout, from one forward and one backward pass."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posbias.influence.ablations.measurement import Ablations
from posbias.influence.depth import Depth
from posbias.influence.gradient import gradient_of, targets_of
from posbias.influence.kernels import KERNELS
from posbias.influence.kernels.positional import window_of
from posbias.influence.rollout import Rollout, Weighting
from posbias.models.anatomy.recording import Pass
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row
from posbias.theory.mixing import TOKEN_ENERGY

_FIXED_SHARES = {"attention_only": 1.0, "fixed_residual": 0.5}


@dataclass
class ProfileMeasurement:
    """For prompts of one length. Without a `rollout` it gives the gradient alone."""

    subject: Subject
    rollout: Rollout | None = None
    ablations: bool = False
    by_depth: bool = False
    rollout_seconds: float = 0.0
    """The time that rollouts have taken so far."""

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        subject, rollout = self.subject, self.rollout
        repeatable = rollout is not None and KERNELS[rollout.kernel].repeats_blocks
        record = rollout is not None and bool(subject.layers)
        depth = Depth(subject.blocks if self.by_depth else ())
        with depth.watching(), subject.run(subject.tokens(prompts), record=record, repeatable=repeatable) as done:
            targets = targets_of(done, prompts)
            gradient = gradient_of(done, targets)
        rows: list[Row] = [
            {"gradient": norm, "explained": int(target), "probability": float(probability)}
            for norm, target, probability in zip(gradient.norms, targets, gradient.probability, strict=True)
        ]
        if self.by_depth and subject.blocks:
            for row, masses in zip(rows, depth.masses(gradient.factor), strict=True):
                row["depth"] = masses
        if rollout is None:
            return Measured(rows)
        began = time.perf_counter()
        rolled = self._rolled(rollout, done)
        self.rollout_seconds += time.perf_counter() - began
        return Measured([{**row, **more} for row, more in zip(rows, rolled.rows, strict=True)], rolled.sums)

    def _rolled(self, rollout: Rollout, done: Pass) -> Measured:
        schedules = {"adaptive": rollout.schedule(), "token_energy": Weighting(TOKEN_ENERGY, drops_sink=True)}
        schedules.update({name: rollout.schedule(share) for name, share in _FIXED_SHARES.items()})
        ablations = Ablations(self.subject, done, rollout) if self.ablations else None
        schedules.update(ablations.schedules(rollout.kernel) if ablations else {})
        rolled = rollout.roll(self.subject, done, list(schedules.values()), ablations.visitor if ablations else None)
        columns = dict(zip(schedules, rolled.profiles.swapaxes(0, 1), strict=True))
        columns.update(mixing=rolled.mixing[:, 0], moments=rolled.moments, first_moments=rolled.first_moments)
        if done.attention:
            windows = [window_of(attention) or 0 for attention in done.attention]
            columns["windows"] = np.tile(windows, (len(done.tokens), 1))
        if ablations is None:
            return rows_from(columns)
        return Measured(rows_from({**columns, **ablations.further_columns()}).rows, ablations.sums)
