"""Devices, and how much memory a run needs of them."""

import ctypes
import os
import sys

import psutil
import torch

from posbias.errors import InputError, first_line
from posbias.families.config import Config, size
from posbias.models.calling import input_device

GB = 1e9
PASS_GROWTH = 3
"""The longest pass of a fit, which reads several questions after one context, as a multiple of a prompt."""


def find_device(name: str) -> torch.device:
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    try:
        device = torch.device("cpu" if name == "auto" else name)
        torch.ones(1, device=device).item()
    except Exception as error:  # torch raises AssertionError for a build without CUDA, and others elsewhere
        raise InputError(
            f"The device {name!r} is not available ({first_line(error)}). Pass --device cpu or --device auto."
        ) from error
    return device


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    return int(psutil.virtual_memory().available) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def release_freed_memory() -> None:
    """Hand the heap's holes back to the system. Between the tensors that a long prompt keeps, they add up to GB."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    words = str(error).lower()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and ("out of memory" in words or "can't allocate memory" in words)
    )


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


def needs_checkpointing(model: torch.nn.Module, passes: int) -> bool:
    """Without checkpointing, the backward pass would also hold on to every offloaded weight."""
    return passes < 1 or any(weight.is_meta for weight in model.parameters())


def activation_budget(device: torch.device, weight_bytes: int) -> int:
    """What activations may take. On a CPU, running out kills the process, and others need memory too."""
    half = free_memory(device) // 2
    return half if device.type == "cuda" else min(half, max(int(3 * GB), weight_bytes))
