"""A remedy inside `transformers.Trainer`, or any subclass whose loss comes from a causal model's logits."""

from typing import Any

from transformers import TrainerCallback

from posbias.errors import InputError
from posbias.remedies import setups
from posbias.remedies.remedy import Remedy


class _RemedyState(TrainerCallback):
    """Counts optimiser steps, and keeps the remedy's state where the Trainer saves and restores its own."""

    def __init__(self, remedy: Remedy) -> None:
        self._remedy, self._key = remedy, f"posbias{type(remedy).__name__}"

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._key in state.stateful_callbacks:
            self._remedy.load_state_dict(state.stateful_callbacks[self._key])
        self._remedy._step = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._remedy._end_step()
        state.stateful_callbacks[self._key] = self._remedy.state_dict()


def attach(remedy: Remedy, trainer: Any) -> None:
    setups.refuse_trainer(trainer)
    if not remedy._counts_steps:
        raise InputError("This remedy is already attached to a Trainer. Make a new one.")
    if not any(module is remedy._embedding for module in trainer.model.modules()):
        raise InputError("This remedy was made for another model than the Trainer's. Make it from trainer.model.")
    remedy._counts_steps = False
    trainer.add_callback(_RemedyState(remedy))
    training_step, compute_loss, log = trainer.training_step, trainer.compute_loss, trainer.log

    def watched_step(*args: Any, **kwargs: Any) -> Any:
        with remedy:
            return training_step(*args, **kwargs)

    def remedied_loss(model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None) -> Any:
        if remedy._stack is None:  # evaluation reports the plain loss
            return compute_loss(model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch)
        if "labels" not in inputs and "shift_labels" not in inputs:
            raise InputError("The batches have no labels. Use a collator for causal language modelling.")
        targets = inputs["shift_labels"] if "shift_labels" in inputs else inputs["labels"][:, 1:]
        loss, outputs = compute_loss(model, inputs, return_outputs=True, num_items_in_batch=num_items_in_batch)
        _, extra, count = remedy._terms(
            outputs["logits"], targets, inputs.get("attention_mask"), inputs.get("position_ids")
        )
        loss = loss + _share(trainer, count, num_items_in_batch) * extra
        return (loss, outputs) if return_outputs else loss

    def logged(logs: dict[str, float], *args: Any, **kwargs: Any) -> Any:
        if "loss" in logs and remedy.imbalance is not None:
            logs["posbias/imbalance"] = remedy.imbalance
        return log(logs, *args, **kwargs)

    trainer.training_step, trainer.compute_loss, trainer.log = watched_step, remedied_loss, logged


def _share(trainer: Any, count: int, total: Any) -> Any:
    """A batch's part of its optimiser step, unless the Trainer goes on to divide by the number of batches."""
    scaled = getattr(trainer, "loss_is_scaled_for_ga", None)
    if scaled is None:
        scaled = (trainer.model_accepts_loss_kwargs and total is not None) or trainer.compute_loss_func is not None
    if not scaled:
        return 1.0
    if total is None:
        return 1 / trainer.current_gradient_accumulation_steps
    return (
        count / max(total, 1) * (trainer.accelerator.num_processes if trainer.args.average_tokens_across_devices else 1)
    )
