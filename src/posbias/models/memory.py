"""How much memory a device has, and how much a run needs."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from posbias.errors import InputError, PosbiasError
from posbias.models.calling import input_device
from posbias.models.families.config import Config, size

GB = 1e9
RUNTIME_GB = 0.7  # Python, torch and the compiled kernels
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h
_PASS_GROWTH, _QUESTION_TOKENS = 3, 800
"""A pass of a fit reads several questions after one context. It grows by at most this factor, and this number."""


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    return int(psutil.virtual_memory().available) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def share_of_memory(what: str, needed: float, length: int, device: torch.device) -> float:
    """The share of the free memory that `needed` bytes are, for something that grows with the square of `length`.

    More than half is refused, with a length that would fit.
    """
    if (share := needed / (free := free_memory(device))) > 0.5:
        raise InputError(
            f"{what} needs about {needed / GB:,.1f} GB at {length:,} tokens, over half of the {free / GB:.1f} GB "
            f"free. Use a --length of at most {int(length * (0.5 / share) ** 0.5):,}."
        )
    return share


def release_freed_memory() -> None:
    """Hand the heap's holes back to the system. Between the tensors that a long prompt keeps, they add up to GB."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Have glibc keep what a layer frees for the next. Getting it from the system anew can take a third of the time.

    Afterwards the thresholds are those that glibc reaches by itself.
    """
    if sys.platform != "linux" or not (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        yield
        return
    for threshold in (1 << 25, 1 << 28):  # an older glibc refuses the second
        tune(_MMAP_THRESHOLD, threshold)
    tune(_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        tune(_MMAP_THRESHOLD, 1 << 25)
        tune(_TRIM_THRESHOLD, 1 << 26)
        release_freed_memory()


def has_room_for_copies(model: torch.nn.Module) -> bool:
    """Whether the copies of a model's weights that make its products faster leave most of the memory free."""
    weights = sum(weight.numel() * weight.element_size() for weight in model.parameters())
    return not is_offloaded(model) and 10 * weights < free_memory(torch.device("cpu"))


def is_out_of_memory(error: BaseException) -> bool:
    words = str(error).lower()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and ("out of memory" in words or "can't allocate memory" in words)
    )


@contextmanager
def needing_memory(name: str) -> Iterator[None]:
    """Explain running out of memory where no smaller batch can help."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise PosbiasError(f"{name} does not fit in memory. Pass --dtype bfloat16 or --device-map auto.") from error


def is_offloaded(model: torch.nn.Module) -> bool:
    """Whether some weights come to the device only while their layer runs. A backward pass would keep them all."""
    return any(weight.is_meta for weight in model.parameters())


def activation_bytes(config: Config, length: int, itemsize: int, *, checkpointing: bool = False) -> int:
    """Roughly what the backward pass of one prompt keeps, fitted to GPT-2 and Llama."""
    layers, width = size(config, "layers") or 1, size(config, "width") or 1024
    layer = 10 * width + 3 * (size(config, "mlp") or 2 * width)
    return length * itemsize * (5 * width * layers + 2 * layer if checkpointing else layers * layer)


def passes_that_fit(model: torch.nn.Module, config: Config, length: int) -> int:
    """How many prompts of this length can go through a backward pass together."""
    weights = list(model.parameters())
    budget = activation_budget(input_device(model), sum(w.numel() * w.element_size() for w in weights))
    return budget // activation_bytes(config, length, weights[0].element_size())


def pass_tokens(length: int) -> int:
    """Roughly the longest pass of a fit whose prompts have up to `length` tokens."""
    return min(_PASS_GROWTH * length, length + _QUESTION_TOKENS)


def must_recompute(config: Config, longest_pass: int, itemsize: int, device: torch.device) -> bool:
    """A fit has no batch that could be smaller, so it may take half of the free memory on any device."""
    return activation_bytes(config, longest_pass, itemsize) > free_memory(device) // 2


def needs_checkpointing(model: torch.nn.Module, passes: int) -> bool:
    return passes < 1 or is_offloaded(model)


def activation_budget(device: torch.device, weight_bytes: int) -> int:
    """What activations may take. On a CPU, running out kills the process, and others need memory too."""
    half = free_memory(device) // 2
    return half if device.type == "cuda" else min(half, max(int(3 * GB), weight_bytes))
