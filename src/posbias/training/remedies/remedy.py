"""What the three remedies share: watching a training step, and turning its logits into a loss."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from posbias.errors import InputError
from posbias.models.dtypes import at_least_float32
from posbias.models.patching import on_output
from posbias.training.remedies import setups
from posbias.training.remedies.positions import IGNORED, Positions
from posbias.training.remedies.steps import Steps, Terms
from posbias.values import check_count


class Remedy(ABC):
    """A change to the training loss. Get one from `balance`, `observe` or `reweight`.

    Put each training step, backward pass included, inside `with remedy:`, and take its loss from `loss`.
    """

    _second_order = True

    def __init__(self, model: nn.Module, embedding: str | nn.Module | None, every: int) -> None:
        setups.refuse_model(model)
        self._model, self._every = model, check_count("every", every)
        self._embedding = named_layer(model, embedding, "embedding", "get_input_embeddings")
        if self._embedding is None:
            raise InputError('This model does not say where its embedding layer is. Pass embedding="its.name".')
        self.imbalance: float | None = None
        """The remedy's own target, on the last batch on which it was measured."""
        self._step = 0
        self._counts_steps = True
        self._stack: ExitStack | None = None
        self._embeddings: Tensor | None = None

    @property
    def _due(self) -> bool:
        return self._step % self._every == 0

    def __enter__(self) -> Self:
        setups.refuse_model(self._model)
        with ExitStack() as stack:
            if self._due:
                self._watch(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._stack:
            self._stack.close()
        self._stack = self._embeddings = None
        if isinstance(error, RuntimeError) and (clearer := setups.explained(error)):
            raise clearer from error
        if kind is None and self._counts_steps:
            self._end_step()

    def loss(
        self,
        logits: Tensor,
        targets: Tensor,
        *,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """The mean cross-entropy, with the remedy applied.

        Args:
            logits: `[batch, length, vocabulary]`, or a model's output that has `.logits`.
            targets: `[batch, length]`: the token that each position should predict, or -100 for none.
                It may be one shorter than the logits, as `input_ids[:, 1:]` is.
            attention_mask: For a padded batch, the mask that the model was given.
            position_ids: For a packed batch, the positions that it was given.
        """
        plain, extra, _ = self._terms(getattr(logits, "logits", logits), targets, attention_mask, position_ids)
        return plain if extra is None else plain + extra

    def attach(self, trainer: Any) -> None:
        """Apply the remedy in every step of a `transformers.Trainer`, and keep its state in the checkpoints."""
        from posbias.training.remedies.trainer import attach

        setups.refuse_trainer(trainer)
        if not self._counts_steps:
            raise InputError("This remedy is already attached to a Trainer. Make a new one.")
        if not any(module is self._embedding for module in trainer.model.modules()):
            raise InputError("This remedy was made for another model than the Trainer's. Make it from trainer.model.")
        self._counts_steps = False
        attach(Steps(self, self._terms, self._end_step), trainer)

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs, in types that JSON can hold."""
        return {"step": self._step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        self._step = state["step"]

    def _watch(self, stack: ExitStack) -> None:
        def keep(output: Tensor) -> Tensor | None:
            if self._embeddings is not None or not torch.is_grad_enabled():
                return None
            self._embeddings = output if output.requires_grad else output.detach().requires_grad_()
            return self._embeddings.clone()

        stack.enter_context(on_output(self._embedding, keep))  # type: ignore[arg-type]
        if self._second_order:
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            chosen = {getattr(vars(m).get("config"), "_attn_implementation", None) for m in self._model.modules()}
            if chosen - {None, "eager", "sdpa"}:
                from posbias.models.tap.routing import implementation

                stack.enter_context(implementation(self._model, "eager"))

    def _terms(
        self, logits: Tensor, targets: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None
    ) -> Terms:
        if self._stack is None or (self._due and self._embeddings is None):
            raise InputError(
                "Run the model on token ids, with gradients on, and call loss, both inside `with remedy:`."
            )
        if logits.ndim != 3 or targets.ndim != 2 or logits.shape[1] - targets.shape[1] not in (0, 1):
            raise InputError(
                f"Expected logits [batch, length, vocabulary] and targets [batch, length], not {tuple(logits.shape)} "
                f"and {tuple(targets.shape)}."
            )
        if self._embeddings is not None and self._embeddings.shape[:2] != logits.shape[:2]:
            raise InputError("The embedding layer's output must be [batch, length, width], with the logits' length.")
        targets = nn.functional.pad(targets.to(logits.device), (0, logits.shape[1] - targets.shape[1]), value=IGNORED)
        positions = Positions(targets, attention_mask, position_ids)
        losses = cross_entropy(at_least_float32(logits).flatten(0, 1), targets.flatten(), reduction="none")
        losses = losses.view(targets.shape) * positions.scored
        count = int(positions.scored.sum())
        return Terms(losses.sum() / max(count, 1), self._extra(logits, losses, positions) if count else None, count)

    def _energy(self, objective: Tensor) -> Tensor:
        """`[batch, length]`: the squared norm of the gradient at each embedding."""
        assert self._embeddings is not None  # `_terms` has checked
        (adjoint,) = torch.autograd.grad(
            objective, self._embeddings, create_graph=self._second_order, retain_graph=True
        )
        return at_least_float32(adjoint).square().sum(dim=-1).to(objective.device)

    @abstractmethod
    def _extra(self, logits: Tensor, losses: Tensor, positions: Positions) -> Tensor | None: ...

    def _end_step(self) -> None:
        self._step += 1


def named_layer(model: nn.Module, given: str | nn.Module | None, option: str, getter: str) -> nn.Module | None:
    """The layer that the caller names, or else the one that a transformers model's `getter` returns."""
    if isinstance(given, nn.Module):
        return given
    if given is None:
        return next((getattr(module, getter)() for module in model.modules() if hasattr(module, getter)), None)
    found: list[nn.Module] = [
        module for name, module in model.named_modules() if given in (name, name.removeprefix("module."))
    ]
    if not found:
        likely = [name for name, module in model.named_modules() if isinstance(module, nn.Embedding | nn.Linear)]
        raise InputError(f"The model has no layer {given!r}. Pass as {option} a name such as: {', '.join(likely[:8])}.")
    return found[0]
