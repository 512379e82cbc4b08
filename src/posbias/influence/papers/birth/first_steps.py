"""The first steps of pretraining, with the optimiser of *Lost in the Middle at Birth*."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from posbias.errors import PosbiasError
from posbias.models.calling import logits_of
from posbias.schema import Row

BATCH = 4
_FIRST_RATE, _LAST_RATE, _DECAY = 5e-4, 5e-5, 0.1


def snapshot_steps(steps: int) -> list[int]:
    return sorted({0, *(math.ceil(steps * share) for share in (0.05, 0.1, 0.25, 0.5, 1))})


def train(model: nn.Module, prompts: Sequence[Row], steps: int, seed: int) -> Iterator[float]:
    """Yields the loss after each step. There is no dropout, so a resumed run retraces the same steps."""
    optimiser = torch.optim.AdamW(model.parameters(), _FIRST_RATE, weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(steps - 1, 1), _LAST_RATE)
    generator, device = np.random.default_rng(seed), next(model.parameters()).device
    order = np.concatenate([generator.permutation(len(prompts)) for _ in range(-(-steps * BATCH // len(prompts)))])
    for step in range(steps):
        total = 0.0
        for index in order[step * BATCH : (step + 1) * BATCH]:  # one at a time, since full logits are large
            tokens = torch.from_numpy(prompts[index]["tokens"]).to(device)
            with torch.enable_grad():
                loss = nn.functional.cross_entropy(logits_of(model, tokens[None])[0, :-1].float(), tokens[1:]) / BATCH
                loss.backward()
            total += loss.item()
        if not math.isfinite(total):
            raise PosbiasError(f"The loss is not finite at step {step + 1}. Pass --dtype float32.")
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        yield total
