"""Where the time of a default `posbias profile` goes, apart from measuring: with nothing compiled yet, and again."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

STAGES = {
    "posbias.influence.profile.command.read_prompts": "tokenizer and text",
    "posbias.models.loading.source.ModelSource.load": "weights",
    "posbias.models.loading.machine.onednn_is_faster": "trial of libraries",
    "posbias.models.subject.check_gradients": "self-checks",
    "posbias.models.subject.checked_layers": "self-checks",
    "posbias.influence.measuring.try_bfloat16": "trial of bfloat16",
    "posbias.influence.profile.command.summarise": "summary and report",
    "posbias.runs.run.Run.finish": "summary and report",
}


def one_run() -> None:
    began = time.perf_counter()
    from pkgutil import resolve_name
    from unittest.mock import patch

    from posbias.influence.measurement import ProfileMeasurement
    from posbias.influence.profile.command import profile

    seconds, batches = {"imports": time.perf_counter() - began}, []

    def timed(work: Callable[..., Any], note: Callable[[float], None]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            start, found = time.perf_counter(), work(*args, **kwargs)
            note(time.perf_counter() - start)
            return found

        return run

    for path, stage in STAGES.items():
        patch(path, timed(resolve_name(path), lambda s, k=stage: seconds.update({k: seconds.get(k, 0) + s}))).start()
    patch.object(ProfileMeasurement, "__call__", timed(ProfileMeasurement.__call__, batches.append)).start()
    with tempfile.TemporaryDirectory() as out:
        profile(prompts=8, batch_size=4, out=out, quiet=True)
    seconds["first batch's extra"] = batches[-2] - batches[-1]
    print(", ".join(f"{stage} {spent:.1f}" for stage, spent in seconds.items()), f"(a batch of 4: {batches[-1]:.1f})")


if __name__ == "__main__":
    if sys.argv[1:]:
        one_run()
    else:
        with tempfile.TemporaryDirectory() as cache:
            for label in ("first run ever", "later runs"):
                print(f"gpt2, seconds of set-up in the {label}: ", end="", flush=True)
                command = [sys.executable, "-m", "benchmarks.set_up", "now"]
                subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True)
