"""The summary of `posbias train`, from its held-out rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.influence.papers.adjoint.summary import probe_imbalance
from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.distances import imbalance, normalise
from posbias.stats.estimates import estimate
from posbias.stats.regions import ratio, regions
from posbias.training.train.schema import TrainSummary

_TARGETS = {"balance": "imbalance", "reweight": "weighted_imbalance", "observe": "observability_imbalance"}


def summarise(rows: Sequence[Row], seed: int, trained: Mapping[str, Mapping[str, Any]]) -> TrainSummary:
    """`trained` has what training itself found out about each run, such as its time a step."""
    bootstrap = estimates.resampling(rows, seed)
    profiles, draws, runs = {}, {}, {}
    for name, facts in trained.items():
        energy, weighted, loss = (
            bootstrap.mean([row[f"{name}/{key}"] for row in rows]) for key in ("influence", "weighted", "loss")
        )
        profiles[name] = normalise(energy)
        draws[name] = {
            "imbalance": imbalance(energy),
            "weighted_imbalance": imbalance(weighted),
            "observability_imbalance": probe_imbalance(np.array([row[f"{name}/probes"] for row in rows]), bootstrap),
            "index": regions(energy).lost_in_middle,
            "energy": energy.mean(axis=1),
            "loss": loss,
        }
        if target := _TARGETS.get(name):
            own, baseline = draws[name][target], draws["baseline"][target]
            draws[name].update(target=own, baseline_target=baseline, target_cut=ratio(baseline, own))
            draws[name]["loss_change"] = loss / draws["baseline"]["loss"] - 1
        runs[name] = {**{k: v for key, d in draws[name].items() for k, v in estimate(key, d).items()}, **facts}
    summary: TrainSummary = {
        "kind": "train",
        "profiles": {},
        "runs": runs,
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    return estimates.with_profiles(summary, profiles)
