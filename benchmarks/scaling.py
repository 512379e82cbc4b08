"""Time and memory of all profiles on SmolLM2-135M in float32 as prompts get longer, and memory as they get more."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import in_own_process, model_and_prompts

NAME = "HuggingFaceTB/SmolLM2-135M"
LENGTHS, LONGEST_PLAIN = (256, 1024, 2048, 4096, 8192), 1024


def one_prompt(way: str, length: int) -> float:
    import torch

    import posbias
    from benchmarks import plain
    from posbias.measure.profile import ProfileMeasurement

    if way == "plain":
        model, (prompt,) = model_and_prompts(NAME, length, 1)
        began = time.perf_counter()
        for part in (plain.gradient, plain.rollouts):
            part(model, torch.from_numpy(prompt["tokens"]))
        return time.perf_counter() - began
    seconds, measure = [], ProfileMeasurement.__call__

    def timed(self: ProfileMeasurement, prompts: list) -> object:
        began = time.perf_counter()
        measured = measure(self, prompts)
        seconds.append(time.perf_counter() - began)
        return measured

    ProfileMeasurement.__call__ = timed
    posbias.profile(
        NAME, length=length, prompts=2 if length <= 1024 else 1, batch_size=1, pack=True, dtype="float32", quiet=True
    )
    return seconds[-1]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        note = Path(scratch, "seconds")
        for length in LENGTHS:
            for way in ("ours", "plain")[: 1 + (length <= LONGEST_PLAIN)]:
                _, peak = in_own_process("-m", "benchmarks.scaling", way, str(length), str(note))
                print(
                    f"{length:,} tokens, {way}: {json.loads(note.read_text()):.1f} s a prompt, {peak:.1f} GB",
                    flush=True,
                )
        for count in (100, 1000):
            flags = ["--length", "64", "--pack", "--dtype", "float32", "--quiet", "--out", f"{scratch}/{count}"]
            _, peak = in_own_process(
                "-m", "posbias", "profile", "EleutherAI/pythia-70m", "--prompts", str(count), *flags
            )
            print(f"pythia-70m, {count:,} prompts of 64 tokens: {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        Path(sys.argv[3]).write_text(json.dumps(one_prompt(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
