"""The rule by which a fix chooses."""

import numpy as np
import pytest

from posbias.fixing import choice
from posbias.fixing.choice import Comparison
from posbias.stats import paired


def simulated(generator, before, after, trials=24):
    """Paired scores: half of a reply's luck is the same before and after."""
    shared, own = generator.random((trials, len(before))), generator.random((2, trials, len(before)))
    luck = np.where(generator.random(own.shape) < 0.5, shared, own)
    return 1.0 * (luck[0] < before), 1.0 * (luck[1] < after)


U, FLAT = np.array([0.8, 0.2, 0.1, 0.1, 0.6]), np.full(5, 0.5)
HARMLESS = {"loss_change": 0.0, "reading_change_interval": [-0.1, 0.1]}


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


@pytest.mark.parametrize("candidates", [1, 4])
@pytest.mark.parametrize("curve", [U, FLAT], ids=["u", "flat"])
def test_useless_methods_are_seldom_chosen_and_a_useful_one_nearly_always(curve, candidates):
    generator = np.random.default_rng(0)

    def passes(after):
        return not choice.ruled_out(Comparison(*simulated(generator, curve, after), HARMLESS), 0.01, candidates)

    assert np.mean([any(passes(curve) for _ in range(candidates)) for _ in range(1000)]) <= 0.05
    assert np.mean([passes(0.7 + curve / 4) for _ in range(200)]) >= 0.9


def test_harm_and_a_worse_worst_slot_rule_a_gain_out():
    before, after = np.zeros((24, 3)), np.ones((24, 3))
    assert not choice.ruled_out(Comparison(before, after, HARMLESS), 0.01, 1)
    assert "--max-harm" in choice.ruled_out(Comparison(before, after, {**HARMLESS, "loss_change": 0.011}), 0.01, 1)
    assert "reading" in choice.ruled_out(
        Comparison(before, after, {**HARMLESS, "reading_change_interval": [-0.3, -0.01]}), 0.01, 1
    )
    before[:4], after[:, 1] = 1, 0
    assert "worst slot" in choice.ruled_out(Comparison(before, after, HARMLESS), 0.01, 1)


def test_a_gain_that_is_barely_shown_does_not_count_among_several_candidates():
    before, after = np.zeros((24, 3)), np.zeros((24, 3))
    after[:6] = 1
    assert not choice.ruled_out(Comparison(before, after, HARMLESS), 0.01, 1)
    assert "not shown" in choice.ruled_out(Comparison(before, after, HARMLESS), 0.01, 4)


def test_the_choice_weighs_the_worst_slot_and_the_mean_alike_and_then_the_cost():
    figures = {"high": [0.2, 1, 1, 1], "level": [0.55] * 4, "dear": [0.5, 0.7, 0.8, 0.8], "cheap": [0.8, 0.8, 0.7, 0.5]}
    passed = {name: Comparison(None, np.array([after]), tokens=len(name) != 5) for name, after in figures.items()}
    assert (choice.best(passed), choice.best({})) == ("cheap", "none")


def test_a_proof_rejects_a_fall_or_harm_and_not_a_gain_that_is_unclear():
    zeros, ones = np.zeros((24, 3)), np.ones((24, 3))
    assert not choice.rejected(Comparison(zeros, zeros, HARMLESS), 0.01)
    assert "lowers the accuracy" in choice.rejected(Comparison(ones, zeros), 0.01)
    assert "--max-harm" in choice.rejected(Comparison(zeros, ones, {**HARMLESS, "loss_change": 0.02}), 0.01)
