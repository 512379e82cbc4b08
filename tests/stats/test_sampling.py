"""Trials that share contexts, and looks at sizes that double."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtri

from posbias.stats import paired, signs, slots
from posbias.stats.looks import last_look
from posbias.stats.sampling import Sampling


def scores_of(generator, curve, trials, shared):
    """Groups of five, whose `shared` luck is that of the group, and of each slot in it."""
    groups = np.arange(trials) // 5
    common = generator.normal(size=(trials, 1))[groups] + generator.normal(size=(trials, len(curve)))[groups]
    draws = np.sqrt(shared / 2) * common + np.sqrt(1 - shared) * generator.normal(size=(trials, len(curve)))
    return 1.0 * (draws < ndtri(curve)), groups


def test_the_inflation_is_the_variance_of_group_means_over_that_of_single_trials():
    scores, groups = scores_of(np.random.default_rng(0), [0.5], 200, 0.6)
    effect = (scores.reshape(40, 5).mean(axis=1).var(ddof=1) / 40) / (scores.var(ddof=1) / 200)
    expected = effect * (stats.t.ppf(0.975, 39) / stats.t.ppf(0.975, 199)) ** 2
    assert 1.5 < expected == pytest.approx(Sampling(groups=groups).inflation(scores))
    assert Sampling(groups=np.arange(200)).inflation(scores) == Sampling().inflation(scores) == 1
    assert Sampling(groups=groups).inflation(scores[groups]) == 5


@pytest.mark.parametrize("trials", [24, 100])
def test_intervals_hold_where_trials_share_their_luck_and_would_not_without_the_groups(trials):
    generator, curve, held, naive = np.random.default_rng(0), np.array([0.7, 0.7, 0.5, 0.7, 0.7]), [], []
    for _ in range(500):
        (scores, groups), (other, _) = (scores_of(generator, curve, trials, 0.5) for _ in range(2))
        for sampling, results in ((Sampling(groups=groups), held), (Sampling(), naive)):
            intervals = [
                *(
                    interval(scores, sampling)
                    for interval in (slots.overall_interval, slots.worst_interval, slots.gap_interval)
                ),
                slots.wilson(scores, sampling)[2],
                paired.overall_change(scores, other, sampling)[1:],
            ]
            results.append(
                [low <= truth <= high for (low, high), truth in zip(intervals, (0.66, 0.5, 0.2, 0.5, 0), strict=True)]
            )
    assert np.mean(held, axis=0).min() >= 0.93 and np.mean(naive, axis=0).min() < 0.85


def test_slots_that_differ_only_within_groups_are_no_effect(monkeypatch):
    monkeypatch.setattr(slots, "_PERMUTATIONS", 99)
    generator = np.random.default_rng(0)
    runs = [scores_of(generator, np.full(5, 0.6), 100, 0.5) for _ in range(300)]
    alarms = np.mean(
        [[slots.p_value(s, 0, Sampling(groups=one)) <= 0.05 for one in (g, None)] for s, g in runs], axis=0
    )
    assert alarms[0] <= 0.06 and alarms[1] > 0.15


def test_a_fall_within_one_group_is_a_regression_only_if_nothing_rose():
    sampling = Sampling(0.01, np.arange(100) // 10)
    rise, together, apart = (
        1.0 * where for where in (np.arange(100) == 99, np.arange(100) < 10, np.arange(100) % 10 < 2)
    )
    assert signs.has_fallen(rise - together, Sampling(0.01)) and not signs.has_fallen(rise - together, sampling)
    assert signs.has_fallen(rise - apart, sampling) and signs.has_fallen(-together, sampling)


@given(st.integers(1, 1000), st.integers(1, 1000), st.integers(1, 1100))
def test_the_looks_double_and_never_spend_more_than_the_whole_chance(most, paid, clear_from):
    taken = []
    look = last_look(
        lambda n: min(n, paid), lambda n, level: taken.append((n, level)) or n >= clear_from, most=most, end="rows"
    )
    assert [n for n, _ in taken] == [24, 48, 96, 192, 384, 768][: len(taken)] and look.trials <= min(most, paid)
    if look.stopped == "clear":
        assert (look.trials, look.level) == taken[-1] and sum(level for _, level in taken) <= 0.025 + 1e-12
    else:
        assert look.stopped == ("rows" if paid >= most else "budget") and look.level >= 0.025 - 1e-12
        assert look.level + sum(level for n, level in taken if n < look.trials) == pytest.approx(0.05)


def test_a_given_number_of_trials_is_one_look():
    assert last_look(lambda n: n, pytest.fail, most=500, end="trials") == (500, 0.05, "trials")
