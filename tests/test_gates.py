"""Comparing accuracy, and failing a build."""

import json

import numpy as np
import pytest

import posbias
from posbias.results import compare_accuracy
from posbias.stats import paired
from tests.mock_server import completion, serving
from tests.test_fix import FLAT, U, simulated
from tests.test_retrieve import CHANCES, ask


@pytest.fixture(scope="module")
def runs():
    return {"u": ask(CHANCES["u-shaped"]), "good": ask(lambda _: 0.95), "other": ask(lambda _: 0.95, seed=1)}


def right(result):
    return np.reshape([row["reply"] != "no idea" for row in result.rows], (-1, 5)).mean(axis=0)


@pytest.mark.parametrize("name", ["good", "other"])
def test_accuracy_is_compared_by_slot_and_paired_where_the_trials_are_the_same(name, runs):
    result = posbias.compare(runs["u"], runs[name], labels="old,new")
    change, was, now = result.to_dict()["changes"]["new"], right(runs["u"]), right(runs[name])
    assert change["paired"] == (name == "good") and change["accuracy"] == pytest.approx(now - was)
    assert [change[key] for key in ("overall", "worst", "gap")] == pytest.approx(
        [figure(now) - figure(was) for figure in (np.mean, np.min, np.ptp)]
    )
    assert "new is better than old" in repr(result)
    assert "old is worse than new" in repr(posbias.compare(runs[name], runs["u"], labels="new,old"))


def test_a_headline_names_a_slot_that_fell_while_the_whole_rose(runs):
    result = posbias.compare(runs["u"], ask(lambda depth: depth > 0), labels="old,new")
    assert "better than old overall, but worse" in repr(result) and "in slot 1 of 5" in result._repr_html_()


def verdicts(before, after, is_paired, runs=200):
    generator, summary = np.random.default_rng(0), {"verdict": {"shape": "uneven"}}
    for _ in range(runs):
        scores = simulated(generator, before, after)
        if not is_paired:
            scores = scores[0], simulated(generator, before, after)[1]
        names = [[(n, not is_paired and side) for n in range(24)] for side in (0, 1)]
        sides = [compare_accuracy._Side(summary, *side, None, 0) for side in zip(names, scores, strict=True)]
        yield compare_accuracy._change(*sides)


@pytest.mark.parametrize("is_paired", [True, False])
def test_a_regression_is_seldom_seen_by_chance_and_nearly_always_when_one_slot_collapses(is_paired):
    for curve in (U, FLAT):
        assert np.mean([bool(change["falls"]) for change in verdicts(curve, curve, is_paired)]) <= 0.05
    collapsed = verdicts(np.array([0.9, 0.3, 0.3]), np.array([0.1, 0.7, 0.7]), is_paired, 50)
    assert np.mean(["in slot 1 of 3" in change["falls"] for change in collapsed]) >= 0.95


def test_filling_in_keeps_each_slots_mean():
    before, after = simulated(np.random.default_rng(0), U, FLAT)
    after[:9, 2] = np.nan
    assert paired.filled(before, after)[1].mean(axis=0) == pytest.approx(np.nanmean(after, axis=0))


def test_the_gates_exit_with_3_after_saving(cli, tmp_path):
    with serving() as server:
        options = ["retrieve", "m", "--base-url", server.url, "--items", 5, "--trials", 12]
        assert cli(*options, "--fail-under", 1, "--fail-gap", 0, "--out", tmp_path / "good")[0] == 0
        key_is_last = lambda prompt: prompt.rpartition('key "')[2][:4] in prompt.partition("}")[0][-30:]  # noqa: E731
        server.respond = lambda prompt: completion("no") if key_is_last(prompt) else None
        code, out, messages = cli(*options, "--fail-under", 0.5, "--json", "--out", tmp_path / "bad")
        assert code == 3 and "below --fail-under 0.5" in messages and json.loads(out)["worst"] == 0
        assert posbias.load(tmp_path / "bad").to_dict()["accuracy"] == [1, 1, 1, 1, 0]
        assert cli(*options, "--fail-gap", 0.9, "--out", tmp_path / "bad")[0] == 3
        assert cli(*options, "--fail-under", 80)[0] == 2
    assert cli("compare", tmp_path / "bad", tmp_path / "good", "--fail-on-regression")[0] == 0
    code, _, messages = cli(
        "compare", tmp_path / "good", tmp_path / "bad", "--fail-on-regression", "--out", tmp_path / "c"
    )
    assert code == 3 and "in slot 5 of 5" in messages and (tmp_path / "c" / "report.html").exists()


def test_what_cannot_be_checked_fails_a_gate(runs):
    with pytest.raises(posbias.GateError, match="Too few replies") as caught:
        posbias.retrieve(lambda _: None, fail_gap=0.5, quiet=True)
    assert caught.value.result.kind == "retrieve"
    with pytest.raises(posbias.GateError, match="needs 8 scored trials"):
        posbias.compare(runs["u"], ask(lambda _: 1, trials=4), fail_on_regression=True)
    with pytest.raises(posbias.InputError, match="compares accuracy"):
        posbias.compare(posbias.predict(layers=2), posbias.predict(layers=3), fail_on_regression=True)


def test_a_result_keeps_its_colour_and_a_long_profile_its_axis(runs):
    result = posbias.compare(*runs.values(), labels=list(runs))
    colours = [
        {line.get_label(): line.get_color() for line in result.plot(name).axes[0].lines if line.get_label() in runs}
        for name in ("accuracy", "accuracy_change")
    ]
    assert len(set(colours[0].values())) == 3 and colours[1] == {name: colours[0][name] for name in ("good", "other")}
    long = posbias.compare(*(posbias.predict(layers=layers, length="128k") for layers in (2, 3)))
    assert max(line.get_xdata()[-1] for line in long.plot().axes[0].lines) == pytest.approx(131072, rel=1e-3)
    assert "band" not in long._repr_html_().partition("<figcaption")[2].partition("</figcaption>")[0]
