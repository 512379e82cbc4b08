"""The influence on a whole answer: `‖∂ log P(answer)/∂e_j‖₂` at each position."""

from collections.abc import Sequence

import torch

from posbias.influence.gradient import position_norms
from posbias.models.decoding.generation import as_batch
from posbias.models.subject import Subject
from posbias.stats.distances import Floats


def answer_norms(subject: Subject, before: Sequence[int], answer: Sequence[int]) -> Floats:
    """At each of the tokens `before` the answer."""
    with subject.run(as_batch(subject.model, [*before, *answer[:-1]]), last=len(answer)) as done:
        chosen = torch.tensor(answer)[:, None]
        # ∂ log P/∂logits is the token's unit vector less the softmax. Its own entry is summed from the others, and
        # the whole is scaled afterwards, so that a near-certain answer does not underflow.
        others = done.logits[0].detach().cpu().double().log_softmax(dim=-1).scatter(1, chosen, -torch.inf)
        scale = others.logsumexp(dim=-1).max()
        shares = (others - scale).exp()
        direction = (-shares).scatter(1, chosen, shares.sum(dim=-1, keepdim=True))
        (gradient,) = torch.autograd.grad(done.logits, done.embeddings, direction[None].to(done.logits))
    norms: Floats = position_norms(gradient)[0, : len(before)] * scale.exp().item()
    return norms
