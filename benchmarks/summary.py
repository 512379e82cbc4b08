"""Time and peak memory of the summary and the report of 16 prompts of 32,768 tokens, from made-up rows."""

import sys
import tempfile

from benchmarks.common import in_own_process

PROMPTS, LENGTH, LAYERS, MOST_GB = 16, 32_768, 32, 0.7


def summarise_and_save() -> None:
    import numpy as np

    from posbias.influence.profile.summary import ROLLOUTS, summarise
    from posbias.runs.run import started

    generator, shape = np.random.default_rng(0), 0.1 + np.linspace(-1, 1, LENGTH) ** 4
    rows = [
        {
            "index": number,
            "document": number,
            "tokens": generator.integers(50_000, size=LENGTH),
            **{name: shape * generator.gamma(2, size=LENGTH) for name in ("gradient", *ROLLOUTS)},
            "mixing": generator.random(LAYERS),
            "windows": np.zeros(LAYERS),
            "depth": generator.random((LAYERS, 256)),
        }
        for number in range(PROMPTS)
    ]
    settings = {"model": "a model", "data": "made-up rows", "dtype": "float32", "length": LENGTH, "seed": 0}
    settings.update(
        kernel="contribution", mixing_rule="norm-shapley", skip_first=0, ablations=False, whole_prompts=False
    )
    with (
        tempfile.TemporaryDirectory() as out,
        started("profile", settings, out=out, overwrite=False, quiet=True) as run,
    ):
        run.rewrite(rows)
        run.finish(summarise(run.measured, LENGTH, 0, 0, [32] * LAYERS, {}, relative=False))


if __name__ == "__main__":
    if sys.argv[1:]:
        summarise_and_save()
    else:
        seconds, peak = in_own_process("-m", "benchmarks.summary", "now")
        outcome = f"under {MOST_GB} GB: {'met' if peak < MOST_GB else 'MISSED'}"
        print(
            f"summary and report of {PROMPTS} prompts of {LENGTH:,} tokens: {seconds:.0f} s, {peak:.2f} GB ({outcome})"
        )
