"""Flatness against held-out loss over the remedies' weights, on three seeds: the table and figure of docs/evidence.md.

.venv/bin/python -m scripts.remedy_curve results/remedies
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import posbias
from posbias.render.figures import as_bytes
from posbias.render.page import Figure, Lines, Series

WEIGHTS, SEEDS = (3e-4, 1e-3, 3e-3), (0, 1, 2)


def runs(folder: Path, weight: float, seed: int) -> dict:
    import torch

    torch.set_num_threads(1)  # so small a model gains more from a second process than from a second thread
    remedies = ["balance", "observe", *["reweight"] * (weight == WEIGHTS[0])]
    out = folder / f"weight{weight:g}-seed{seed}"
    return posbias.train(remedy=remedies, weight=weight, seed=seed, out=out, quiet=True).to_dict()["runs"]


def spread(values: list[float], form: str) -> str:
    return f"{np.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main(folder: Path) -> None:
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        jobs = {(weight, seed): pool.submit(runs, folder, weight, seed) for seed, weight in product(SEEDS, WEIGHTS)}
    series = []
    print("| Run | Weight | Own target cut by | Held-out loss | Imbalance | Index | Energy | Time a step |")
    for name, weights in (
        ("baseline", WEIGHTS[:1]),
        ("balance", WEIGHTS),
        ("observe", WEIGHTS),
        ("reweight", WEIGHTS[:1]),
    ):
        points = []
        for weight in weights:
            found = [jobs[weight, seed].result() for seed in SEEDS]
            of = {key: [run[name][key] for run in found] for key in found[0][name]}
            cost = np.mean([run[name]["seconds_per_step"] / run["baseline"]["seconds_per_step"] for run in found])
            cut, loss = "", spread(of["loss"], ".3f")
            if name != "baseline":
                cut, loss = spread(of["target_cut"], ".1f"), spread(of["loss_change"], "+.1%")
                points.append([100 * np.mean(of["loss_change"]), *(f(of["target_cut"]) for f in (np.mean, min, max))])
            cells = [
                spread(of["imbalance"], ".2f"),
                spread(of["index"], ".2f"),
                f"{np.mean(of['energy']):.2g}",
                f"{cost:.1f}×",
            ]
            print("|", " | ".join([name, f"{weight:g}" * (len(weights) > 1), cut, loss, *cells]), "|")
        if points:
            x, y, low, high = np.transpose(points)
            series.append(Series(name, y, x, low, high, "points"))
    lines = Lines(
        series, "rise of held-out loss (%)", "factor by which its own target falls", log_y=True, level=10, marks=[3]
    )
    (Path(__file__).parents[1] / "docs" / "remedies.png").write_bytes(as_bytes(Figure("remedies", "", [lines]), "png"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
