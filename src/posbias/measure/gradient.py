"""The gradient profile: `‖∂P(y*)/∂e_j‖₂` at each position."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from posbias.models.checks import non_finite
from posbias.models.subject import Pass
from posbias.stats.distances import Floats
from posbias.storage.rows import Row


def targets_of(done: Pass, prompts: Sequence[Row]) -> Tensor:
    """The token to explain in each prompt: its given `target`, or else the most likely one."""
    if "target" in prompts[0]:
        return torch.tensor([prompt["target"] for prompt in prompts])
    return done.logits[:, -1].argmax(dim=-1).cpu()


def gradient_norms(done: Pass, targets: Tensor) -> tuple[Floats, Floats]:
    """The norms, `[batch, length]`, and each target's probability."""
    logits = done.logits[:, -1]
    scores = logits.detach().cpu().double()
    chosen = targets[:, None]
    # ∂P/∂logits is P (1 − P) times the target's unit vector less the softmax over the other tokens. Sending
    # only that direction back, and scaling afterwards, keeps a near-certain token from underflowing.
    others = scores.scatter(1, chosen, -torch.inf)
    margin = scores.gather(1, chosen) - others.logsumexp(dim=-1, keepdim=True)
    direction = (-others.softmax(dim=-1)).scatter(1, chosen, 1.0)
    (gradient,) = torch.autograd.grad(logits, done.embeddings, direction.to(logits))
    probability = margin.sigmoid()
    return position_norms(gradient) * (probability * (-margin).sigmoid()).numpy(), probability[:, 0].numpy()


def position_norms(gradient: Tensor) -> Floats:
    """`[batch, length]`, from a gradient at the embeddings. One that is not finite is refused."""
    norms: Floats = torch.linalg.vector_norm(gradient.detach().cpu(), dim=-1, dtype=torch.float64).numpy()
    if not np.isfinite(norms).all():
        raise non_finite(gradient.dtype)
    return norms
