"""What `posbias train` measures of each trained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from posbias.influence.papers.adjoint.measurement import Adjoint, loss_mix
from posbias.influence.papers.adjoint.observability import Observability
from posbias.models.calling import input_device
from posbias.models.patching import evaluating
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured
from posbias.schema import Row

_PROBES = 2


@torch.no_grad()
def mean_loss(model: Any, prompts: Sequence[Row], batch_size: int) -> float:
    """Give the mean of the `loss` that `HeldOut` would find, without any gradient."""
    windows, total = torch.from_numpy(np.array([prompt["tokens"] for prompt in prompts])), 0.0
    with evaluating(model):
        for tokens in windows.to(input_device(model)).split(batch_size):
            logits = model(input_ids=tokens[:, :-1], use_cache=False).logits
            total += len(tokens) * cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).item()
    return total / len(prompts)


@dataclass
class HeldOut:
    """Gives, under `name/`: `influence`, `loss`, `probes`, and the energy of the loss `weighted` by position."""

    subject: Subject
    name: str
    last_token_weight: float
    weights: Sequence[float] | None
    seed: int

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        length = len(prompts[0]["tokens"]) - 1
        mixed = Adjoint(self.subject, loss_mix(length, self.last_token_weight))(prompts)
        weighted = Adjoint(self.subject, np.array(self.weights or [1.0] * length) / length)(prompts)
        probed = Observability(self.subject, _PROBES, self.seed)(prompts)
        rows = [
            {**first, "weighted": second["influence"], **third}
            for first, second, third in zip(mixed.rows, weighted.rows, probed.rows, strict=True)
        ]
        return Measured([{f"{self.name}/{key}": value for key, value in row.items()} for row in rows])
