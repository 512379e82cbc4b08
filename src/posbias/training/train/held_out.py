"""What `posbias train` measures of each trained model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posbias.influence.papers.adjoint.measurement import Adjoint, loss_mix
from posbias.influence.papers.adjoint.observability import Observability
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured
from posbias.schema import Row

_PROBES = 2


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
