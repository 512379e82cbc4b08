"""The adjoint `∂loss/∂e_j`, its energy, and how training would move it. Prompts have one token more than is fed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from posbias.influence.gradient import position_norms
from posbias.influence.papers.adjoint.channels import Channels
from posbias.models.anatomy.checks import non_finite
from posbias.models.dtypes import at_least_float32, in_float64
from posbias.models.patching import evaluating
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row
from posbias.stats.distances import Floats


def loss_mix(length: int, last_token_weight: float) -> Floats:
    """Each position's share of the loss."""
    shares = np.full(length, (1 - last_token_weight) / length)
    shares[-1] += last_token_weight
    return shares


@contextmanager
def _scored(subject: Subject, prompts: Sequence[Row], shares: Floats) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The prompts' summed loss, their losses by position, and their embeddings."""
    tokens = subject.tokens(prompts)
    with subject.run(tokens[:, :-1], last=0) as done:
        logits = at_least_float32(done.logits).flatten(0, 1)
        losses = cross_entropy(logits, tokens[:, 1:].flatten().to(logits.device), reduction="none").view(
            len(tokens), -1
        )
        del logits, done.logits
        yield (losses * torch.from_numpy(shares).to(losses)).sum(), losses.detach(), done.embeddings


@dataclass
class Adjoint:
    """Gives `influence`, the energy `‖p_j‖²`, and the mean `loss`; with `channels` also their terms."""

    subject: Subject
    shares: Floats
    channels: bool = False

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        columns, forks = {}, Channels(self.subject)
        with ExitStack() as stack:
            if self.channels:
                stack.enter_context(forks.watching())
            loss, losses, embeddings = stack.enter_context(_scored(self.subject, prompts, self.shares))
            if self.channels:
                adjoint, columns["terms"], columns["layer_terms"] = forks.split(loss, embeddings)
            else:
                (adjoint,) = torch.autograd.grad(loss, embeddings)
        return rows_from(
            {"influence": position_norms(adjoint) ** 2, "loss": losses.cpu().double().mean(dim=1).numpy(), **columns}
        )


@dataclass
class Rate:
    """Gives `name`: the energy's rate of change under gradient flow on the prompts that `gather` has seen."""

    subject: Subject
    shares: Floats
    name: str
    _gradient_sum: list[Tensor] = field(default_factory=list)
    _count: int = 0

    @contextmanager
    def _trainable(self, prompts: Sequence[Row]) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
        with (
            evaluating(self.subject.model, frozen=False),
            sdpa_kernel(SDPBackend.MATH),  # the fused kernels have no second derivative
            _scored(self.subject, prompts, self.shares) as (loss, _, embeddings),
        ):
            yield loss, embeddings, [weight for weight in self.subject.model.parameters() if weight.requires_grad]

    def gather(self, prompts: Sequence[Row]) -> Measured:
        with self._trainable(prompts) as (loss, _, weights):
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        self._gradient_sum = self._gradient_sum or [torch.zeros_like(at_least_float32(g)) for g in gradients]
        for total, gradient in zip(self._gradient_sum, gradients, strict=True):
            total += gradient
        self._count += len(prompts)
        return Measured([{} for _ in prompts])

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        with self._trainable(prompts) as (loss, embeddings, weights):
            adjoint, *gradients = torch.autograd.grad(
                loss, [embeddings, *weights], create_graph=True, allow_unused=True
            )
            pairs = [(g, total) for g, total in zip(gradients, self._gradient_sum, strict=True) if g is not None]
            along = torch.stack([(g * total).sum().to(loss) for g, total in pairs]).sum()
            (moving,) = torch.autograd.grad(-along / self._count, embeddings)
        rate = 2 * torch.linalg.vecdot(in_float64(adjoint.detach()), in_float64(moving)).cpu()
        if not rate.isfinite().all():
            raise non_finite(moving.dtype)
        return rows_from({self.name: rate.numpy()})
