"""The bound on the harm that `posbias train` lets a remedy do."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.training.train import experiment
from posbias.training.train.search import MOST_TRIES, Search

OPTIONS = {"steps": 6, "batch_size": 4, "length": 12, "prompts": 8, "learning_rate": 0.01, "quiet": True}


@given(st.floats(-5, -2.1), st.floats(1, 2))
def test_the_search_ends_near_the_bound_and_never_over_it(power, exponent):
    search, tried = Search(3e-4, 0.01, 0.03), []
    while (strength := search.next(tried)) is not None:
        tried.append({"strength": strength, "loss_change": 0.03 * (strength / 10**power) ** exponent})
    assert len(tried) <= MOST_TRIES
    assert 10**power / 3 <= search.best(tried)["strength"] <= 10**power * 1.0001


def test_the_bound_holds_for_the_loss_that_is_reported(monkeypatch):
    monkeypatch.setitem(experiment._STRENGTHS, "balance", (1.0, 1.0))
    summary = posbias.train(**OPTIONS).to_dict()
    run, tried = summary["runs"]["balance"], summary["settings"]["tried"]["balance"]
    assert tried[0]["loss_change"] > 0.03 >= run["loss_change"]
    assert {"strength": run["weight"], "loss_change": pytest.approx(run["loss_change"], abs=1e-5)} in tried
    explicit = posbias.train(weight=1.0, **OPTIONS).to_dict()
    assert explicit["runs"]["balance"]["loss_change"] == pytest.approx(tried[0]["loss_change"], abs=1e-5)


def test_a_remedy_that_always_does_harm_gives_no_model(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "mean_loss", lambda *_: 99.0)
    summary = posbias.train(out=tmp_path, **{**OPTIONS, "steps": 1}).to_dict()
    assert list(summary["runs"]) == [path.name for path in (tmp_path / "models").iterdir()] == ["baseline"]
    assert any("There is no model for balance" in warning for warning in summary["warnings"])


def test_a_stopped_search_trains_its_best_again(tmp_path, monkeypatch):
    def loss(*_):
        if isinstance(value := next(losses), BaseException):
            raise value
        return value

    monkeypatch.setattr(experiment, "mean_loss", loss)
    losses, options = iter([0.0, KeyboardInterrupt(), 99.0, 99.0, 99.0]), {**OPTIONS, "steps": 2}
    with pytest.raises(KeyboardInterrupt):
        posbias.train(out=tmp_path, **options)
    resumed = posbias.train(out=tmp_path, **options).to_dict()["runs"]["balance"]
    assert resumed["loss"] == posbias.train(weight=0.0003, **options).to_dict()["runs"]["balance"]["loss"]


def test_a_try_that_diverges_is_over_the_bound_and_every_try_is_kept(tmp_path, monkeypatch):
    losses = iter([float("nan"), 0.0, 99.0, 99.0, 0.0])
    monkeypatch.setattr(experiment, "mean_loss", lambda *_: next(losses))
    for _ in range(2):
        summary = posbias.train(remedy="balance,reweight", out=tmp_path, **{**OPTIONS, "steps": 1}).to_dict()
        assert summary["runs"]["balance"]["weight"] == 0.00003
        assert [len(tried) for tried in summary["settings"]["tried"].values()] == [4, 1]
