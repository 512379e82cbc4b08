"""All profiles of SmolLM2-135M against its gradient alone on long prompts, and how near the sampled rollouts come."""

import subprocess
import sys
from functools import partial

from benchmarks.common import all_profiles, ceiling, model_and_prompts, own_peak, race
from posbias.measure.profile import ProfileMeasurement
from posbias.measure.rollout import Rollout
from posbias.models.fast import onednn_is_faster
from posbias.models.memory import needs_checkpointing, passes_that_fit
from posbias.models.subject import tapped
from posbias.results.profile import ROLLOUTS
from posbias.stats.distances import normalise, w1

NAME, ROUNDS, MOST = "HuggingFaceTB/SmolLM2-135M", {2048: 3, 8192: 1}, 1.25
COMPARED_LENGTH, COMPARED_PROMPTS = 2048, 3


def compare(length: int) -> None:
    model, prompts = model_and_prompts(NAME, length, COMPARED_PROMPTS)
    with tapped(model, prompts[0]["tokens"], NAME, onednn=onednn_is_faster()) as subject:
        if needs_checkpointing(model, passes_that_fit(model, model.config.to_dict(), length)):
            subject.start_checkpointing()
        job, exact = all_profiles(subject, length), ProfileMeasurement(subject, Rollout("contribution"))
        job([{"tokens": prompts[0]["tokens"][:256]}])
        contenders = {"all": partial(job, prompts[:1]), "gradient": partial(ProfileMeasurement(subject), prompts[:1])}
        seconds = race(contenders, ROUNDS[length])
        ratio = ceiling(seconds["all"] / seconds["gradient"], MOST)
        print(f"{length:,} tokens: all profiles {seconds['all']:.1f} s, gradient {seconds['gradient']:.1f} s: {ratio}")
        print(f"  peak memory {own_peak():.1f} GB{', with activation checkpointing' * subject.checkpointing}")
        if length == COMPARED_LENGTH:
            pairs = [(job([prompt]).rows[0], exact([prompt]).rows[0]) for prompt in prompts]
            far = {name: max(w1(normalise(a[name]), b[name]) for a, b in pairs) for name in ROLLOUTS}
            words = ", ".join(f"{name} {value:.4f}" for name, value in far.items())
            print(f"  largest W1 of one prompt's sampled rollout to its exact one, of {len(pairs)} prompts: {words}")


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(int(sys.argv[1]))
    else:
        for tokens in ROUNDS:
            subprocess.run([sys.executable, "-m", "benchmarks.long", str(tokens)], check=True)
