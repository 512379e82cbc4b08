"""Where and in which number type a model runs, and loading it there with each choice recorded."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from posbias.errors import InputError
from posbias.models.calling import input_device
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.devices import check_dtype, find_device, forces_tf32, plain_layers
from posbias.models.dtypes import DTYPES, dtype_name, dtype_of
from posbias.models.loading.source import ModelSource, weights_fingerprint
from posbias.models.memory import free_memory, is_offloaded, needing_memory
from posbias.models.patching import cast_weights
from posbias.models.tap.routing import own_attention
from posbias.runs.logbook import Logbook
from posbias.values import check_choice, check_count_or


class Applicable(Protocol):
    """This is as much of a correction as loading needs."""

    @property
    def method(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    def __call__(self, model: Any) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Machine:
    dtype: str
    device: torch.device
    named_device: bool
    device_map: Any
    batch_size: int | None
    """It is None for `auto`."""
    only_generates: bool = False
    """Whether replies are what counts. On a GPU, `auto` is then the checkpoint's own dtype, as it is when deployed."""

    def place(self, source: ModelSource) -> torch.device:
        """Where the model will run. A caller's model is never moved."""
        if source.given is None:
            return self.device
        here = input_device(source.given)
        if self.device_map or (self.named_device and here.type != self.device.type):
            raise InputError(f"The model is already loaded on {here}. Move it first, or leave out the device.")
        return here


def machine_of(dtype: str | torch.dtype, device: str | torch.device, device_map: Any, batch_size: int | str) -> Machine:
    """Check the options `--dtype`, `--device`, `--device-map` and `--batch-size`, before any work."""
    name = check_choice("--dtype", dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype, ("auto", *DTYPES))
    place, is_named = find_device(str(device)), str(device) != "auto"
    if name != "auto":
        check_dtype(place, DTYPES[name])
    if isinstance(device_map, str):
        check_choice("--device-map", device_map, ("auto", "balanced", "sequential"))
    if device_map and is_named:
        raise InputError("--device-map chooses the devices. Leave out --device.")
    size = check_count_or("--batch-size", batch_size, "auto")
    return Machine(name, place, is_named, device_map, size if isinstance(size, int) else None)


def identify(logbook: Logbook, source: ModelSource, machine: Machine, correction: Applicable | None = None) -> None:
    """Record the model, so that resuming with another is refused before anything is loaded."""
    corrected = correction and f"{correction.method} {correction.fingerprint}"
    logbook.require(model=source.name, revision=source.revision, correction=corrected)
    if machine.dtype != "auto":
        logbook.require(dtype=machine.dtype)


def has_fixed_dtype(model: Any) -> bool:
    has_flash_layers = any("FlashAttention" in type(module).__name__ for module in model.modules())
    return getattr(model, "is_quantized", False) or is_offloaded(model) or has_flash_layers


@contextmanager
def loaded(
    logbook: Logbook,
    source: ModelSource,
    machine: Machine,
    correction: Applicable | None = None,
    *,
    recorded_as: str = "weights",
) -> Iterator[Any]:
    """The pretrained model, neither checked nor tapped. `auto` is usually float32 where that fits."""
    device = machine.place(source)
    dtype = DTYPES[logbook.choose("loaded_dtype", lambda: dtype_to_load(source, machine, device))]
    model = source.load(dtype, device, machine.device_map)
    logbook.require(**{recorded_as: weights_fingerprint(model)})
    with ExitStack() as stack:
        stack.enter_context(plain_layers(model))
        if source.given is not None and dtype_of(model) != dtype:
            if has_fixed_dtype(model):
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


def uses_onednn(logbook: Logbook, device: torch.device, dtype: torch.dtype) -> bool:
    """Record the device and how it multiplies matrices, and choose the library for that."""
    logbook.note(device=device.type)
    if device.type != "cpu":
        logbook.note(tf32=(is_forced := forces_tf32(device)))
        if is_forced and dtype == torch.float32:
            raise InputError(
                "This device rounds float32 products to TF32 although PyTorch tells it not to, so the self-checks "
                "cannot pass. Set the environment variable NVIDIA_TF32_OVERRIDE=0, or pass --dtype bfloat16."
            )
    return logbook.choose("onednn", lambda: device.type == "cpu" and onednn_is_faster()) and device.type == "cpu"


def dtype_to_load(source: ModelSource, machine: Machine, device: torch.device) -> str:
    if machine.dtype != "auto":
        return machine.dtype
    model = source.given
    stored = source.stored_dtype
    if model is not None and (stored == "float64" or has_fixed_dtype(model)):
        return stored
    if stored not in ("bfloat16", "float16"):
        return "float32"
    if machine.only_generates and device.type != "cpu":
        return stored
    devices = [torch.device("cuda", i) for i in range(torch.cuda.device_count())] if machine.device_map else []
    # Room for float32 weights, their bfloat16 copy during the trial, and activations.
    fits = 8 * source.parameter_count() < sum(map(free_memory, devices or [device]))
    return "float32" if fits and not source.config.get("quantization_config") else stored
