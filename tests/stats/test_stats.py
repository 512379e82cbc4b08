import tracemalloc

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import posbias
from posbias.influence.papers.adjoint.certificate import PAIRS, channel_shares, margins
from posbias.stats import estimates, slots
from posbias.stats.bootstrap import Bootstrap, interval, noise
from posbias.stats.distances import normalise, rebin, spearman, w1
from posbias.stats.regions import Regions, prefix_mass, recency_mass, regions
from posbias.stats.verdict import verdict
from scripts.interval_coverage import coverage, true_curve
from tests.tiny_models import run, tiny

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(2, 40))
def test_distances_equal_scipy(seed, n):
    p, q = normalise(np.random.default_rng(seed).integers(1, 5, (2, n)).astype(float))
    axis = np.linspace(0, 1, n)
    assert w1(p, q) == pytest.approx(scipy.stats.wasserstein_distance(axis, axis, p, q), abs=1e-12)
    if np.ptp(p) and np.ptp(q):
        assert spearman(p, q) == pytest.approx(scipy.stats.spearmanr(p, q).statistic, abs=1e-12)


def test_spearman_of_a_constant_is_undefined():
    assert np.isnan(spearman(np.ones(4), np.arange(4.0)))


@given(seeds, st.integers(1, 40), st.integers(1, 40))
def test_regions_and_bins_share_straddlers(seed, n, bins):
    values = np.random.default_rng(seed).random(n)
    fine = np.repeat(values, 5)
    np.testing.assert_allclose(regions(values), [fine[:n].mean(), fine[n : 4 * n].mean(), fine[4 * n :].mean()])
    np.testing.assert_allclose(rebin(values, bins), np.repeat(values / bins, bins).reshape(bins, n).sum(axis=1))


def test_published_region_values():
    found = Regions(*np.array([3.2269, 0.1417, 1.3479]))
    np.testing.assert_allclose([found.gap, found.contrast, found.lost_in_middle], [1.2062, 0.8097, 0.8949], atol=1e-4)


@pytest.mark.parametrize(("n", "tenth"), [(30, 3), (31, 4), (256, 26)])
def test_end_masses(n, tenth):
    values = np.arange(float(n))
    assert (prefix_mass(values), recency_mass(values)) == (sum(range(tenth)), sum(range(n - tenth, n)))


def test_intervals_cover_the_truth_although_windows_repeat():
    generator, documents = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    bounds = [interval(Bootstrap(documents, k, 300).mean(generator.normal(size=40)[documents])) for k in range(300)]
    assert 0.9 < np.mean([low < 0 < high for low, high in bounds]) < 0.98


def test_noise_bounds_the_distance_between_equal_profiles():
    generator, beyond = np.random.default_rng(0), []
    for seed in range(200):
        bootstrap = Bootstrap(range(40), seed, 200)
        a, b = (bootstrap.profile(generator.gamma(2, size=(40, 12))) for _ in range(2))
        beyond.append(w1(a[0], b[0]) > noise(a, b))
    assert 0.01 < np.mean(beyond) < 0.11


def test_draws_made_in_parts_give_the_figures_of_whole_ones(monkeypatch):
    generator, resampling = np.random.default_rng(0), Bootstrap(np.arange(24) // 2, 0, 50)
    masses = generator.gamma(2, size=(2, 24, 37))
    a, b = (resampling.mean(one) / resampling.mean(one).sum(axis=1, keepdims=True) for one in masses)
    monkeypatch.setattr("posbias.stats.bootstrap.PART", 200)
    first, second = map(resampling.profile, masses)
    found, band = estimates.distance(first, second), estimates.with_profiles({}, {"a": first})["bands"]["a"]
    np.testing.assert_allclose([band["low"], band["high"]], interval(a))
    assert found["w1_interval"] == pytest.approx(interval(w1(a, b), recentre=True))
    assert found["spearman_interval"] == pytest.approx(interval(spearman(a, b), recentre=True))
    assert found["noise"] == pytest.approx(np.quantile(w1((a - b)[1:], (a - b)[0]), 0.95))
    assert estimates.shape(first)["recency_mass_interval"] == pytest.approx(interval(a[:, -4:].sum(axis=1)))


def test_a_long_profile_is_summarised_in_less_memory_than_its_draws_take(monkeypatch):
    monkeypatch.setattr("posbias.stats.bootstrap.PART", 1 << 15)
    draws = Bootstrap(range(8), 0).profile(np.random.default_rng(0).random((8, 2000)))
    estimates.distance(draws[:2], draws[:2])  # its imports are not to count
    tracemalloc.start()
    verdict(draws), estimates.shape(draws), estimates.distance(draws, draws), estimates.with_profiles({}, {"a": draws})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws[:].nbytes / 3


def test_one_long_document_is_resampled_in_blocks_with_a_warning():
    long, short = Bootstrap([0] * 40, 0), Bootstrap([0] * 6, 0)
    assert (long.units, long.enough) == (10, True)
    assert "this text only" in estimates.sample_warnings(long)[0]
    assert not short.enough and np.isnan(interval(short.mean(np.arange(6)))).all()


X = np.linspace(0, 1, 50)


@pytest.mark.parametrize(
    ("mean", "prompts", "shape"),
    [
        (1 + 8 * (X - 0.5) ** 2, 60, "u-shaped"),
        (np.exp(-2 * X), 60, "primacy"),
        (np.exp(2 * X), 60, "recency"),
        (2 - 6 * (X - 0.5) ** 2, 60, "middle"),
        (np.ones(50), 400, "flat"),
        (np.ones(50), 8, "undecided"),
        (np.exp(2 * X), 4, "undecided"),
    ],
)
def test_verdicts(mean, prompts, shape):
    bootstrap = Bootstrap(range(prompts), 0)
    draws = bootstrap.profile(mean * np.random.default_rng(1).gamma(2, size=(prompts, 50)))
    assert verdict(draws, enough=bootstrap.enough)["shape"] == shape


def test_verdict_names_a_sink_and_the_weakest_range():
    profile = np.ones(50)
    profile[0], profile[20:25], profile[40:] = 30, 0.9, 3
    profile[1:10] = 0.95
    found = verdict(normalise(profile)[None])
    assert (found["shape"], found["single_token_peaks"]) == ("u-shaped", ["first"])
    assert "just the first token" in found["sentences"][-1] and "--skip-first" not in found["sentences"][-1]
    assert "--skip-first 3 " in verdict(profile[None], skipped=2)["sentences"][-1]
    skipped = verdict(normalise(profile[1:])[None], skipped=1)
    assert skipped["shape"] == "recency"
    assert [(v["weakest"]["first"], v["weakest"]["last"]) for v in (found, skipped)] == [(21, 25)] * 2


def test_verdict_on_a_profile_that_never_reaches_the_middle():
    found = verdict(np.eye(50)[-1:])
    assert found["shape"] == "recency" and "first fifth and the middle are out of reach" in found["sentences"][1]


def terms_of(channels):
    return np.array([(1 + (a != b)) * (channels[a] * channels[b]).sum(axis=-1) for a, b in PAIRS])


@given(arrays(float, (3, 7, 2), elements=st.floats(-3, 3)), st.floats(0, 1))
def test_certificate_never_certifies_a_shape_that_is_not_there(channels, local_scale):
    channels = channels * np.array([1, 1, local_scale])[:, None, None]
    energy = (channels.sum(axis=0) ** 2).sum(axis=-1)
    left, middle, right = np.sqrt(regions(energy))
    np.testing.assert_array_less(margins(terms_of(channels)), np.array([left, right]) - middle + 1e-6)
    np.testing.assert_allclose(channel_shares(terms_of(channels)).sum(axis=0), energy, atol=1e-9)


def test_certificate_holds_when_local_cancels_an_edge_and_certifies_a_clear_u():
    channels = np.zeros((3, 10, 1))
    channels[1, :, 0] = [3, 3, 1, 1, 1, 1, 1, 1, 3, 3]
    assert margins(terms_of(channels)) == pytest.approx((2, 2))
    channels[2, :2, 0] = -2.5
    assert margins(terms_of(channels)) == pytest.approx((-0.5, 2))


def test_wilson_equals_scipy_and_skips_missing_scores():
    scores = np.array([[1, 0], [1, 0], [0, 0], [np.nan, 0]])
    expected = [scipy.stats.binomtest(k, n).proportion_ci(method="wilson") for k, n in ((2, 3), (0, 4))]
    np.testing.assert_allclose(slots.wilson(scores), expected, atol=1e-6)


@pytest.mark.parametrize("gap", [0, 0.1, 0.4])
@pytest.mark.parametrize("positions", [2, 5, 20])
def test_intervals_hold_the_true_gap_worst_and_overall(positions, gap):
    """`python -m scripts.interval_coverage` does this on a wider grid."""
    for shape, level, shared in (("dip", 0.5, 0), ("slope", 0.95, 0.8), ("halves", 0.7, 0.5)):
        held, widths = coverage(true_curve(shape, positions, level, gap), 24, shared, runs=400)
        assert min(held.values()) >= 0.93, (shape, held)
        assert widths["gap"] < 0.75 and widths["worst"] < 0.6 and widths["overall"] < 0.45


def test_the_gaps_interval_excludes_zero_for_a_real_gap_and_shrinks():
    generator = np.random.default_rng(0)
    few, many = (slots.gap_interval(1.0 * (generator.random((n, 3)) < [0.9, 0.1, 0.5])) for n in (24, 2400))
    assert 0.2 < few[0] < many[0] < 0.8 < many[1] < 0.85


def test_no_interval_or_correlation_comes_from_fewer_than_eight_units():
    few = run("profile", tiny("llama"), prompts=7)
    enough = run("profile", tiny("llama"), prompts=8, blank_out=True)
    summaries = few.to_dict(), enough.to_dict()
    for found, shown in (
        (summaries[0]["distances"]["gradient"]["adaptive"], False),
        (summaries[1]["distances"]["gradient"]["adaptive"], True),
        (summaries[1]["distances"]["blank_out"]["gradient"], False),
        (posbias.compare(enough, few, labels="a,b").to_dict()["distances"]["a"]["b"], False),
    ):
        assert found["w1"] > 0
        assert [value is not None for value in (found["spearman"], found["noise"], *found["w1_interval"])] == [
            shown
        ] * 4
    assert not summaries[0]["bands"] and "blank_out" not in summaries[1]["bands"]
    assert "`blank_out_prompts`" in summaries[1]["warnings"][0]


def test_slot_test_keeps_its_level_and_has_power():
    generator = np.random.default_rng(0)

    def rejected(chances):
        return slots.p_value((generator.random((30, 5)) < chances).astype(float), 0) <= 0.05

    assert sum(rejected(0.5) for _ in range(60)) <= 7
    assert all(rejected([0.9, 0.3, 0.3, 0.3, 0.3]) for _ in range(5))
