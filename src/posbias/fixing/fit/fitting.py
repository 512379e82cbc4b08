"""Finding a correction's values from the objective: by a resumable fit in any number of processes, or by a search."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from posbias.corrections.weights.base import M, Method
from posbias.errors import PosbiasError
from posbias.fixing.fit.objective import Objective
from posbias.fixing.fit.parallel import Learner, blocks_of, sharded
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.rollout import Rollout
from posbias.models.blocks import recomputing
from posbias.models.calling import input_device
from posbias.models.dtypes import dtype_of
from posbias.models.memory import is_offloaded, is_out_of_memory, must_recompute
from posbias.models.subject import tapped
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.runs.storage.atomic import replacing, writing
from posbias.stats.distances import Floats

_WEIGHTS = {"finding": 3.0, "reading": 1.0, "replying": 12.0, "passages": 6.0, "writing": 6.0}
"""The first is so large because only about a third of a reply's tokens are its answer. The last only starts so."""
_WRITING_RANGE, _WRITING_RATE = (2.0, 200.0), 0.2
_SECONDS_BETWEEN_SAVES = 20
SEARCH_LESSONS = 8
_WARM_UP_STEPS, _BETAS = 3, (0.9, 0.99)
_FLOAT16_SCALE = 64.0
"""The loss is multiplied by this, since float16 would round the gradients of a long context to zero."""


@dataclass(frozen=True)
class Fit:
    """The `Finder` of the method `name`."""

    run: Run
    name: str
    model: Any
    objective: Objective
    steps: int
    allowed_divergence: float
    """The weight of the writing term rises while its KL divergence is over this, and falls while it is under."""
    saved: Path
    """The file that holds an unfinished fit."""
    shard_on: torch.device | None = None
    """With this, the model is on the CPU, and each process moves only a share of it to its device."""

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
        lessons = [self.objective.parts(self.model, "finding", step) for step in range(SEARCH_LESSONS)]
        with progress(f"Searching {self.name}", len(methods), quiet=self.run.quiet) as advance, torch.no_grad():

            def loss(method: M) -> float:
                with method.applied(self.model):
                    found = mean(sum(part().item() for part in parts) for parts in lessons)
                advance(1)
                return found

            return min(methods, key=loss)

    def fit(self, start: M, learning_rate: float) -> M:
        device = self.shard_on or input_device(self.model)
        moved = {name: value.to(device, copy=True) for name, value in start.values.items()}
        learnt = {name: nn.Parameter(value) for name, value in moved.items() if value.is_floating_point()}
        with sharded(self.model, device, self.run.team) if self.shard_on else nullcontext(), self._frugal():
            self._descend(replace(start, values={**moved, **learnt}), list(learnt.values()), learning_rate)
        return replace(start, values={**start.values, **{name: value.detach().cpu() for name, value in learnt.items()}})

    def _descend(self, method: Method, values: Sequence[nn.Parameter], learning_rate: float) -> None:
        """Take the steps of Adam, at a rate that warms up and then falls to a tenth."""
        name, learner = self.name, Learner(self.run.team, values)
        optimizer = torch.optim.Adam(values, learning_rate, _BETAS)
        start, weight = self._restore(values, optimizer)
        scale = _FLOAT16_SCALE if dtype_of(self.model) == torch.float16 else 1.0
        next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
        with progress(f"Fitting {name}", self.steps, start, quiet=self.run.quiet) as advance:
            for step in range(start, self.steps):
                while True:
                    optimizer.zero_grad()
                    terms = self.objective.terms_of(step)
                    weights = {term: scale * {**_WEIGHTS, "writing": weight}[term] for term in terms}
                    last = self._learn(learner, method, step, weights)
                    if torch.nn.utils.clip_grad_norm_(values, scale).isfinite() and math.isfinite(last):
                        break
                    if (scale := scale / 4) < 1:
                        raise PosbiasError(
                            f"The loss of {name} is not finite at step {step + 1}. Pass --dtype float32."
                        )
                for gradient in (value.grad for value in values if value.grad is not None):
                    gradient /= scale
                share = min((step + 1) / _WARM_UP_STEPS, 1) * (1 - 0.9 * step / max(self.steps - 1, 1))
                optimizer.param_groups[0]["lr"] = learning_rate * share
                optimizer.step()
                if "writing" in weights:
                    weight = self._steered(weight, last)
                advance(1)
                if self.run.folder and time.monotonic() >= next_save:
                    self._save(values, optimizer, step + 1, weight)
                    next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def _steered(self, weight: float, divergence: float) -> float:
        excess = min(divergence / max(self.allowed_divergence, 1e-9) - 1, 2.0)
        return min(max(weight * math.exp(_WRITING_RATE * excess), _WRITING_RANGE[0]), _WRITING_RANGE[1])

    def _learn(self, learner: Learner, method: Method, step: int, weights: Mapping[str, float]) -> float:
        """Set the gradients of a step from the terms in `weights`. Give the processes' mean of its last part."""
        team = self.run.team
        try:
            parts = [
                (part, weight)
                for term, weight in weights.items()
                for part in self.objective.parts(self.model, term, step, team.rank)
            ]
            with method.applied(self.model):  # also for the backward passes, which may run the blocks again
                losses = [learner.learn(*one, is_last=one is parts[-1]) for one in parts]
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise PosbiasError(
                "Out of memory while fitting. Pass --dtype bfloat16, lower --length, or shard the model over several "
                "processes with --device-map auto."
            ) from error
        return mean(team.each(lambda: losses[-1]))

    @contextmanager
    def _frugal(self) -> Iterator[None]:
        """Recompute each block in the backward pass, if a pass's activations would not fit."""
        model = self.model
        sizes = model.config.to_dict(), self.objective.longest_pass, dtype_of(model).itemsize
        self.run.note(checkpointing=(is_on := must_recompute(*sizes, input_device(model)) or is_offloaded(model)))
        with recomputing(blocks_of(model) if is_on else ()):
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
            return 0, _WEIGHTS["writing"]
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
