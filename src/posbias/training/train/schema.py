"""A result of `train`. It has a profile for the `baseline` and for each remedy, whose name is RUN below.

Rows:
    RUN/influence: At each position of a held-out prompt, the energy as `adjoint` measures it.
    RUN/weighted: The energy under the loss that this run was trained on.
    RUN/probes: `[2, positions]`: the probes of the observability.
    RUN/loss: The mean loss of the prompt's tokens.
"""

from typing import Any, Literal

from posbias.schema import Base, Sample


class TrainSummary(Base):
    kind: Literal["train"]
    sample: Sample
    """What the intervals rest on."""
    runs: dict[str, dict[str, Any]]
    """For each run, its `imbalance`, `weighted_imbalance`, `observability_imbalance`, `index`, `energy`, `loss` and
    `seconds_per_step`, and the folder of its `model`. A remedy also has the imbalance that it aims at as `target`, the
    baseline's as `baseline_target`, their ratio as `target_cut`, its relative `loss_change`, and its `weight` or
    `eta`. Each strength that was tried is in `settings.tried`."""
