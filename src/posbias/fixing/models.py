"""Which model the reader of a fix has open, and which processes ask it. Memory need hold only one model at a time."""

import gc
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from posbias.accuracy.readers.local import Local
from posbias.models.devices import changing_shapes
from posbias.models.loading.machine import loaded
from posbias.models.loading.source import ModelSource
from posbias.models.memory import free_memory
from posbias.models.patching import evaluating
from posbias.runs.run import Run
from posbias.runs.storage.atomic import write_text, writing
from posbias.runs.storage.names import MODEL

_ON_CPU = "weights_on_cpu"


class Models:
    """If the model `is_sharded`, the first process spreads it over its machine's devices, and asks alone.

    The others leave it mapped from its files, and need their devices only for a fit.
    """

    def __init__(self, run: Run, local: Local) -> None:
        self._run, self._local, self._stack = run, local, ExitStack()
        self._open: str | None = None
        self.device, self._on_cpu = (
            local.machine.device,
            replace(local.machine, device=torch.device("cpu"), device_map=None),
        )
        self.is_sharded = run.team.size > 1 and local.source.given is None and run.team.first(self._needs_shards)
        run.note(processes=run.team.size, sharded=self.is_sharded)
        if self.is_sharded:
            spread = replace(local.machine, device_map=local.machine.device_map or "auto")
            local.machine = self._on_cpu if run.team.rank else spread

    def _needs_shards(self) -> bool:
        is_asked = self._local.machine.device_map or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        return bool(is_asked) or 2 * self._local.source.parameter_count() > free_memory(self.device)

    def open(self, name: str = "") -> None:
        """Open the export of the candidate of this name, or else the user's model."""
        if name == self._open:
            return
        self.close()
        team, local = self._run.team, self._local
        ranks = [0] if self.is_sharded else self._who_sees_the_folder() if name else range(team.size)
        self._stack.enter_context(team.only(ranks))
        if name and team.rank in ranks:
            export = ModelSource(self._run.staging.keep(MODEL, "config.json"), trust_remote_code=local.source.trusted)
            self._stack.enter_context(local.opened(export, f"weights_with_{name}"))
        else:
            self._stack.enter_context(local.opened(None, _ON_CPU if self.is_sharded and team.rank else "weights"))
        self._open = name

    def _who_sees_the_folder(self) -> list[int]:
        """Processes on other machines may have no disk in common with the first, and then cannot load the export."""
        team, mark = self._run.team, self._run.staging.scratch / "seen"

        def marked() -> str:
            with writing(mark):
                mark.parent.mkdir(parents=True, exist_ok=True)
            write_text(mark, token := secrets.token_hex())
            return token

        token = team.first(marked)
        return [
            rank for rank, sees in enumerate(team.each(lambda: mark.is_file() and mark.read_text() == token)) if sees
        ]

    def close(self) -> None:
        self._stack.close()
        self._open = None

    @contextmanager
    def to_fit(self) -> Iterator[Any]:
        """Give the model for a fit. To be sharded, that is a new one on the CPU."""
        if not self.is_sharded:
            with self._local.for_fitting(is_rough=True):
                yield self._local.model
            return
        self._free_the_devices()
        on_cpu = loaded(self._run, self._local.source, self._on_cpu, recorded_as=_ON_CPU)
        with on_cpu as model, evaluating(model), changing_shapes():
            yield model

    def _free_the_devices(self) -> None:
        self.close()
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
        self._run.team.each(lambda: None)  # the first process has had a part of every device

    def after_fit(self) -> None:
        if self.is_sharded:
            self._free_the_devices()
        self.open()
