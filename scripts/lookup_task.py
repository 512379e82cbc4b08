"""Does a flatter density answer better? A look-up task whose answer can sit anywhere, for docs/evidence.md.

    .venv/bin/python -m scripts.lookup_task

Each position holds a key, its value, and a question: the key of a random position up to it. The target is that key's
value. Accuracy is that of the last position, by where its answer sits.
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import torch
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaModel

from posbias.stats.distances import imbalance
from posbias.training import balance, observe, reweight

LENGTH, KEYS, VALUES, WIDTH = 64, 64, 16, 48
STEPS, BATCH, RATE, TRIALS, PARTS = 250, 16, 3e-3, 8192, 4
RUNS, SEEDS = ("baseline", "balance", "observe", "reweight"), (0, 1, 2)


class Embedding(nn.Embedding):
    def forward(self, fields: Tensor) -> Tensor:
        return super().forward(fields + torch.tensor([0, KEYS, 2 * KEYS])).sum(dim=2)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = Embedding(2 * KEYS + VALUES, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.05)
        config = LlamaConfig(
            vocab_size=4, hidden_size=WIDTH, num_hidden_layers=4, num_attention_heads=4, intermediate_size=64
        )
        self.body, self.head = LlamaModel(config), nn.Linear(WIDTH, VALUES)

    def forward(self, fields: Tensor) -> Tensor:
        return self.head(self.body(inputs_embeds=self.embed(fields), use_cache=False).last_hidden_state)


def examples(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """The fields, the targets, and where each answer sits."""
    keys = torch.rand(count, KEYS, generator=generator).argsort()[:, :LENGTH]
    values = torch.randint(VALUES, (count, LENGTH), generator=generator)
    asked = (torch.rand(count, LENGTH, generator=generator) * torch.arange(1, LENGTH + 1)).long()
    return torch.stack([keys, keys.gather(1, asked), values], dim=2), values.gather(1, asked), asked


def trial(name: str, seed: int, steps: int = STEPS) -> list[float]:
    """Accuracy in each part of the context, then overall, and the imbalance of the density."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model, generator = Model(), torch.Generator().manual_seed(seed)
    remedy = {
        "baseline": lambda: reweight(model, embedding="embed", weights=[1.0] * LENGTH),
        "balance": lambda: balance(model, weight=0.003, embedding="embed"),
        "observe": lambda: observe(model, weight=0.001, embedding="embed", head="head", seed=seed),
        "reweight": lambda: reweight(model, embedding="embed"),
    }[name]()
    optimiser = torch.optim.AdamW(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        fields, targets, _ = examples(BATCH, generator)
        with remedy:
            remedy.loss(model(fields), targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    fields, targets, asked = examples(TRIALS, torch.Generator().manual_seed(1000))
    with torch.no_grad():
        right = (torch.cat([model(part)[:, -1] for part in fields.split(512)]).argmax(dim=-1) == targets[:, -1]).float()
    embedded = []
    with model.embed.register_forward_hook(lambda *call: embedded.append(call[2])):
        losses = nn.functional.cross_entropy(model(fields[:1024]).transpose(1, 2), targets[:1024], reduction="none")
    (adjoint,) = torch.autograd.grad((0.85 * losses[:, -1] + 0.15 * losses.mean(dim=1)).sum(), embedded)
    by_part = [right[asked[:, -1] * PARTS // LENGTH == part].mean().item() for part in range(PARTS)]
    return [*by_part, right.mean().item(), float(imbalance(adjoint.square().sum(dim=2).mean(dim=0).double().numpy()))]


if __name__ == "__main__":
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        jobs = {key: pool.submit(trial, *key) for key in product(RUNS, SEEDS)}
    print("| Run | Accuracy by quarter of the context | | | | Overall | Imbalance |")
    for run in RUNS:
        found = np.array([jobs[run, seed].result() for seed in SEEDS])
        print("|", run, "|", " | ".join(f"{c.mean():.2f} ({c.min():.2f} to {c.max():.2f})" for c in found.T), "|")
