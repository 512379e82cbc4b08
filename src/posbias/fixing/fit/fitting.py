"""Finding a correction's values from the objective: by a resumable fit in any number of processes, or by a search."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from posbias.corrections.weights.base import M, Switch
from posbias.errors import PosbiasError
from posbias.fixing.fit.objective import TERMS, Objective
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.rollout import Rollout
from posbias.models.blocks import recomputing
from posbias.models.memory import PASS_GROWTH, is_out_of_memory, needs_checkpointing, passes_that_fit
from posbias.models.subject import tapped
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.runs.storage.atomic import replacing, writing
from posbias.stats.distances import Floats

_FINDING_WEIGHT, _READING_WEIGHT, _WRITING_WEIGHT = 4.0, 1.0, 3.0
"""The first is so large because only about a quarter of a reply's tokens are its answer."""
_WRITING_RANGE, _WRITING_RATE = (1.0, 100.0), 0.1
_SECONDS_BETWEEN_SAVES = 20
SEARCH_LESSONS = 8
_WARM_UP_STEPS, _BETAS = 3, (0.9, 0.99)


@dataclass(frozen=True)
class Fit:
    """The `Finder` of the method `name`."""

    run: Run
    name: str
    objective: Objective
    steps: int
    allowed_divergence: float
    """The weight of the writing term rises while its KL divergence is over this, and falls while it is under."""
    saved: Path
    """The file that holds an unfinished fit."""

    @property
    def model(self) -> Any:
        return self.objective.model

    @property
    def seed(self) -> int:
        return self.objective.seed

    @property
    def texts(self) -> Sequence[Sequence[int]]:
        return self.objective.texts

    def warn(self, message: str) -> None:
        self.run.warn(message)

    def rollout(self) -> tuple[Floats, int]:
        tokens = np.array(self.texts[0])
        with tapped(self.model, tokens, "The model") as subject:
            alike = [{"tokens": np.array(text)} for text in self.texts if len(text) == len(tokens)][:4]
            measurement, layers = ProfileMeasurement(subject, Rollout("contribution")), len(subject.attention_layers())
            return np.mean([measurement([prompt]).rows[0]["adaptive"] for prompt in alike], axis=0), layers

    def best(self, settings: Iterable[M]) -> M:
        """Whether it beats no change is for the validation trials to say."""
        methods = list(settings)
        with progress(f"Searching {self.name}", len(methods), quiet=self.run.quiet) as advance, torch.no_grad():

            def loss(method: M) -> float:
                switch = method.switch(self.model)
                found = mean(self.objective.loss("finding", step, switch) for step in range(SEARCH_LESSONS))
                advance(1)
                return found

            return methods[self.run.team.first(lambda: int(np.argmin(list(map(loss, methods)))))]

    def fit(self, values: Sequence[Tensor], switch: Switch, learning_rate: float) -> None:
        """With Adam, at a rate that warms up and then falls to a tenth."""
        name = self.name
        optimizer = torch.optim.Adam(values, learning_rate, _BETAS)
        start, weight = self._restore(values, optimizer)
        next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
        with progress(f"Fitting {name}", self.steps, start, quiet=self.run.quiet) as advance, self._frugal():
            for step in range(start, self.steps):
                losses = self._gradients(values, switch, step, (_FINDING_WEIGHT, _READING_WEIGHT, weight))
                if not all(map(math.isfinite, losses)):
                    raise PosbiasError(f"The loss of {name} is not finite at step {step + 1}. Pass --dtype float32.")
                torch.nn.utils.clip_grad_norm_(values, 1.0)
                share = min((step + 1) / _WARM_UP_STEPS, 1) * (1 - 0.9 * step / max(self.steps - 1, 1))
                optimizer.param_groups[0]["lr"] = learning_rate * share
                optimizer.step()
                excess = min(losses[-1] / max(self.allowed_divergence, 1e-9) - 1, 2.0)
                weight = min(max(weight * math.exp(_WRITING_RATE * excess), _WRITING_RANGE[0]), _WRITING_RANGE[1])
                advance(1)
                if self.run.folder and time.monotonic() >= next_save:
                    self._save(values, optimizer, step + 1, weight)
                    next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def _gradients(self, values: Sequence[Tensor], switch: Switch, step: int, weights: Sequence[float]) -> list[float]:
        """Sets each value's `grad`, and returns the terms. The processes share the terms out, and all get the sum."""
        team = self.run.team

        def term(place: int) -> tuple[int, float, list[Tensor]]:
            for value in values:
                value.grad = torch.zeros_like(value)
            try:
                loss = self.objective.loss(TERMS[place], step, switch, lambda part: (weights[place] * part).backward())
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise PosbiasError("Out of memory while fitting. Pass --dtype bfloat16, or lower --length.") from error
            return place, loss, [value.grad.cpu() for value in values if value.grad is not None]

        own = range(team.rank, len(TERMS), team.size)
        terms = sorted((one for share in team.each(lambda: list(map(term, own))) for one in share), key=lambda t: t[0])
        for value, parts in zip(values, zip(*(gradients for *_, gradients in terms), strict=True), strict=True):
            value.grad = torch.stack(parts).sum(dim=0).to(value.device)
        return [loss for _, loss, _ in terms]

    @contextmanager
    def _frugal(self) -> Iterator[None]:
        """Recompute each block in the backward pass, if a pass's activations would not fit."""
        model = self.model
        passes = passes_that_fit(model, model.config.to_dict(), PASS_GROWTH * self.objective.length)
        self.run.note(checkpointing=(is_on := needs_checkpointing(model, passes)))
        with recomputing(block for block in model.modules() if is_on and isinstance(block, GradientCheckpointingLayer)):
            yield

    def _save(self, values: Sequence[Tensor], optimizer: torch.optim.Optimizer, step: int, weight: float) -> None:
        tensors = {"progress": torch.tensor([step, weight], dtype=torch.float64)}
        for place, value in enumerate(values):
            tensors.update({f"{place}/{key}": t for key, t in {"value": value, **optimizer.state[value]}.items()})
        with writing(self.saved):
            self.saved.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.saved) as file:
            file.write(safetensors.torch.save({key: t.detach().cpu().contiguous() for key, t in tensors.items()}))

    def _restore(self, values: Sequence[Tensor], optimizer: torch.optim.Optimizer) -> tuple[int, float]:
        data = self.run.team.first(lambda: self.saved.read_bytes() if self.saved.exists() else None)
        if data is None:
            return 0, _WRITING_WEIGHT
        tensors = safetensors.torch.load(data)
        step, weight = tensors.pop("progress").tolist()
        state: dict[int, dict[str, Any]] = {place: {} for place in range(len(values))}
        for key, tensor in tensors.items():
            state[int(key.partition("/")[0])][key.partition("/")[2]] = tensor
        for place, value in enumerate(values):
            value.data.copy_(state[place].pop("value"))
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        self.run.tell(f"Resuming the fit after {step:,.0f} of {self.steps:,} steps.")
        return int(step), weight
