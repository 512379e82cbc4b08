"""Searching for the design whose profile is nearest to uniform, and for multipliers that would give it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from posbias.stats.distances import Floats
from posbias.theory.design import Design
from posbias.theory.mixing import mixing
from posbias.theory.rollout import last_position

MOST_POSITIONS = 65_536
LARGEST_MULTIPLIER = 100.0
_SMOOTHING, _STEP = 1e-5, 1e-5


def unevenness(design: Design, schedule: Floats) -> tuple[float, Floats]:
    """W1 to the uniform profile, its corners rounded, and the gradient of that in `schedule`."""
    vector, changes = last_position(design.length), []
    for kernel, share in zip(design.kernels[::-1], schedule[::-1], strict=True):
        changes.append(kernel.product(vector) - vector)
        vector = np.maximum(vector + share * changes[-1], 0)
    excess = np.cumsum(vector - 1 / design.length)
    distance = np.hypot(excess, _SMOOTHING)
    pull = np.cumsum((excess / distance)[::-1])[::-1] / (design.length - 1)
    pull -= pull.min()  # mass is conserved, so a constant changes nothing
    gradient = []
    for kernel, share, change in zip(design.kernels, schedule, changes[::-1], strict=True):
        gradient.append((change * pull).sum())
        pull = (1 - share) * pull + share * kernel.average(pull)
    return float(distance.sum() / (design.length - 1)), np.array(gradient)


def flattest(design: Design, mixing_bounds: tuple[float, float], slope_bounds: tuple[float, float] | None) -> Design:
    """The best local optimum from two starts. Slopes are searched as a geometric series, by its two ends."""
    layers, heads = design.slopes.shape

    def candidate(point: Floats) -> Design:
        if slope_bounds is None:
            return design
        return replace(design, slopes=np.tile(np.exp(np.linspace(point[-2], point[-1], heads)), (layers, 1)))

    def objective(point: Floats) -> tuple[float, Floats]:
        value, gradient = unevenness(candidate(point), point[:layers])
        steps = _STEP * np.eye(len(point))[layers:]
        by_slope = [(unevenness(candidate(point + step), point[:layers])[0] - value) / _STEP for step in steps]
        return value, np.append(gradient, by_slope)

    bounds = [mixing_bounds] * layers
    # Slightly uneven, since from an even schedule the gradient moves all layers alike.
    starts = [design.mixing * np.linspace(1.02, 0.98, layers), np.geomspace(1, 0.01, layers)]
    if slope_bounds is not None:
        low, high = np.log(slope_bounds)
        bounds += [(low, high)] * 2
        starts = [np.append(start, ends) for start, ends in zip(starts, ([high, low], [low, low]), strict=True)]
    searches = [
        minimize(
            objective,
            np.clip(start, *np.transpose(bounds)),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxfun": 150},
        )
        for start in starts
    ]
    best = min(searches, key=lambda search: search.fun).x
    found, schedule = candidate(best), best[:layers]
    if found.commutes:  # any order gives this profile: take the one nearest to the present schedule
        schedule = np.sort(schedule)[::-1][np.argsort(np.argsort(-design.mixing, kind="stable"))]
    return replace(found, mixing=schedule)


def multipliers(moments: Floats, rule: str, wanted: Floats) -> tuple[Floats, Floats]:
    """What each attention branch must be multiplied by for its mean λ to be `wanted`, and the λ that it gives.

    `moments` is `[prompts, layers, 3]`. The streams are held as they were measured.
    """
    low, high = np.zeros(len(wanted)), np.full(len(wanted), LARGEST_MULTIPLIER)
    for _ in range(50):
        middle = (low + high) / 2
        short = mixing(moments, rule, middle).mean(axis=0) < wanted
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high, mixing(moments, rule, high).mean(axis=0)
