"""The trace of each position's Gramian, `‖∂y/∂e_j‖²`, estimated with Gaussian probes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from posbias.errors import InputError
from posbias.influence.gradient import position_norms
from posbias.models.patching import on_input
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row


@dataclass
class Observability:
    """Gives `probes`, `[probes, length]`, whose mean is the trace. Prompts have one token more than is fed."""

    subject: Subject
    probes: int
    seed: int
    output: Callable[[Tensor], Tensor] | None = None
    """From the last logits to `y`. By default `y` is the last position's final hidden state."""

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        hidden: list[Tensor] = []
        head = self.subject.model.get_output_embeddings()
        if head is None and self.output is None:
            raise InputError("This model has no output layer to take the hidden state from. Pass output=.")
        with (
            on_input(head or self.subject.model, hidden.append),
            self.subject.run(self.subject.tokens(prompts)[:, :-1]) as done,
        ):
            y = self.output(done.logits[:, -1]) if self.output else hidden[0][:, -1]
            if not isinstance(y, Tensor) or y.shape[:1] != (len(prompts),) or not y.requires_grad:
                raise InputError("output must return a differentiable tensor with one entry or row a prompt.")
            # Seeded by the prompt itself, so that batches and processes do not matter.
            generators = [np.random.default_rng([self.seed, p["document"], *p["tokens"]]) for p in prompts]
            probes = np.stack([g.standard_normal((self.probes, *y.shape[1:])) for g in generators], axis=1)
            norms = [
                position_norms(
                    torch.autograd.grad(y, done.embeddings, torch.from_numpy(probe).to(y), retain_graph=True)[0]
                )
                for probe in probes
            ]
        return rows_from({"probes": np.stack(norms, axis=1) ** 2})
