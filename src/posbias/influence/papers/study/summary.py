"""The summary of `posbias study`: of each cell, what the tables and figures need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.influence.papers.study.schema import StudySummary
from posbias.influence.profile.summary import ROLLOUTS

_BASELINES = ("attention_only", "fixed_residual")


def summarise(cells: Sequence[dict[str, Any]]) -> StudySummary:
    condensed = [
        {
            **{k: v for k, v in cell.items() if k != "summary"},
            **(_condensed(cell["summary"]) if "summary" in cell else {}),
        }
        for cell in cells
    ]
    main = [c["distances"]["gradient"] for c in condensed if 3 in c["tables"] and c.get("mixing")]
    names = [name for name in ROLLOUTS if main and all(name in one for one in main)]
    means = {name: float(np.mean([one[name]["w1"] for one in main])) for name in names}
    cuts = {name: 1 - np.divide(means["adaptive"], means[name]) for name in means if name in _BASELINES}
    return {
        "kind": "study",
        "profiles": {},
        "cells": condensed,
        "compared": len(main),
        "mean_w1": means,
        "reduction": cuts,
        "warnings": [],
    }


def _condensed(summary: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {
        k: summary[k] for k in ("sample", "profiles", "distances", "mixing", "mixing_interval") if k in summary
    }
    if "scales" in summary:
        kept["scales"] = [{k: v for k, v in e.items() if k not in ("profiles", "bands")} for e in summary["scales"]]
    if ablations := summary.get("ablations"):
        by_rule = ablations["variants"][summary["settings"]["kernel"]]
        kept["rules"] = {rule: found["w1"] for rule, found in by_rule.items()}
        kept["ladder"] = {name: value for name, value in ablations.get("ladder", {}).items() if name != "profiles"}
    return {**kept, "dtype": summary["settings"]["dtype"]}
