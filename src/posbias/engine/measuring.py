"""From a model's name and the machine options to a checked, tuned subject whose choices a run records."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from posbias.corrections import Correction, PromptCorrection, load
from posbias.engine.prompts import adopt
from posbias.errors import InputError, brief
from posbias.measure.batching import Batched
from posbias.measure.dtype_trial import TRIAL_PROMPTS, try_bfloat16
from posbias.measure.profile import ProfileMeasurement
from posbias.models.calling import input_device
from posbias.models.devices import check_dtype, find_device, forces_tf32, plain_layers
from posbias.models.dtypes import DTYPES, dtype_name, dtype_of
from posbias.models.memory import free_memory, is_offloaded, needing_memory, needs_checkpointing, passes_that_fit
from posbias.models.patching import cast_weights
from posbias.models.routing import own_attention
from posbias.models.source import ModelSource, weights_fingerprint
from posbias.models.subject import Subject, tapped
from posbias.models.timing import onednn_is_faster
from posbias.results.precision import Precision
from posbias.runs.run import Measurement, Run
from posbias.storage.rows import Row
from posbias.values import check_choice, check_count_or

_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}


class Machine:
    """The options `--dtype`, `--device`, `--device-map` and `--batch-size`, checked before any work."""

    def __init__(
        self, dtype: str | torch.dtype, device: str | torch.device, device_map: Any, batch_size: int | str
    ) -> None:
        name = dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype
        self.dtype = check_choice("--dtype", name, ("auto", *DTYPES))
        self.device, self.named_device = find_device(str(device)), str(device) != "auto"
        if self.dtype != "auto":
            check_dtype(self.device, DTYPES[self.dtype])
        if isinstance(device_map, str):
            check_choice("--device-map", device_map, ("auto", "balanced", "sequential"))
        if device_map and self.named_device:
            raise InputError("--device-map chooses the devices. Leave out --device.")
        self.device_map = device_map
        size = check_count_or("--batch-size", batch_size, "auto")
        self.batch_size = size if isinstance(size, int) else None

    def place(self, source: ModelSource) -> torch.device:
        """Where the model will run. A caller's model is never moved."""
        if source.given is None:
            return self.device
        here = input_device(source.given)
        if self.device_map or (self.named_device and here.type != self.device.type):
            raise InputError(f"The model is already loaded on {here}. Move it first, or leave out the device.")
        return here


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
    ) -> list[Row]:
        """`Run.measure` in batches that fit. If `stopping` ends it early, the settings say where."""
        options = {"batch_size": self.batch_size, **options}
        if stopping is None or stopping.wanted is None:
            return self.run.measure(prompts, self.batched(measurement), **options)
        rows = self.run.measure(prompts, self.batched(measurement), enough=stopping.reached, **options)
        adopt(self.run, prompts[: len(self.run.measured.rows)])
        self.run.settings["precision"] = stopping.wanted
        if not stopping.reached(rows):
            self.run.warn(f"The prompts ran out before the profile was known to W1 {stopping.wanted}. Raise --prompts.")
        return rows


def correction_from(given: Correction | str | os.PathLike[str] | None) -> Correction | None:
    """The value of `--correction`."""
    found = load(given) if isinstance(given, str | os.PathLike) else given
    if isinstance(found, PromptCorrection):
        raise InputError(
            f"The correction {found.method} changes the prompt, and --correction takes one that changes the model. "
            "Apply it in your own code, as docs/corrections.md shows."
        )
    if not isinstance(found, Correction | None):
        raise InputError(f"correction must be a folder, or come from posbias.corrections.load, not {brief(given)}.")
    return found


def identify(run: Run, source: ModelSource, machine: Machine, correction: Correction | None = None) -> None:
    """Record the model, so that resuming with another is refused before anything is loaded."""
    corrected = correction and f"{correction.method} {correction.fingerprint}"
    run.require({"model": source.name, "revision": source.revision, "correction": corrected})
    if machine.dtype != "auto":
        run.require({"dtype": machine.dtype})


def _has_fixed_dtype(model: Any) -> bool:
    has_flash_layers = any("FlashAttention" in type(module).__name__ for module in model.modules())
    return getattr(model, "is_quantized", False) or is_offloaded(model) or has_flash_layers


@contextmanager
def loaded(
    run: Run,
    source: ModelSource,
    machine: Machine,
    correction: Correction | None = None,
    *,
    recorded_as: str = "weights",
) -> Iterator[Any]:
    """The pretrained model, neither checked nor tapped. `auto` is float32 where that fits."""
    device = machine.place(source)
    dtype = DTYPES[run.choose("loaded_dtype", lambda: _dtype_to_load(source, machine, device))]
    model = source.load(dtype, device, machine.device_map)
    run.require({recorded_as: weights_fingerprint(model)})
    with ExitStack() as stack:
        stack.enter_context(plain_layers(model))
        if source.given is not None and dtype_of(model) != dtype:
            if _has_fixed_dtype(model):
                raise InputError(
                    "A model that is quantised, offloaded or built from flash attention layers cannot change its "
                    "dtype. Leave out dtype."
                )
            with needing_memory(source.name):
                stack.callback(cast_weights(model, dtype))
        stack.enter_context(own_attention(model))
        if correction:
            stack.enter_context(correction(model))
        yield model


def uses_onednn(run: Run, device: torch.device, dtype: torch.dtype) -> bool:
    """Record the device and how it multiplies matrices, and choose the library for that."""
    run.settings["device"] = device.type
    if device.type != "cpu":
        run.settings["tf32"] = forces_tf32(device)
        if run.settings["tf32"] and dtype == torch.float32:
            raise InputError(
                "This device rounds float32 products to TF32 although PyTorch tells it not to, so the self-checks "
                "cannot pass. Set the environment variable NVIDIA_TF32_OVERRIDE=0, or pass --dtype bfloat16."
            )
    return run.choose("onednn", lambda: device.type == "cpu" and onednn_is_faster()) and device.type == "cpu"


@contextmanager
def measuring(
    run: Run,
    source: ModelSource,
    machine: Machine,
    prompts: Sequence[Row],
    *,
    trial: bool = True,
    correction: Correction | None = None,
) -> Iterator[Measuring]:
    """Load, check and tap the pretrained model. With a `trial`, `auto` takes bfloat16 if that is fast and exact."""
    with ExitStack() as stack:
        model = stack.enter_context(loaded(run, source, machine, correction))
        first = dtype = run.settings["loaded_dtype"]
        ready = stack.enter_context(measuring_on(run, model, source, machine, prompts))
        if trial and "dtype_reason" in run.earlier:
            dtype, run.settings["dtype_reason"] = run.earlier["dtype"], run.earlier["dtype_reason"]
        elif trial and machine.dtype == "auto" and first == "float32" and not _has_fixed_dtype(model):
            # Half batches, since the trial holds the weights twice.
            gradient = replace(ready.batched(ProfileMeasurement(ready.subject)), size=-(-ready.batch_size // 2))
            some = prompts[: max(min(TRIAL_PROMPTS, 4096 // len(prompts[0]["tokens"])), 1)]
            choice = {"dtype": run.earlier["dtype"]} if "dtype" in run.earlier else None
            choice = choice or run.team.first(
                lambda: try_bfloat16(ready.subject, gradient, some, onednn=run.settings["onednn"])
            )
            dtype, run.settings["dtype_reason"] = choice["dtype"], choice.get("reason")
        if dtype != first:
            with needing_memory(source.name):
                undo = cast_weights(model, DTYPES[dtype])
            if source.given is not None:
                stack.callback(undo)
            del undo  # it holds the float32 weights
        run.require({"dtype": dtype_name(ready.subject.dtype)})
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
        run.settings["batch_size"] = size
        yield Measuring(run, subject, size, adaptive=machine.batch_size is None)
        run.settings["checkpointing"] = subject.checkpointing


def _dtype_to_load(source: ModelSource, machine: Machine, device: torch.device) -> str:
    if machine.dtype != "auto":
        return machine.dtype
    model = source.given
    stored = source.stored_dtype
    if model is not None and (stored == "float64" or _has_fixed_dtype(model)):
        return stored
    if stored not in ("bfloat16", "float16"):
        return "float32"
    devices = [torch.device("cuda", i) for i in range(torch.cuda.device_count())] if machine.device_map else []
    # Room for float32 weights, their bfloat16 copy during the trial, and activations.
    fits = 8 * source.parameter_count() < sum(map(free_memory, devices or [device]))
    return "float32" if fits and not source.config.get("quantization_config") else stored
