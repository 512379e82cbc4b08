"""A remedy inside `transformers.Trainer`, or any subclass that trains a causal model, such as TRL's `SFTTrainer`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback

from posbias.errors import InputError
from posbias.models.patching import patched
from posbias.training.remedies.steps import Steps

_LABELS = ("labels", "shift_labels")


class _RemedyState(TrainerCallback):
    """Counts optimiser steps, and keeps the remedy's state where the Trainer saves and restores its own."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._key = steps, f"posbias{type(steps.remedy).__name__}"

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        remedy = self._steps.remedy
        saved = state.stateful_callbacks.get(self._key) or remedy.state_dict()
        remedy.load_state_dict({**saved, "step": state.global_step})

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._steps.end()
        state.stateful_callbacks[self._key] = self._steps.remedy.state_dict()


class _Remedied:
    """Stand-ins for three methods of a Trainer."""

    def __init__(self, steps: Steps, trainer: Any) -> None:
        self._steps, self._trainer = steps, trainer
        self._training_step, self._compute_loss, self._log = trainer.training_step, trainer.compute_loss, trainer.log
        self._is_training = False
        self._unmet: str | None = None
        """What still keeps the remedy from the weights in this batch."""

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        self._unmet = "its training_step does not call compute_loss"
        with self._steps.remedy, patched(self, "_is_training", True):
            loss = self._training_step(*args, **kwargs)
        if self._unmet:
            raise _not_reaching(self._unmet)
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        options = {"return_outputs": return_outputs, "num_items_in_batch": num_items_in_batch}
        if not self._is_training:  # evaluation reports the plain loss
            return self._compute_loss(model, inputs, **options)
        if not any(name in inputs for name in _LABELS):
            raise InputError("The batches have no labels. Use a collator for causal language modelling.")
        targets = inputs["shift_labels"] if "shift_labels" in inputs else inputs["labels"][:, 1:]
        with _logits_in_pass(self._trainer.model, inputs, targets.shape[1]) as logits:
            found = self._compute_loss(model, inputs, **options)
        _, extra, count = self._steps.terms(logits(), targets, inputs.get("attention_mask"), inputs.get("position_ids"))
        self._unmet = None
        if extra is None:
            return found
        self._unmet = "its backward pass does not start from the loss of compute_loss"
        extra.register_hook(lambda _: setattr(self, "_unmet", None))
        loss = found[0] if return_outputs else found
        loss = loss + (_share(self._trainer, count, num_items_in_batch) * extra).to(loss.device)
        return (loss, found[1]) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> Any:
        if "loss" in logs and (imbalance := self._steps.remedy.imbalance) is not None:
            logs["posbias/imbalance"] = imbalance
        return self._log(logs, *args, **kwargs)


def attach(steps: Steps, trainer: Any) -> None:
    trainer.add_callback(_RemedyState(steps))
    ours = _Remedied(steps, trainer)
    trainer.training_step, trainer.compute_loss, trainer.log = ours.training_step, ours.compute_loss, ours.log


@contextmanager
def _logits_in_pass(model: Any, inputs: Mapping[str, Any], length: int) -> Iterator[Callable[[], Tensor]]:
    """Watches a Trainer's forward pass. The function that it yields then gives that pass's logits, with their graph.

    TRL never makes them, to save memory. They are then made by the model's own head, from its layers' kept output.
    """
    layers = model.get_decoder() if hasattr(model, "get_decoder") else model
    outputs: dict[nn.Module, Any] = {}

    def keep(module: nn.Module, _: object, output: Any) -> None:
        if torch.is_grad_enabled():
            outputs.setdefault(module, output)

    def usable(output: Any) -> Tensor | None:
        found = output.get("logits") if isinstance(output, Mapping) else None
        return found if isinstance(found, Tensor) and found.requires_grad and found.shape[1] >= length else None

    def logits() -> Tensor:
        found = usable(outputs.get(model))
        if found is None and layers is not model and layers in outputs:
            with patched(layers, "forward", lambda *_, **__: outputs[layers]):
                found = usable(model(**{name: value for name, value in inputs.items() if name not in _LABELS}))
        if found is None:
            raise _not_reaching("its forward pass gives no logits that have a gradient")
        return found

    with ExitStack() as stack:
        for module in {model, layers}:
            stack.enter_context(module.register_forward_hook(keep))
        yield logits


def _not_reaching(cause: str) -> InputError:
    return InputError(
        f"The remedy is not reaching the weights in this Trainer, because {cause}. Do not attach it: call "
        "`remedy.loss` in your own training step, as docs/design.md shows."
    )


def _share(trainer: Any, count: int, total: Any) -> Any:
    """A batch's part of its optimiser step, unless the Trainer goes on to divide by the number of batches."""
    scaled = getattr(trainer, "loss_is_scaled_for_ga", None)
    if scaled is None:
        scaled = (trainer.model_accepts_loss_kwargs and total is not None) or trainer.compute_loss_func is not None
    if not scaled:
        return 1.0
    if total is None:
        return 1 / trainer.current_gradient_accumulation_steps
    processes = trainer.accelerator.num_processes if trainer.args.average_tokens_across_devices else 1
    return count / max(int(total), 1) * processes
