"""Timing and inputs that the benchmarks share."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[2] / "shared"
_GB_OF_USAGE = (1 if sys.platform == "darwin" else 1024) / 1e9


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a slow moment of the machine hits them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            began = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def in_own_process(*arguments: str) -> tuple[float, float]:
    """Seconds and peak GB of `python ARGUMENTS`.

    A child's peak starts from its parent's memory, so call this before loading anything large.
    """
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(arguments)} failed with status {status}")
    return time.perf_counter() - began, usage.ru_maxrss * _GB_OF_USAGE


def own_peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _GB_OF_USAGE


def model_and_prompts(name: str, length: int, count: int) -> tuple[Any, list[dict[str, Any]]]:
    """A float32 model, and prompts of the built-in text."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from posbias.corpus.documents import Documents
    from posbias.corpus.windows import packed
    from posbias.influence.prompts import encoder_of

    prompts = packed(Documents(None, print), encoder_of(AutoTokenizer.from_pretrained(name)), length)
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), list(islice(prompts, count))


def all_profiles(subject: Any, length: int) -> Any:
    """The measurement that `posbias profile` makes by default."""
    from posbias.influence.kernels import KERNELS
    from posbias.influence.measurement import ProfileMeasurement
    from posbias.influence.rollout import Rollout

    kind = KERNELS["contribution"]
    rollout = Rollout("contribution", rows=kind.default_rows if length > kind.exact_length else None)
    return ProfileMeasurement(subject, rollout, by_depth=True)


def ceiling(ratio: float, most: float) -> str:
    return f"{ratio:.2f}× (at most {most:g}×: {'met' if ratio <= most else 'MISSED'})"


def verdict(ratio: float, least: float, digits: int = 1) -> str:
    return f"{ratio:,.{digits}f}× (at least {least:,g}×: {'met' if ratio >= least else 'MISSED'})"
