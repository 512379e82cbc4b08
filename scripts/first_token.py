"""How much of the structural paper's fit rests on the first token's norm, for docs/evidence.md.

    .venv/bin/python -m scripts.first_token DATA

`DATA` is a folder with wikipedia-en.jsonl. The prompts are those of the study's table 3.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import posbias
from posbias.influence.rollout import Rollout, Weighting
from posbias.models.subject import tapped
from posbias.stats.distances import Floats, normalise, w1

MODELS = ("distilbert/distilgpt2", "openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")


class WithoutFirstToken(Weighting):
    def shares(self, moments: Floats, t: int) -> Floats:
        return super().shares(moments * (np.arange(moments.shape[1]) > 0)[:, None], t)


SCHEDULES = {
    "paper's rule": Weighting("norm-shapley"),
    "without the first token's norm": WithoutFirstToken("norm-shapley"),
    "sink dropped": Weighting("norm-shapley", True),
    "token-energy": Weighting("token-energy"),
    "token-energy, sink dropped": Weighting("token-energy", True),
}

for name in MODELS:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = Path(sys.argv[1]) / "wikipedia-en.jsonl"
    result = posbias.profile(name, data=text, prompts=48, rollout=False, dtype="float32", quiet=True)
    profiles, firsts = [], []
    with tapped(model, result.rows[0]["tokens"], name) as subject, torch.no_grad():
        for start in range(0, len(result.rows), 4):
            with subject.run(subject.tokens(result.rows[start : start + 4]), record=True) as done:
                profiles.extend(Rollout("contribution").roll(subject, done, list(SCHEDULES.values())).profiles)
            firsts.extend(torch.stack([m[:, 0, 0] / m[:, :, 0].sum(dim=1) for m in done.moments], dim=1).numpy())
    distances = w1(normalise(np.sum(profiles, axis=0)), result.profiles["gradient"])
    print(name, f"in the median layer the first token holds {np.median(np.mean(firsts, axis=0)):.0%} of ‖r‖²")
    print("  ", *(f"{label}: {far:.3f};" for label, far in zip(SCHEDULES, distances, strict=True)), flush=True)
