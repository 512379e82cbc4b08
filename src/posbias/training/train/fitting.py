"""One training run of `posbias train`."""

import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from posbias.errors import InputError, PosbiasError
from posbias.schema import Row
from posbias.training.remedies.remedy import Remedy
from posbias.training.train.saving import saving_into

_SECONDS_BETWEEN_CHECKPOINTS = 60
_COMPLETE = "complete"


class Diverged(PosbiasError):
    """The loss of a training is not finite."""


def small_config(tokenizer: Any, length: int) -> LlamaConfig:
    """The byte-level Llama that is trained where no model is named."""
    sizes: dict[str, Any] = {
        "num_hidden_layers": 4,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "intermediate_size": 256,
    }
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    return LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=max(length, 1024), **sizes, **ends)


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    device: torch.device
    bfloat16: bool

    def arguments(self, folder: Path) -> TrainingArguments:
        arguments = TrainingArguments(
            output_dir=str(folder),
            max_steps=self.steps,
            per_device_train_batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            lr_scheduler_type="cosine",
            warmup_steps=self.steps // 20,
            weight_decay=0.01,
            seed=self.seed,
            use_cpu=self.device.type == "cpu",
            bf16=self.bfloat16,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            ddp_find_unused_parameters=False,
        )
        if self.device.type == "cuda" and arguments.device != self.device:
            raise InputError("Training takes the first visible GPU. Choose it with CUDA_VISIBLE_DEVICES.")
        if arguments.device.type != self.device.type:
            raise InputError(
                f"The Trainer of transformers cannot use the device {self.device.type}. Pass --device cpu."
            )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # several GPUs are for a launcher, not for DataParallel
        return arguments


class _Clock(TrainerCallback):
    """Times steps, shows progress, and asks for a checkpoint now and then."""

    def __init__(self, advance: Callable[[int], None], saving: bool) -> None:
        self.seconds: list[float] = []
        self._advance, self._saving = advance, saving
        self._began = self._saved = time.perf_counter()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance(state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        now = time.perf_counter()
        self.seconds.append(now - self._began)
        self._advance(1)
        # Processes must agree on when to save, and their clocks do not.
        due = now - self._saved > _SECONDS_BETWEEN_CHECKPOINTS if args.world_size == 1 else state.global_step % 100 == 0
        control.should_save = self._saving and due and state.global_step < args.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if state.is_world_process_zero:
            newest = Path(args.output_dir, f"checkpoint-{state.global_step}")
            with saving_into(newest):
                (newest / _COMPLETE).touch()
            for older in set(newest.parent.glob("checkpoint-*")) - {newest}:
                (older / _COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(older)
        self._saved = time.perf_counter()


def _collate(prompts: Sequence[Row]) -> dict[str, torch.Tensor]:
    tokens = torch.stack([torch.from_numpy(prompt["tokens"]) for prompt in prompts])
    targets = tokens[:, 1:].contiguous()
    return {"input_ids": tokens[:, :-1], "labels": targets, "shift_labels": targets}


class _Trainer(Trainer):
    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        # Every position is scored against its successor, which not all families do with `labels`.
        outputs = model(input_ids=inputs["input_ids"], use_cache=False)
        loss = torch.nn.functional.cross_entropy(
            outputs["logits"].float().flatten(0, 1), inputs["shift_labels"].flatten()
        )
        if not self.accelerator.reduce(loss.detach()).isfinite():  # all processes stop together
            raise Diverged(
                f"The loss is not finite at step {self.state.global_step + 1}. Lower --learning-rate or --weight."
            )
        return (loss, outputs) if return_outputs else loss

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with saving_into(Path(str(self.args.output_dir), f"checkpoint-{self.state.global_step}")):
            super()._save_checkpoint(*args, **kwargs)


def fit(
    model: Any,
    prompts: Sequence[Row],
    recipe: Recipe,
    remedy: Remedy | None,
    folder: Path,
    advance: Callable[[int], None],
    *,
    saving: bool,
) -> float:
    """Train in place, from the last whole checkpoint in `folder` if there is one. Returns the seconds a step."""
    clock = _Clock(advance, saving)
    trainer = _Trainer(
        model, recipe.arguments(folder), data_collator=_collate, train_dataset=prompts, callbacks=[clock]
    )
    trainer.model_accepts_loss_kwargs = False
    trainer.remove_callback(PrinterCallback)
    if remedy:
        remedy.attach(trainer)
    whole = sorted(folder.glob(f"checkpoint-*/{_COMPLETE}"), key=lambda path: int(path.parent.name.rpartition("-")[2]))
    trainer.train(resume_from_checkpoint=str(whole[-1].parent) if whole else None)
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    return statistics.mean(clock.seconds[1:] or clock.seconds)
