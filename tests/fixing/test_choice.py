"""The rule by which a fix chooses."""

import numpy as np
import pytest

from posbias.fixing import choice
from posbias.fixing.choice import Comparison
from posbias.fixing.schema import SKILLS
from posbias.stats import paired


def simulated(generator, before, after, trials=24):
    """Paired scores: half of a reply's luck is the same before and after."""
    shared, own = generator.random((trials, len(before))), generator.random((2, trials, len(before)))
    luck = np.where(generator.random(own.shape) < 0.5, shared, own)
    return 1.0 * (luck[0] < before), 1.0 * (luck[1] < after)


U, FLAT = np.array([0.8, 0.2, 0.1, 0.1, 0.6]), np.full(5, 0.5)
HARMLESS = {"loss_change": 0.0, **{f"{skill}_change_interval": [-0.1, 0.1] for skill in SKILLS}}


@pytest.mark.parametrize(("before", "after"), [(U, U), (FLAT, FLAT), (U, FLAT), (FLAT, U), (U, 0.9 + U / 10)])
def test_paired_intervals_hold_the_true_change(before, after):
    generator = np.random.default_rng(0)
    runs = [simulated(generator, before, after) for _ in range(400)]
    for change, figure in (
        (paired.overall_change, np.mean),
        (paired.worst_change, np.min),
        (paired.gap_change, np.ptp),
    ):
        found = np.array([change(*run) for run in runs])
        assert found[0, 0] == pytest.approx(figure(runs[0][1].mean(axis=0)) - figure(runs[0][0].mean(axis=0)))
        truth = figure(after) - figure(before)
        assert (
            np.mean((found[:, 1] <= truth) & (truth <= found[:, 2])) >= 0.93
            and np.mean(found[:, 2] - found[:, 1]) < 1.3
        )


def changed(better, worse, trials=400, **more):
    """So many answers of one slot turn right, and so many wrong."""
    before, after = np.zeros((trials, 1)), np.zeros((trials, 1))
    after[:better], before[trials - worse :] = 1, 1
    return Comparison(before, after, **more)


@pytest.mark.parametrize(
    ("proof", "expected"),
    [
        (changed(40, 10), "gain"),
        (changed(30, 25), "unclear"),
        (changed(2, 2), "no gain"),
        (changed(2, 2, cost=0.9), "no gain"),
        (changed(2, 2, cost=0.5), "as good"),
        (changed(2, 2, trials=100, cost=0.5), "unclear"),
        (changed(30, 30, cost=0.5), "unclear"),
        (changed(2, 20, cost=0.5), "no gain"),
    ],
)
def test_what_a_proof_finds(proof, expected):
    assert choice.finding(proof) == expected
    assert (choice.rejected(proof, HARMLESS, 0.01) is None) == (expected in ("gain", "as good"))


def test_harm_and_a_worse_worst_slot_reject_a_gain():
    before, after = np.zeros((100, 3)), np.ones((100, 3))
    gain = Comparison(before, after)
    assert "--max-harm" in choice.rejected(gain, {**HARMLESS, "loss_change": 0.011}, 0.01)
    for skill in ("reading", "instructions", "missing"):
        assert skill in choice.rejected(gain, {**HARMLESS, f"{skill}_change_interval": [-0.3, -0.01]}, 0.01)
    assert "lowers the accuracy" in choice.rejected(Comparison(after, before), None, 0.01)
    before[:30], after[:, 1] = 1, 0
    assert "worst slot" in choice.rejected(Comparison(before, after), None, 0.01)
