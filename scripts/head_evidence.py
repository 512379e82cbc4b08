"""How far the map of heads predicts what scaling one head does, for docs/evidence.md.

    .venv/bin/python -m scripts.head_evidence DATA OUT [MODEL ...]

`DATA` is a folder with wikipedia-en.jsonl. The heads are the four that move each mass most, by the map of other prompts
than those on which prediction and measurement are compared.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import posbias
from posbias.influence.heads.summary import ENDS, mass_slopes
from posbias.influence.intervene.measurement import Intervention
from posbias.models.subject import tapped
from posbias.stats.estimates import resampling
from posbias.stats.regions import prefix_mass, recency_mass

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
LENGTH, PROMPTS, STRONGEST, FACTORS = 128, 32, 4, (0.9, 1.1, 0.5, 1.5, 0.0)


def compare(name: str, text: Path, out: Path) -> None:
    result = posbias.profile(
        name, data=text, length=LENGTH, prompts=PROMPTS, heads=True, rollout=False, out=out / Path(name).name
    )
    choosing, rows = result.rows[: PROMPTS // 2], result.rows[PROMPTS // 2 :]
    first, slopes = (mass_slopes(half, resampling(half, 0))[0] for half in (choosing, rows))
    print(
        name,
        "the maps of the two halves correlate at",
        [f"{np.corrcoef(*pair)[0, 1]:.2f}" for pair in zip(first, slopes, strict=True)],
    )
    heads = sorted(set(np.argsort(-np.abs(first))[:, :STRONGEST].ravel()))
    if not (saved := out / f"{Path(name).name}.json").exists():
        conditions = [np.where(np.arange(slopes.shape[1]) == head, factor, 1) for factor in FACTORS for head in heads]
        with tapped(
            AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), rows[0]["tokens"], name
        ) as subject:
            change = Intervention(subject, None, [], conditions)
            scaled = [row["scaled_gradient"] for at in range(0, len(rows), 4) for row in change(rows[at : at + 4]).rows]
        saved.write_text(json.dumps(np.sum(scaled, axis=0).tolist()))
    after, before = np.array(json.loads(saved.read_text())), np.sum([row["gradient"] for row in rows], axis=0)
    per_layer = len(result.to_dict()["heads"]["prefix_mass"][0])
    print("  heads", *("{}.{}".format(*divmod(head, per_layer)) for head in heads))
    for end, mass, slope in zip(ENDS, (prefix_mass, recency_mass), slopes, strict=True):
        changes = mass(after / after.sum(axis=1, keepdims=True)) - mass(before / before.sum())
        for factor, measured in zip(FACTORS, changes.reshape(len(FACTORS), -1), strict=True):
            predicted = slope[heads] * (factor - 1)
            size, error = np.abs(measured).mean(), np.abs(predicted - measured).sum() / np.abs(measured).sum()
            signs = f"{(predicted * measured > 0).sum()} of {len(heads)}"
            print(f"  {end} ×{factor}: {100 * size:.2f} points, error {error:.0%}, right sign {signs}", flush=True)


def main(data: str, out: str, *wanted: str) -> None:
    for name in wanted or MODELS:
        compare(name, Path(data) / "wikipedia-en.jsonl", Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
