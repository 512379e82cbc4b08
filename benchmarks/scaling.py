"""Peak memory of `posbias profile` as the prompts get more."""

import tempfile

from benchmarks.common import in_own_process

with tempfile.TemporaryDirectory() as scratch:
    for count in (100, 1000):
        flags = ["--length", "64", "--pack", "--dtype", "float32", "--quiet", "--out", f"{scratch}/{count}"]
        _, peak = in_own_process("-m", "posbias", "profile", "EleutherAI/pythia-70m", "--prompts", str(count), *flags)
        print(f"pythia-70m, {count:,} prompts of 64 tokens: {peak:.2f} GB", flush=True)
