"""A pass over 1,024 tokens in bfloat16, with and without our layers. Only a CPU that stops at AVX2 gains."""

import torch

from benchmarks.common import model_and_prompts, race
from posbias.accuracy.readers.local import DEFAULT_MODEL
from posbias.models.cpu.fast import fast_layers

model, (prompt,) = model_and_prompts(DEFAULT_MODEL, 1024, 1)
model.bfloat16().requires_grad_(False)


def plain() -> None:
    model(torch.as_tensor(prompt["tokens"]).long()[None], logits_to_keep=1)


def ours() -> None:
    with fast_layers(model, onednn=False):
        plain()


seconds = race({"plain": plain, "ours": ours})
print(f"bfloat16: {seconds['ours']:.1f} s, {seconds['plain'] / seconds['ours']:.1f}× as fast as the model's own layers")
