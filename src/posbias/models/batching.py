"""Fitting batches into memory."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from posbias.errors import PosbiasError
from posbias.models.memory import is_out_of_memory
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured, add_sums
from posbias.schema import Row


@dataclass
class Batched:
    """Feeds a measurement at most `size` prompts of one length at a time, so that nothing is padded.

    If `adaptive`, running out of memory halves the size, and at one prompt turns checkpointing on.
    """

    measurement: Callable[[Sequence[Row]], Measured]
    subject: Subject
    size: int
    adaptive: bool
    tell: Callable[[str], None]
    ragged: bool = False
    """Whether the measurement takes prompts of unequal lengths together."""

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        total = Measured([])
        while rest := prompts[len(total.rows) :]:
            _, alike = next(groupby(rest[: self.size], key=lambda prompt: self.ragged or len(prompt["tokens"])))
            batch = list(alike)
            if new := self._attempt(batch):
                total = Measured([*total.rows, *new.rows], add_sums(total.sums, new.sums))
            else:
                self._back_off(len(batch))
        return total

    def _attempt(self, batch: Sequence[Row]) -> Measured | None:
        try:
            return self.measurement(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        return None

    def _back_off(self, failed: int) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        if failed > 1 and not self.adaptive:
            raise PosbiasError(f"Out of memory with {failed} prompts at a time. Pass --batch-size auto.")
        if failed > 1:
            self.size = failed // 2
            self.tell(f"Out of memory; going on with {self.size} at a time.")
        elif not self.subject.checkpointing and self.subject.start_checkpointing():
            self.tell("Out of memory; going on with activation checkpointing.")
        else:
            raise PosbiasError(
                "Out of memory with a single prompt. Lower --length, or pass --dtype bfloat16 or --device-map auto."
            )
