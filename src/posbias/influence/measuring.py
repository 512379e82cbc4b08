"""From a model's name and the machine options to a checked, tuned subject whose choices a run records."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from posbias.influence.dtype_trial import TRIAL_PROMPTS, try_bfloat16
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.precision import Precision
from posbias.influence.prompts import adopt
from posbias.models.batching import Batched
from posbias.models.calling import input_device
from posbias.models.dtypes import DTYPES, dtype_name, dtype_of
from posbias.models.loading.machine import Applicable, Machine, has_fixed_dtype, loaded, uses_onednn
from posbias.models.loading.source import ModelSource
from posbias.models.memory import needing_memory, needs_checkpointing, passes_that_fit
from posbias.models.patching import cast_weights
from posbias.models.subject import Subject, tapped
from posbias.runs.run import Measurement, Run
from posbias.schema import Row

_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}


@dataclass
class Measuring:
    run: Run
    subject: Subject
    batch_size: int
    adaptive: bool

    def batched(self, measurement: Measurement) -> Batched:
        return Batched(measurement, self.subject, self.batch_size, self.adaptive, self.run.tell)

    def measure(
        self, prompts: Sequence[Row], measurement: Measurement, *, stopping: Precision | None = None, **options: Any
    ) -> Sequence[Row]:
        """`Run.measure` in batches that fit. If `stopping` ends it early, the settings say where."""
        options = {"batch_size": self.batch_size, **options}
        if stopping is None or stopping.wanted is None:
            return self.run.measure(prompts, self.batched(measurement), **options)
        rows = self.run.measure(prompts, self.batched(measurement), enough=stopping.reached, **options)
        adopt(self.run, prompts[: len(self.run.rows)])
        self.run.note(precision=stopping.wanted)
        if not stopping.reached(rows):
            self.run.warn(f"The prompts ran out before the profile was known to W1 {stopping.wanted}. Raise --prompts.")
        return rows


@contextmanager
def measuring(
    run: Run,
    source: ModelSource,
    machine: Machine,
    prompts: Sequence[Row],
    *,
    trial: bool = True,
    correction: Applicable | None = None,
) -> Iterator[Measuring]:
    """Load, check and tap the pretrained model. With a `trial`, `auto` takes bfloat16 if that is fast and exact."""
    with ExitStack() as stack:
        model = stack.enter_context(loaded(run, source, machine, correction))
        first = dtype = dtype_name(dtype_of(model))
        ready = stack.enter_context(measuring_on(run, model, source, machine, prompts))
        if trial and run.recall("dtype_reason"):
            dtype = run.recall("dtype")
            run.note(dtype_reason=run.recall("dtype_reason"))
        elif trial and machine.dtype == "auto" and first == "float32" and not has_fixed_dtype(model):
            # Half batches, since the trial holds the weights twice.
            gradient = replace(ready.batched(ProfileMeasurement(ready.subject)), size=-(-ready.batch_size // 2))
            some = prompts[: max(min(TRIAL_PROMPTS, 4096 // len(prompts[0]["tokens"])), 1)]
            choice = {"dtype": run.recall("dtype")} if run.recall("dtype") else None
            choice = choice or run.team.first(
                lambda: try_bfloat16(
                    ready.subject, gradient, some, onednn=uses_onednn(run, ready.subject.device, ready.subject.dtype)
                )
            )
            dtype = choice["dtype"]
            run.note(dtype_reason=choice.get("reason"))
        if dtype != first:
            with needing_memory(source.name):
                undo = cast_weights(model, DTYPES[dtype])
            if source.given is not None:
                stack.callback(undo)
            del undo  # it holds the float32 weights
        run.require(dtype=dtype_name(ready.subject.dtype))
        yield ready


@contextmanager
def measuring_on(
    run: Run, model: Any, source: ModelSource, machine: Machine, prompts: Sequence[Row]
) -> Iterator[Measuring]:
    """Check and tap a model in the dtype that it has, and size its batches."""
    longest = max((prompt["tokens"] for prompt in prompts), key=len)
    device = input_device(model)
    with tapped(model, longest, source.name, onednn=uses_onednn(run, device, dtype_of(model))) as subject:
        fitting = passes_that_fit(model, source.config, len(longest))
        if needs_checkpointing(model, fitting):
            subject.start_checkpointing()
        automatic = max(min(fitting, _BATCH_TOKENS.get(device.type, 4096) // len(longest)), 1)
        size = machine.batch_size or run.choose("batch_size", lambda: automatic)
        run.note(batch_size=size)
        yield Measuring(run, subject, size, adaptive=machine.batch_size is None)
        run.note(checkpointing=subject.checkpointing)
