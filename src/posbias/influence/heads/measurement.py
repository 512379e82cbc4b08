"""Which attention heads make the two peaks: derivatives of the gradient's mass by a factor on each head's output."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from posbias.influence.gradient import margins, targets_of
from posbias.models.anatomy.checks import failing_as, non_finite
from posbias.models.dtypes import in_float64
from posbias.models.memory import share_of_memory
from posbias.models.patching import on_input
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, rows_from
from posbias.schema import Row
from posbias.stats.regions import tenth

# A second derivative keeps about this many float32 copies of the attention scores, as measured on distilgpt2.
_KEPT_SCORES = 8


def head_counts(subject: Subject) -> list[int]:
    """For each layer, after checking that the heads have a map. Raises `Untappable` if they have none."""
    counts = [sum(site.heads for site in sites) for sites in subject.heads()]
    with failing_as("it has no second derivative"):
        HeadSlopes(subject)([{"tokens": subject.trial[0].cpu().numpy()}])
    return counts


def prompts_that_fit(subject: Subject, heads: int, length: int) -> int:
    """How many prompts can have their second derivative together. If not even one can, that is refused."""
    share = share_of_memory(f"The map of {heads:,} heads", _KEPT_SCORES * 4 * heads * length**2, length, subject.device)
    return max(int(1 / 8 / share), 1)


@contextmanager
def scaled_heads(subject: Subject, factors: Tensor) -> Iterator[None]:
    """Multiply each head's output. `factors` is `[batch or 1, heads]`, over the heads of all layers in order."""

    def scale(own: Tensor, outputs: Tensor) -> Tensor:
        by_head = outputs.reshape(len(own), -1, own.shape[1], outputs.shape[-1] // own.shape[1])
        return (by_head * own.to(outputs.dtype).to(outputs.device)[:, None, :, None]).view_as(outputs)

    sites = [site for own in subject.heads() for site in own]
    with ExitStack() as stack:
        for site, own in zip(sites, factors.split([site.heads for site in sites], dim=1), strict=True):
            stack.enter_context(on_input(site.projection, partial(scale, own)))
        yield


@dataclass
class HeadSlopes:
    """`end_sums` are a prompt's gradient norms summed over its first tenth, its last tenth and all of it.

    `head_slopes`, `[3, heads]`, are their derivatives by the factor on each head, with the explained token fixed.
    """

    subject: Subject

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        tokens = self.subject.tokens(prompts)
        heads = sum(site.heads for sites in self.subject.heads() for site in sites)
        factors = torch.ones(len(tokens), heads, dtype=torch.float64, requires_grad=True)
        with (
            sdpa_kernel(SDPBackend.MATH),  # the fused kernels have no second derivative
            scaled_heads(self.subject, factors),
            self.subject.run(tokens) as done,
        ):
            margin = margins(done.logits[:, -1].cpu().double(), targets_of(done, prompts))
            (gradient,) = torch.autograd.grad(margin.sum(), done.embeddings, create_graph=True)
            norms, width = torch.linalg.vector_norm(in_float64(gradient), dim=-1).cpu(), tenth(tokens.shape[1])
            sums = torch.stack([norms[:, :width].sum(dim=1), norms[:, -width:].sum(dim=1), norms.sum(dim=1)], dim=1)
            # As in `gradient_of`, P (1 − P) goes back only as a relative change, so that it cannot underflow.
            log_factor = -torch.nn.functional.softplus(margin) - torch.nn.functional.softplus(-margin)
            relative = sums * (log_factor - log_factor.detach()).exp()
            slopes = [torch.autograd.grad(part.sum(), factors, retain_graph=True)[0] for part in relative.T]
        factor = log_factor.detach().exp().numpy()
        found = factor[:, :, None] * torch.stack(slopes, dim=1).numpy()
        if not np.isfinite(found).all():
            raise non_finite(self.subject.dtype)
        return rows_from({"end_sums": factor * sums.detach().numpy(), "head_slopes": found})
