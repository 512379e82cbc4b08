"""The density with its channels against a plain forward and backward pass, at 256 tokens in float32."""

import copy

import torch

from benchmarks.common import model_and_prompts, race
from benchmarks.profile import MODELS
from posbias.influence.papers.adjoint.measurement import Adjoint, loss_mix
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.subject import tapped


def compare(name: str) -> None:
    model, prompts = model_and_prompts(name, 257, 2)
    untouched = copy.deepcopy(model)
    with tapped(model, prompts[0]["tokens"], name, onednn=onednn_is_faster()) as subject:
        tokens, shares = subject.tokens(prompts), loss_mix(256, 0.85)

        def plain() -> None:
            logits = untouched(tokens[:, :-1], use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()

        contenders = {
            "plain": plain,
            "density": lambda: Adjoint(subject, shares)(prompts),
            "both": lambda: Adjoint(subject, shares, True)(prompts),
        }
        times = race(contenders)
    cost = times["both"] / times["plain"]
    print(
        f"adjoint on {name}: density and channels cost {cost:.2f}× a plain backward pass "
        f"(at most 2×: {'met' if cost <= 2 else 'MISSED'}), and "
        f"{times['both'] / times['density']:.2f}× our density alone"
    )


for model_name in MODELS:
    compare(model_name)
