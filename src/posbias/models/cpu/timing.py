"""Short trials of how fast this machine multiplies matrices, in each library and number type."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch.nn import functional

from posbias.models.cpu.fast import onednn_linear


def best_times(works: Sequence[Callable[[], object]], seconds: float = 0.5) -> list[float]:
    """The least time of each, taking turns for a while: fresh threads are slow for their first moments."""
    best, rounds, end = [math.inf] * len(works), 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < end:
        rounds += 1
        for place, work in enumerate(works):
            began = time.perf_counter()
            work()
            best[place] = min(best[place], time.perf_counter() - began)
    return best


def _product(dtype: torch.dtype, device: torch.device, *, onednn: bool = False) -> Callable[[], float]:
    """Reading a number of the result waits for the device that made it."""
    size = 512 if device.type == "cpu" else 4096
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    linear = onednn_linear if onednn else functional.linear
    return lambda: linear(matrix, matrix)[0, 0].item()


@cache
def onednn_is_faster() -> bool:
    """Whether oneDNN clearly beats the default library at float32 products here, as it does on AMD CPUs."""
    try:
        default, onednn = best_times([_product(torch.float32, torch.device("cpu"), onednn=on) for on in (False, True)])
    except (AttributeError, RuntimeError):  # a build without oneDNN
        return False
    return onednn < 0.8 * default


@cache
def bfloat16_speedup(device: torch.device, onednn: bool) -> float:
    """How many times faster matrix products are in bfloat16 than in float32."""
    try:
        single, half = best_times([_product(torch.float32, device, onednn=onednn), _product(torch.bfloat16, device)])
    except (RuntimeError, TypeError):  # a device without bfloat16
        return 0.0
    return single / half
