import json
from fractions import Fraction
from math import comb, factorial

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias import theory
from posbias.models.families.layers import LayerType
from posbias.stats.distances import spearman, w1
from posbias.theory import convolution, flatten
from posbias.theory.design import Design
from posbias.theory.kernels import Alibi, ByDistance
from posbias.theory.monotone import violations
from posbias.theory.rollout import rollout
from posbias.theory.schedules import Schedule
from tests import oracle

slopes = st.lists(st.sampled_from([0, 1e-9, 0.004, 0.3, 2.0, 40.0, 900.0]), min_size=3, max_size=3)
diagonals = st.lists(st.sampled_from([0, -182.0, -3.0, 1.0, 262.0, 5000.0, -5000.0]), min_size=3, max_size=3)
windows = st.sampled_from([None, 1, 2, 3, 7, 1000])
seeds = st.integers(0, 2**32 - 1)


def assert_equals_dense(kernel, dense, seed):
    generator = np.random.default_rng(seed)
    vector = generator.random(len(dense)) * 10.0 ** generator.integers(-40, 1, len(dense))
    np.testing.assert_allclose(kernel.product(vector), vector @ dense, rtol=1e-9, atol=1e-120)
    np.testing.assert_allclose(kernel.average(vector), dense @ vector, rtol=1e-9, atol=1e-120)


@given(slopes, diagonals, windows, st.booleans(), st.sampled_from([1, 2, 9, 300]), seeds)
def test_alibi_equals_dense(slope, diagonal, window, causal, n, seed):
    dense = oracle.alibi_kernel(n, slope, diagonal, [1, 2, 0.5], window, causal)
    assert_equals_dense(Alibi(slope, diagonal, [1, 2, 0.5], window=window, causal=causal), dense, seed)


@given(slopes, diagonals, windows, st.booleans(), st.booleans(), st.sampled_from([2, 9, 150]), seeds)
def test_distance_kernels_equal_dense(slope, diagonal, window, causal, by_fft, n, seed):
    scores = np.random.default_rng(seed).normal(size=n) * 3
    distance = np.subtract.outer(np.arange(n), np.arange(n))
    visible = ((distance >= 0) | (not causal)) & (abs(distance) < (window or n))
    heads = [
        np.where(visible, scores[abs(distance)] - s * abs(distance) + d * np.eye(n), -np.inf)
        for s, d in zip(slope, diagonal, strict=True)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_DIRECT_PRODUCTS", 0 if by_fft else 1e9)
        kernel = ByDistance(scores, slope, diagonal, window=window, causal=causal)
        assert_equals_dense(kernel, scipy.special.softmax(heads, axis=2).mean(axis=0), seed)


def test_the_authors_files(shared):
    expected = json.loads((shared / "reference" / "rollout-last-rows.json").read_text())
    files = list((shared / "reference" / "rollout-configs").glob("*.yaml"))
    assert len(files) == 6
    for path in files:
        np.testing.assert_allclose(
            posbias.predict(config=path).profiles["predicted"], expected[path.name], rtol=0, atol=1e-9
        )


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [("bloom", {}, (0.079, 0.907)), ("bloom", {"mixing": 1}, (0.651, -0.575)), ("bloom-content", {}, (0.016, 0.831))],
)
def test_bloom_distances(name, options, expected, shared):
    measured = np.array(json.loads((shared / "reference" / "bloom-176b-measured.json").read_text()))
    predicted = posbias.predict(config=shared / "reference" / "rollout-configs" / f"{name}.yaml", **options).profiles[
        "predicted"
    ]
    assert (w1(predicted, measured / measured.sum()), spearman(predicted, measured)) == pytest.approx(
        expected, abs=1e-3
    )


def monotone_layers(seed, count=5):
    generator = np.random.default_rng(seed)
    specs = [
        {
            "slopes": generator.exponential(0.3, 3),
            "diagonal": generator.normal(size=3) * 2,
            "window": generator.choice([None, 4, 9]),
        }
        for _ in range(count)
    ]
    return specs, generator.random(count)


def prefix_sums(specs, mixing):
    return rollout([Alibi(**spec) for spec in specs], mixing, 20).cumsum()


@given(seeds)
def test_adding_layers_drifts_to_the_start(seed):
    specs, mixing = monotone_layers(seed)
    assert violations(oracle.alibi_kernel(20, **specs[0]))[1] == 0
    assert (np.diff([prefix_sums(specs[:t], mixing[:t]) for t in range(6)], axis=0) >= -1e-12).all()


@given(seeds)
def test_more_mixing_drifts_to_the_start(seed):
    specs, mixing = monotone_layers(seed)
    more = mixing + (1 - mixing) * np.random.default_rng(seed + 1).random(5)
    assert (prefix_sums(specs, more) >= prefix_sums(specs, mixing) - 1e-12).all()


@given(seeds, st.integers(0, 4))
def test_a_more_recent_kernel_drifts_to_the_end(seed, layer):
    specs, mixing = monotone_layers(seed)
    steeper = [{**spec, "slopes": spec["slopes"] + 0.2 * (t == layer)} for t, spec in enumerate(specs)]
    assert (prefix_sums(steeper, mixing) <= prefix_sums(specs, mixing) + 1e-12).all()


@given(st.floats(0.3, 1), st.sampled_from([0, 0.2, 0.4, 1.1, 1.5, 3]), st.floats(0, 0.5), st.sampled_from([None, 2]))
def test_the_dichotomy(first, decay, slope, window):
    schedule, kernel = Schedule("mixing", first, decay), Alibi(slope, window=window)
    limit = schedule.limit(oracle.alibi_kernel(5, slope, window=window)[-1, -1])
    deep = rollout([kernel] * 1500, schedule.of_depth(1500, print), 5)
    assert limit["outcome"] == ("floor" if decay > 1 else "collapse")
    assert 0 < limit["floor"] <= deep[-1] if decay > 1 else deep[0] > 0.99


def test_slow_collapse():
    schedule = Schedule("mixing", 0.5, 1)
    assert schedule.limit(1 / 256)["outcome"] == "collapse"
    mixing = schedule.of_depth(100_000, print)
    assert rollout([Alibi()] * 100_000, mixing, 256)[0] == pytest.approx(0.45, abs=0.005)


def exact_profile(n, layers, alpha):
    def power(r, j):
        if r == 0:
            return Fraction(j == n)
        return comb(n - 1, j - 1) * sum(Fraction((-1) ** (m - j) * comb(n - j, m - j), m**r) for m in range(j, n + 1))

    weights = [comb(layers, r) * alpha**r * (1 - alpha) ** (layers - r) for r in range(layers + 1)]
    return [float(sum(weight * power(r, j) for r, weight in enumerate(weights) if weight)) for j in range(1, n + 1)]


@pytest.mark.parametrize(
    ("n", "layers", "alpha"), [(1, 3, "1/2"), (30, 6, "1/8"), (40, 100, "1"), (12, 100, "1/4"), (9, 4, "0")]
)
def test_discrete_profile_equals_exact_fractions(n, layers, alpha):
    np.testing.assert_allclose(
        theory.discrete_profile(n, layers, float(Fraction(alpha))),
        exact_profile(n, layers, Fraction(alpha)),
        rtol=1e-11,
    )


@pytest.mark.parametrize(("n", "layers", "alpha"), [(20, 5, 0.25), (10_000, 24, 1.0), (10_000, 100, 0.5)])
def test_continuous_forms(n, layers, alpha):
    def density(x):
        terms = (
            comb(layers, r) * alpha**r * (1 - alpha) ** (layers - r) * np.log(1 / x) ** (r - 1) / factorial(r - 1)
            for r in range(1, layers + 1)
        )
        return sum(terms)

    profile = theory.continuous_profile(n, layers, alpha)
    assert theory.continuous_density([0.3], layers, alpha) == pytest.approx([density(0.3)], rel=1e-10, abs=0)
    for j in (1, n // 3, n // 2, n - 2):
        assert profile[j] == pytest.approx(
            scipy.integrate.quad(density, j / n, (j + 1) / n, epsabs=0)[0], rel=1e-8, abs=0
        )
    assert profile.sum() == pytest.approx(1, abs=1e-10)


def test_closed_forms_at_a_million_tokens_and_100_layers():
    discrete, continuous = (form(1_000_000, 100, 0.05) for form in (theory.discrete_profile, theory.continuous_profile))
    assert min(discrete.min(), continuous.min()) > 0
    assert (discrete.sum(), continuous.sum()) == pytest.approx((1, 1), abs=1e-9)
    np.testing.assert_allclose(discrete[10_000:], continuous[10_000:], rtol=1e-3)


@given(st.floats(0.01, 0.6), st.integers(2, 12))
def test_alpha_is_recovered(alpha, layers):
    assert theory.fit_alpha(theory.discrete_profile(64, layers, alpha), layers) == pytest.approx(alpha, abs=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.discrete_profile(8, 2, 1.5),
        lambda: theory.continuous_density(0, 2, 0.5),
        lambda: theory.fit_alpha([0, 0], 2),
    ],
)
def test_closed_forms_refuse_bad_input(call):
    with pytest.raises(posbias.InputError):
        call()


def test_the_flattening_gradient_equals_finite_differences():
    generator = np.random.default_rng(0)
    heads = generator.random((3, 4, 2))
    types = LayerType("causal"), LayerType("window", 5), LayerType("decay"), LayerType("chunk", 9)
    design = Design(30, generator.random(4), types, 3, *heads)
    steps = 1e-6 * np.eye(4)
    numeric = [
        (flatten.unevenness(design, design.mixing + s)[0] - flatten.unevenness(design, design.mixing - s)[0]) / 2e-6
        for s in steps
    ]
    np.testing.assert_allclose(flatten.unevenness(design, design.mixing)[1], numeric, rtol=1e-5)
