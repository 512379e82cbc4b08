"""Saved replies are reused only where they would be the same."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import posbias
from posbias.accuracy.readers.recheck import check_unchanged
from tests.accuracy.test_server import ask, mock  # noqa: F401
from tests.mock_server import completion, error, right_answer


@pytest.fixture
def server(mock):  # noqa: F811
    return mock


@pytest.mark.parametrize("more", [{}, {"trials": 9}, {"fail_under": 0.9}, {"fail_under": 0.9, "scorer": "study"}])
def test_another_model_behind_the_same_address_is_noticed(more, server, tmp_path):
    ask(server, trials=8, out=tmp_path)
    before = posbias.load(tmp_path).to_dict()
    server.respond = lambda prompt: completion("I do not know.")
    with pytest.raises(posbias.InputError, match="no longer answers as it did"):
        ask(server, out=tmp_path, **{"trials": 8, **more})
    assert posbias.load(tmp_path).to_dict() == before and not (tmp_path / "progress.npz").exists()


def test_a_gate_never_passes_without_a_request(server, tmp_path):
    options = {"trials": 8, "fail_under": 0.9, "retries": 0, "out": tmp_path}
    ask(server, **options)
    ask(server, **options)
    assert len(server.bodies) == 40 + 8
    server.respond = lambda prompt: error(500, "down")
    with pytest.raises(posbias.PosbiasError, match=r"cannot be checked.*down"):
        ask(server, **options)


def test_saved_replies_to_prompts_that_now_fail_do_not_pass(server, tmp_path):
    options = {"length": [200, 400], "trials": 8, "fail_under": 0.9, "concurrency": 4, "out": tmp_path}
    ask(server, **options)
    server.respond = lambda prompt: error(400, "over the context") if len(prompt) > 600 else None
    with pytest.raises(posbias.PosbiasError, match="once answered now fails"):
        ask(server, **options)


def test_another_query_is_refused_and_another_key_is_not(server, tmp_path):
    for key in ("first-key", "second-key"):
        ask(server, base_url=f"{server.url}?deployment=a&key={key}", extra_body={"token": key}, out=tmp_path)
    with pytest.raises(posbias.InputError, match="holds another run"):
        ask(server, base_url=f"{server.url}?deployment=b&key={key}", extra_body={"token": key}, out=tmp_path)


@pytest.mark.parametrize("options", [{}, {"same_function": True, "fail_under": 0.9}])
def test_a_functions_settings_inside_a_dictionary_are_noticed(options, tmp_path):
    config = {"reads": 10_000}

    def model(prompt):
        value = right_answer(prompt)
        return value if value in prompt[: config["reads"]] else "no"

    posbias.retrieve(model, trials=8, out=tmp_path, quiet=True)
    config["reads"] = 500  # which loses the last slot alone
    with pytest.raises(posbias.InputError, match="function no longer answers"):
        posbias.retrieve(model, trials=8, out=tmp_path, quiet=True, **options)


def share_refused(before, after, noise, runs):
    """Of simulated readers that are right with these chances, and word a share `noise` of their replies at random."""
    generator, refused = np.random.default_rng(0), runs

    def replies(rows, chance):
        wordings = [f"w{generator.integers(99)}" if generator.random() < noise else "so" for _ in rows]
        answers = ["right" if generator.random() < np.resize(chance, 5)[row["slot"]] else "other" for row in rows]
        return [
            {**row, "reply": f"{a} {w}", "ended": "stop"} for row, a, w in zip(rows, answers, wordings, strict=True)
        ]

    prompts = [{"length": None, "slot": index % 5, "answers": ["right"]} for index in range(120)]
    for seed in range(runs):
        with suppress(posbias.InputError):
            saved, again = replies(prompts, before), partial(replies, chance=after)
            check_unchanged(saved, again, lambda row: row["reply"].startswith("right"), "reader", seed, len)
            refused -= 1
    return refused / runs


@pytest.mark.parametrize(("chance", "noise"), [(1, 0.03), (1, 0.3), (0.97, 0), (0.5, 0), (0.7, 1)])
def test_a_noisy_reader_that_has_not_changed_is_seldom_refused(chance, noise):
    assert share_refused(chance, chance, noise, 200) <= 0.025


@pytest.mark.parametrize(
    ("before", "after", "noise"), [(1, 0, 1), (0.9, 0.2, 0), (0.9, 0.2, 1), (1, [1, 1, 0, 1, 1], 1)]
)
def test_a_noisy_reader_that_has_broken_is_nearly_always_refused(before, after, noise):
    assert share_refused(before, after, noise, 50) >= 0.9
