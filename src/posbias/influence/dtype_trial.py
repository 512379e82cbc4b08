"""Whether bfloat16 is worth taking: it has to be faster, and to leave the profile where it is."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from posbias.errors import PosbiasError, first_line
from posbias.models.cpu.timing import bfloat16_speedup
from posbias.models.patching import cast_weights
from posbias.models.subject import Subject
from posbias.runs.storage.rows import Measured
from posbias.schema import Row
from posbias.stats.distances import Floats, normalise, rebin, w1

TOLERANCE = 0.005
TRIAL_PROMPTS = 4
_WORTHWHILE = 1.1


def try_bfloat16(
    subject: Subject, gradient: Callable[[Sequence[Row]], Measured], prompts: Sequence[Row], *, onednn: bool
) -> dict[str, Any]:
    """The `dtype` to use for a float32 model, and the `reason`."""
    if bfloat16_speedup(subject.device, onednn) < _WORTHWHILE:
        return {"dtype": "float32", "reason": "bfloat16 matrix products are no faster here"}

    def timed() -> tuple[Floats, float]:
        began = time.perf_counter()
        rows = gradient(prompts).rows
        bins = min(len(row["gradient"]) for row in rows)
        return normalise(np.mean([rebin(row["gradient"], bins) for row in rows], axis=0)), time.perf_counter() - began

    gradient([{**prompts[0], "tokens": prompts[0]["tokens"][:64]}])  # compiles what the timing should not count
    exact, exact_seconds = timed()
    with ExitStack() as stack:
        try:
            stack.callback(cast_weights(subject.model, torch.bfloat16))
            rough, rough_seconds = timed()
            moved = float(w1(exact, rough))
            if moved <= TOLERANCE and rough_seconds * _WORTHWHILE > exact_seconds:
                rough_seconds = timed()[1]  # the first pass also compiled the bfloat16 kernels
        except (PosbiasError, RuntimeError, MemoryError) as error:
            return {"dtype": "float32", "reason": f"the trial failed in bfloat16 ({first_line(error)})"}
    take = moved <= TOLERANCE and rough_seconds * _WORTHWHILE <= exact_seconds
    reason = (
        f"a trial in bfloat16 moved the profile by W1 {moved:.4f}, at {exact_seconds / rough_seconds:.1f}× the speed"
    )
    return {"dtype": "bfloat16" if take else "float32", "reason": reason}
