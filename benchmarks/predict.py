"""`predict` on BLOOM-176B's design: against dense matrices, over lengths, and its memory at a million tokens."""

import sys
import tempfile
import time
from dataclasses import replace

import numpy as np

from benchmarks.common import SHARED, in_own_process, race, verdict
from posbias.theory.design import Design
from posbias.theory.predict.options import design_of
from posbias.theory.predict.rollout_yaml import read_rollout_yaml

CONFIG = SHARED / "reference" / "rollout-configs" / "bloom.yaml"


def dense(design: Design) -> np.ndarray:
    """Each head's n × n softmax in each layer, and the vector times their mean."""
    distance = np.subtract.outer(np.arange(design.length), np.arange(design.length)).astype(float)
    distance[distance < 0] = np.inf
    vector, scores = np.eye(design.length)[-1], np.empty_like(distance)
    for slopes, share in zip(design.slopes[::-1], design.mixing[::-1], strict=True):
        attended = np.zeros_like(vector)
        for slope in slopes:
            np.exp(np.multiply(distance, -slope, out=scores), out=scores)
            attended += vector / scores.sum(axis=1) @ scores
        vector = (1 - share) * vector + share * attended / len(slopes)
    return vector


if not CONFIG.exists():
    print(f"predict: skipped, since the authors' bloom.yaml is not at {CONFIG}")
    sys.exit()

with tempfile.TemporaryDirectory() as out:
    seconds, peak = in_own_process(
        "-m", "posbias", "predict", "--config", str(CONFIG), "--length", "1000000", "--out", out
    )
print(
    f"predict at 1,000,000 tokens, with its report: {seconds:.0f} s, {peak:.2f} "
    f"GB (under 1 GB: {'met' if peak < 1 else 'MISSED'})"
)

bloom = design_of(read_rollout_yaml(CONFIG, print), print)
bloom.profile()
lengths = (2048, 10_000, 100_000, 1_000_000)
times = race({str(n): lambda n=n: replace(bloom, length=n).profile() for n in lengths})
print("  microseconds a token:", ", ".join(f"{1e6 * times[str(n)] / n:.1f} at {n:,}" for n in lengths))

short = replace(bloom, length=2048)
began = time.perf_counter()
expected = dense(short)
slow = time.perf_counter() - began
np.testing.assert_allclose(short.profile(), expected, rtol=1e-9)
print(f"  at 2,048 tokens {1000 * times['2048']:.0f} ms, dense {slow:.0f} s: {verdict(slow / times['2048'], 1000)}")
