"""The gradient profile: `‖∂P(y*)/∂e_j‖₂` at each position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from posbias.models.anatomy.checks import non_finite
from posbias.models.anatomy.recording import Pass
from posbias.models.dtypes import in_float64
from posbias.schema import Row
from posbias.stats.distances import Floats


def targets_of(done: Pass, prompts: Sequence[Row]) -> Tensor:
    """The token to explain in each prompt: its given `target`, or else the most likely one."""
    if "target" in prompts[0]:
        return torch.tensor([prompt["target"] for prompt in prompts])
    return done.logits[:, -1].argmax(dim=-1).cpu()


class Gradient(NamedTuple):
    norms: Floats
    """`[batch, length]`."""
    probability: Floats
    """Of each target."""
    factor: Floats
    """For each prompt, what turns the gradients of the backward pass into those of the probability."""


def margins(logits: Tensor, targets: Tensor) -> Tensor:
    """`[batch, 1]`: the log-odds of each target."""
    chosen = targets[:, None]
    return logits.gather(1, chosen) - logits.scatter(1, chosen, -torch.inf).logsumexp(dim=-1, keepdim=True)


def gradient_of(done: Pass, targets: Tensor) -> Gradient:
    # ∂P is P (1 − P) times the gradient of the log-odds. Sending only the latter back, and scaling afterwards,
    # keeps a near-certain token from underflowing.
    margin = margins(done.logits[:, -1].cpu().double(), targets)[:, 0]
    (gradient,) = torch.autograd.grad(margin.sum(), done.embeddings)
    probability, rest = margin.detach().sigmoid().numpy(), (-margin.detach()).sigmoid().numpy()
    return Gradient(position_norms(gradient) * (probability * rest)[:, None], probability, probability * rest)


def position_norms(gradient: Tensor) -> Floats:
    """`[batch, length]`, from a gradient at the embeddings. One that is not finite is refused."""
    norms: Floats = torch.linalg.vector_norm(in_float64(gradient.detach()), dim=-1).numpy(force=True)
    if not np.isfinite(norms).all():
        raise non_finite(gradient.dtype)
    return norms
