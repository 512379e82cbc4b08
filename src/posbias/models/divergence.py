"""How far a change moves a model's predictions."""

from typing import Any

import torch
from torch import Tensor

from posbias.models.calling import logits_of
from posbias.models.dtypes import at_least_float32


def log_probabilities(model: Any, tokens: Tensor) -> Tensor:
    return at_least_float32(logits_of(model, tokens)[0]).log_softmax(dim=-1)


def divergence(p: Tensor, q: Tensor) -> Tensor:
    """`KL(p ‖ q)` in nats, from log-probabilities along the last axis."""
    weights = p.exp()
    return torch.where(weights > 0, weights * (p - q), 0).sum(dim=-1)
