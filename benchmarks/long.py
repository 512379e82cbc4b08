"""All profiles of SmolLM2-135M against its gradient alone on long prompts, and how near the sampled rollouts come."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.common import all_profiles, ceiling, model_and_prompts, own_peak, race
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.profile.summary import ROLLOUTS
from posbias.influence.rollout import Rollout
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.memory import needs_checkpointing, passes_that_fit
from posbias.models.subject import Subject, tapped
from posbias.stats.distances import normalise, w1

NAME, ROUNDS, MOST = "HuggingFaceTB/SmolLM2-135M", {2048: 3, 8192: 1}, 1.25
COMPARED_LENGTH, COMPARED_PROMPTS = 2048, 4


def compare(length: int) -> None:
    model, prompts = model_and_prompts(NAME, length, 1 + COMPARED_PROMPTS)
    with tapped(model, prompts[0]["tokens"], NAME, onednn=onednn_is_faster()) as subject:
        if needs_checkpointing(model, passes_that_fit(model, model.config.to_dict(), length)):
            subject.start_checkpointing()
        job = all_profiles(subject, length)
        job([{"tokens": prompts[0]["tokens"][:2048]}])
        contenders = {"all": partial(job, prompts[:1]), "gradient": partial(ProfileMeasurement(subject), prompts[:1])}
        seconds = race(contenders, ROUNDS[length])
        ratio = ceiling(seconds["all"] / seconds["gradient"], MOST)
        print(f"{length:,} tokens: all profiles {seconds['all']:.1f} s, gradient {seconds['gradient']:.1f} s: {ratio}")
        print(f"  peak memory {own_peak():.1f} GB{', with activation checkpointing' * subject.checkpointing}")
        if length == COMPARED_LENGTH:
            nearness(subject, job.rollout, prompts[1:])


@torch.no_grad()
def nearness(subject: Subject, sampled: Rollout, prompts: list) -> None:
    schedules, found = [sampled.schedule(share) for share in (None, 1.0, 0.5)], []
    for prompt in prompts:
        with subject.run(subject.tokens([prompt]), record=True) as done:
            found.append(
                [one.roll(subject, done, schedules).profiles[0] for one in (sampled, replace(sampled, rows=None))]
            )
    ours, exact = np.swapaxes(found, 0, 1)
    single, mean = w1(normalise(ours), exact).max(axis=0), w1(normalise(ours.mean(axis=0)), exact.mean(axis=0))
    for name, worst, together in zip(ROLLOUTS, single, mean, strict=True):
        print(f"  {name}: W1 to the exact one {together:.4f} over {len(prompts)} prompts, at most {worst:.4f} for one")


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(int(sys.argv[1]))
    else:
        for tokens in ROUNDS:
            subprocess.run([sys.executable, "-m", "benchmarks.long", str(tokens)], check=True)
