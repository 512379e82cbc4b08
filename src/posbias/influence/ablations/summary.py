"""The structural paper's ablations, from the rows and the kernel sums of `profile --ablations`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posbias.runs.storage.rows import Measured
from posbias.stats.bootstrap import Bootstrap, Draws
from posbias.stats.distances import Floats, w1
from posbias.stats.estimates import distance
from posbias.stats.regions import ratio
from posbias.theory.kernels import Alibi
from posbias.theory.monotone import violations
from posbias.theory.rollout import last_position, rollout


def summarise_ablations(
    measured: Measured, bootstrap: Bootstrap, draws: Mapping[str, Draws], summary: Mapping[str, Any]
) -> dict[str, Any]:
    """The ladder and monotonicity need the kernel sums, and the content fit needs plain attention layers."""
    rows, gradient = measured.rows, draws["gradient"]
    variants: dict[str, dict[str, Any]] = {}
    for name in sorted(name for name in set.intersection(*map(set, rows)) if "/" in name):
        kernel, rule = name.split("/")
        profile = bootstrap.profile([row[name] for row in rows])
        variants.setdefault(kernel, {})[rule] = {"profile": profile[0], **distance(gradient, profile)}
    found: dict[str, Any] = {"variants": variants}
    if measured.sums:
        kernels, mixed = (measured.sums[name] / len(rows) for name in ("kernel", "mixed_kernel"))
        found["ladder"] = _ladder(draws["adaptive"][0], gradient[0], kernels, mixed)
        found["monotonicity"] = _monotonicity(kernels)
    if "content" in rows[0]:
        layers = summary["layers"]
        found["content"] = content = _content_fit(np.sum([row["content"] for row in rows], axis=0), layers["heads"])
        if "positional" in variants:
            fitted = [
                Alibi(layers["slopes"] or 0.0, diagonal, window=window)
                for diagonal, window in zip(content["diagonal"], layers["windows"], strict=True)
            ]
            predicted = rollout(fitted, summary["mixing"], gradient.shape[1])
            content.update(profile=predicted, **distance(gradient, predicted[None]))
    return found


def _rollout_of(mixed: Floats) -> Floats:
    """From each layer's `λA`, whose rows sum to their λ."""
    vector = last_position(mixed.shape[1])
    for matrix in mixed[::-1]:
        vector = vector * (1 - matrix.sum(axis=1)) + vector @ matrix
    return vector


def _ladder(per_prompt: Floats, gradient: Floats, kernels: Floats, mixed: Floats) -> dict[str, Any]:
    mean_mixed, separate = _rollout_of(mixed), _rollout_of(mixed.sum(axis=2, keepdims=True) * kernels)
    return {
        "cross_layer": w1(per_prompt, mean_mixed),
        "within_layer": w1(mean_mixed, separate),
        "combined": w1(per_prompt, separate),
        "separate_means_to_gradient": w1(separate, gradient),
        "profiles": {"mean_mixed_kernels": mean_mixed, "separate_means": separate},
    }


def _monotonicity(kernels: Floats) -> dict[str, Any]:
    compared, count, total, largest = np.array([violations(kernel) for kernel in kernels]).T
    return {
        "rate": count.sum() / max(compared.sum(), 1),
        "mean": total.sum() / max(count.sum(), 1),
        "max": largest.max(),
        "rate_by_layer": count / np.maximum(compared, 1),
    }


def _content_fit(moments: Floats, heads: list[int]) -> dict[str, Any]:
    """From `[all heads, below or on the diagonal, count or sum or squares]`."""
    count, total, squares = np.moveaxis(moments, -1, 0)
    means = total / np.maximum(count, 1)
    around_fit = (squares - count * means**2).sum(axis=1)
    around_mean = squares.sum(axis=1) - total.sum(axis=1) ** 2 / count.sum(axis=1)
    borders = np.cumsum(heads)[:-1]
    explained = 1 - ratio(around_fit, around_mean)
    return {
        "base": np.split(means[:, 0], borders),
        "diagonal": np.split(means[:, 1] - means[:, 0], borders),
        "explained_by_head": np.split(explained, borders),
        "explained": np.nanmean(explained) if np.isfinite(explained).any() else None,
    }
