"""The remedies that add a penalty to the loss: `balance` and `observe`."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from posbias.models.patching import on_input
from posbias.training.remedies.positions import Positions
from posbias.training.remedies.remedy import Remedy, named_layer
from posbias.values import check_count, check_number

BALANCE_WEIGHT, OBSERVE_WEIGHT = 0.0003, 0.0002


def balance(
    model: nn.Module,
    *,
    weight: float = BALANCE_WEIGHT,
    every: int = 1,
    last_token_weight: float = 0.85,
    embedding: str | nn.Module | None = None,
) -> Remedy:
    """Add a penalty on uneven influence to the loss.

    The penalty is `weight · mean_j (m_j − 1)²`, where `m_j` is the influence of position `j` on the batch's loss,
    scaled to a mean of 1.

    Args:
        model: The model in training, which need not be from transformers.
        weight: How strong the penalty is. The default is cautious. `posbias train` finds the strongest one that keeps
            your model's loss within a bound.
        every: Apply the penalty on every so many steps, that many times as strongly.
        last_token_weight: The last token's share of the loss whose influence is flattened.
        embedding: The token embedding layer or its name. A transformers model knows its own.
    """
    return _Balance(model, embedding, every, weight, last_token_weight)


def observe(
    model: nn.Module,
    *,
    weight: float = OBSERVE_WEIGHT,
    every: int = 1,
    embedding: str | nn.Module | None = None,
    head: str | nn.Module | None = None,
    output: Callable[[Tensor], Tensor] | None = None,
    seed: int = 0,
) -> Remedy:
    """Add a penalty on how unevenly the positions can move the model's output.

    The penalty is `weight · mean_j (g_j − 1)(g′_j − 1)`, where `g` and `g′` estimate that from two random directions of
    the output. The other arguments are those of `balance`.

    Args:
        head: The output layer or its name. Its input at the end of each sequence is the output that is observed. A
            transformers model knows its own. Without one, the logits are observed.
        output: A function from the last logits, `[sequences, vocabulary]`, to what should be observed instead.
        seed: The seed of the random directions. PyTorch's random state is left alone.
    """
    return _Observe(model, embedding, every, weight, head, output, seed)


class _Penalty(Remedy):
    def __init__(self, model: nn.Module, embedding: str | nn.Module | None, every: int, weight: float) -> None:
        super().__init__(model, embedding, every)
        self._weight = check_number("weight", weight, least=0)

    def _penalty(self, density: Tensor, other: Tensor) -> Tensor:
        imbalance = ((density - 1) * (other - 1)).mean()
        self.imbalance = imbalance.item()
        return self._weight * self._every * imbalance


class _Balance(_Penalty):
    def __init__(
        self, model: nn.Module, embedding: str | nn.Module | None, every: int, weight: float, last: float
    ) -> None:
        super().__init__(model, embedding, every, weight)
        self._last = check_number("last_token_weight", last, 0, 1)

    def _extra(self, logits: Tensor, losses: Tensor, positions: Positions) -> Tensor | None:
        if not self._due:
            return None
        shares = self._last * positions.last.to(losses) + (1 - self._last) * positions.mean_share
        density = positions.density(self._energy((losses * shares).sum()))
        return self._penalty(density, density)


class _Observe(_Penalty):
    def __init__(
        self,
        model: nn.Module,
        embedding: str | nn.Module | None,
        every: int,
        weight: float,
        head: str | nn.Module | None,
        output: Callable[[Tensor], Tensor] | None,
        seed: int,
    ) -> None:
        super().__init__(model, embedding, every, weight)
        self._head = None if output else named_layer(model, head, "head", "get_output_embeddings")
        self._output, self._seed = output or (lambda logits: logits), check_count("seed", seed, least=0)
        self._hidden: list[Tensor] = []
        self._batches = 0  # within this step, under gradient accumulation

    def _watch(self, stack: ExitStack) -> None:
        super()._watch(stack)
        if self._head is not None:
            stack.enter_context(on_input(self._head, self._keep_hidden))
            stack.callback(self._hidden.clear)

    def _keep_hidden(self, hidden: Tensor) -> None:
        if torch.is_grad_enabled():
            self._hidden.append(hidden)

    def _extra(self, logits: Tensor, losses: Tensor, positions: Positions) -> Tensor | None:
        if not self._due:
            return None
        if self._hidden:
            observed = self._hidden[-1][positions.last.to(self._hidden[-1].device)]
        else:
            observed = self._output(logits[positions.last])
        generator = np.random.default_rng([self._seed, self._step, self._batches])
        self._batches += 1
        probes = torch.from_numpy(generator.standard_normal((2, *observed.shape))).to(observed)
        objectives = ((observed * probe).sum().to(logits.device) for probe in probes)
        return self._penalty(*(positions.density(self._energy(objective)) for objective in objectives))

    def _end_step(self) -> None:
        super()._end_step()
        self._batches = 0
