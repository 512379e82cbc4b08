"""Comparing accuracy, and failing a build."""

import json
import re
import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posbias
from posbias.accuracy.compare import accuracy as compare_accuracy
from posbias.accuracy.compare.setups import Saved
from posbias.accuracy.compare.swaps import is_another_model
from posbias.accuracy.gates import Gate, comparison_misses
from posbias.models.loading.tiny import byte_tokenizer
from posbias.stats import paired
from posbias.stats.sampling import Sampling
from posbias.stats.signs import fall_p_value
from tests.accuracy.test_picks import number_of, quiz, right_letter
from tests.accuracy.test_retrieve import CHANCES, ask
from tests.fixing.test_choice import FLAT, U, simulated
from tests.mock_server import completion, error, right_answer, serving
from tests.release.runs import RUNS
from tests.test_release import LATEST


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


def falls(before, after, is_paired, runs=200, parts=1):
    generator = np.random.default_rng(0)
    for _ in range(runs):
        pairs = [simulated(generator, before, after) for _ in range(parts)]
        if not is_paired:
            pairs = [(was, simulated(generator, before, after)[1]) for was, _ in pairs]
        tables = [
            {"": np.mean(own, axis=0), **dict(zip("abc", own * (parts > 1), strict=False))}
            for own in zip(*pairs, strict=True)
        ]
        yield compare_accuracy.falls_between(*tables, compare_accuracy.Pairing(is_paired, Sampling(), Sampling()))


@pytest.mark.parametrize("is_paired", [True, False])
def test_a_regression_is_seldom_seen_by_chance_and_nearly_always_when_one_slot_collapses(is_paired):
    for curve, parts in product((U, FLAT), (1, 3)):
        assert np.mean(list(map(bool, falls(curve, curve, is_paired, parts=parts)))) <= 0.05
    collapsed = falls(np.array([0.9, 0.3, 0.3]), np.array([0.1, 0.7, 0.7]), is_paired, 50)
    assert np.mean(["in slot 1 of 3" in where for where in collapsed]) >= 0.95


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=9))
def test_the_sign_test_equals_trying_every_sign(fifths):
    sums = [np.dot(signs, fifths) for signs in product((-1, 1), repeat=len(fifths))]
    assert fall_p_value(np.divide(fifths, 5)) == pytest.approx((1 + np.sign(sum(fifths) - np.array(sums)).mean()) / 2)


def test_the_gap_of_many_slots_is_compared_within_the_square_of_their_number():
    before, after = simulated(np.random.default_rng(0), np.full(150, 0.9), np.linspace(0, 1, 150))
    tracemalloc.start()
    change, low, high = paired.gap_change(before, after)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert change == pytest.approx(np.ptp(after.mean(axis=0)) - np.ptp(before.mean(axis=0)))
    assert low < change <= high and peak < 50e6


def test_filling_in_keeps_each_slots_mean():
    before, after = simulated(np.random.default_rng(0), U, FLAT)
    after[:9, 2] = np.nan
    assert paired.filled(before, after, Sampling())[1].mean(axis=0) == pytest.approx(np.nanmean(after, axis=0))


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
    with pytest.raises(posbias.GateError, match="fails in every slot") as caught:
        posbias.retrieve(lambda _: "no", fail_gap=0.5, quiet=True)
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


def gate_says(model, **options):
    try:
        posbias.retrieve(model, quiet=True, **options)
    except posbias.GateError as error:
        return str(error)
    return ""


def regression(before, after):
    try:
        posbias.compare(before, after, labels="old,new", fail_on_regression=True)
    except posbias.GateError as error:
        return str(error)
    return ""


def is_in_the_middle(prompt):
    return 0.2 < prompt.index(right_answer(prompt)) / len(prompt) < 0.7


NO_ANSWERS = {
    "empty": completion(""),
    "null": completion(None),
    "cut off": completion("<think>Let me see", "length"),
    "refused": completion("I will not.", "refusal"),
    "failed": error(500),
    "filtered": completion("", "content_filter"),
}


@pytest.mark.parametrize("kind", NO_ANSWERS)
def test_a_missing_answer_counts_against_every_gate(kind):
    def respond(prompt):
        return NO_ANSWERS[kind] if is_in_the_middle(prompt) and right_answer(prompt) in lost else None

    with serving() as server:
        options = {
            "base_url": server.url,
            "trials": 40,
            "positions": 3,
            "retries": 0,
            "max_new_tokens": 9,
            "baselines": False,
        }
        good = posbias.retrieve("m", quiet=True, **options)
        server.respond, lost = respond, [row["answers"][0] for row in good.rows[::15]]
        with pytest.raises(posbias.GateError, match=r"below `fail_under=0.95`.*above `fail_gap=0.1`") as caught:
            posbias.retrieve("m", quiet=True, fail_under=0.95, fail_gap=0.1, **options)
    assert caught.value.result.to_dict()["accuracy"] == [1, 1 if kind in ("failed", "filtered") else 0.8, 1]
    assert "less accurate" in regression(good, caught.value.result)


def test_a_reply_that_picks_nothing_is_wrong():
    def model(prompt):
        return "I cannot tell." if right_letter(prompt) == "B" and number_of(prompt) % 5 == 0 else right_letter(prompt)

    assert "accuracy of 0.8," in gate_says(model, task="choice", data=quiz(20), trials=20, fail_under=0.95)


def test_a_fall_at_one_length_is_not_hidden_by_a_rise_at_another():
    def run(is_good_at_short):
        def model(prompt):
            is_right = (len(prompt) < 500) == is_good_at_short or right_answer(prompt) < "6"
            return right_answer(prompt) if is_right else "no"

        return posbias.retrieve(model, length=[150, 600], trials=24, quiet=True)

    assert "than old at 150 tokens" in regression(run(True), run(False))


@pytest.mark.parametrize("trials", [8, 24])
def test_five_questions_that_are_lost_are_a_regression(trials):
    old = posbias.retrieve(right_answer, trials=trials, quiet=True)
    lost = [row["answers"][0] for row in old.rows[:25]]
    new = posbias.retrieve(lambda p: "no" if right_answer(p) in lost else right_answer(p), trials=trials, quiet=True)
    assert "overall" in regression(old, new)


def test_each_distance_must_pass():
    def model(prompt):
        parcel = re.search(r"is parcel (\d+)\?", prompt)[1]
        box = re.search(rf"Parcel {parcel} is in box (\d+)", prompt)
        room = re.search(rf"Box {box[1]} is in room (\d+)", prompt)
        return room[1] if prompt[box.start() : room.start()].count("\n") < 12 else "no"

    assert "at a distance of 0.6667 has an accuracy of 0," in gate_says(model, task="chain", trials=8, fail_under=0.6)


def towns(count, lacking=()):
    return [
        {"question": f"Q{n}?", "answer": f"x{n}", "documents": ["Fog." if n in lacking else f"It is x{n}.", "Rain."]}
        for n in range(count)
    ]


def knows(prompt):
    return f"x{number_of(prompt)}"


QA = {"task": "qa", "positions": 2, "trials": 100}


def test_too_few_usable_rows_cannot_be_checked():
    assert not gate_says(knows, data=towns(30), fail_under=0.95, **QA)
    for rows in (towns(3), towns(10), towns(1) * 100):
        assert "since that takes 25" in gate_says(knows, data=rows, fail_under=0.95, **QA)
    assert "33% of the rows" in gate_says(knows, data=towns(300, range(0, 300, 3)), fail_under=0.95, **QA)
    pairs = [{"input": f"Q{n}?", "output_1": "a", "output_2": "b", "label": None if n else 1} for n in range(50)]
    judge = lambda prompt: "A" if "A:\na" in prompt else "B"  # noqa: E731
    assert "on 1 different labelled" in gate_says(judge, task="judge", data=pairs, trials=50, fail_under=0.95)


OTHER_DATA = {
    "some passages are missing": towns(30, range(0, 30, 3)),
    "the last are missing": towns(30, range(20, 30)),
    "other documents": [{**row, "documents": [row["documents"][0], "Snow."]} for row in towns(30)],
    "other questions": towns(60)[30:],
}


@pytest.mark.parametrize("data", OTHER_DATA.values(), ids=OTHER_DATA)
def test_other_data_does_not_pass(data):
    old, new = (posbias.retrieve(knows, data=rows, quiet=True, **QA) for rows in (towns(30), data))
    assert "differ in their data" in regression(old, new)


def test_the_same_data_passes_in_any_file_order_and_wording_and_with_fewer_trials(tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(towns(30)[::-1]))
    old = posbias.retrieve(knows, data=towns(30), quiet=True, **QA)
    for changes in ({"data": tmp_path / "rows.json"}, {"item_template": "- {text}"}, {"trials": 10}, {"seed": 1}):
        assert not regression(old, posbias.retrieve(knows, quiet=True, **{**QA, "data": towns(30), **changes}))


def lenient(least):
    return lambda reply, answers: len(reply) > least


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"items": 30}, "number of items"),
        ({"hops": 3}, "hops"),
        ({"distances": "0,0.5"}, "distances"),
        ({"positions": 3}, "number of slots"),
        ({"scorer": lenient(1)}, "scorer function"),
        ({"items": 24}, None),
    ],
)
def test_another_set_up_is_named_and_does_not_pass(changes, name):
    options = {"task": "chain", "trials": 8, "positions": 2, "scorer": lenient(0), "quiet": True}
    old, new = (posbias.retrieve(lambda _: "long enough", **{**options, **own}) for own in ({}, changes))
    assert posbias.compare(old, new).to_dict()["changes"].popitem()[1]["differs"] == ([name] if name else [])
    assert regression(old, new) == (f"new cannot be checked against old: they differ in their {name}." if name else "")


def test_another_dtype_or_chat_template_is_named(model_folder):
    options = {"template": "{context}{question}", "items": 2, "positions": 2, "trials": 1, "max_new_tokens": 1}
    options.update(influence_trials=0, quiet=True)
    chats = [byte_tokenizer(), byte_tokenizer()]
    chats[0].chat_template, chats[1].chat_template = "U:{{ messages[0].content }}", "Q:{{ messages[0].content }}"
    old = posbias.retrieve(model_folder, tokenizer=chats[0], **options)
    new = posbias.retrieve(model_folder, tokenizer=chats[1], dtype="bfloat16", **options)
    assert "differ in their chat template and dtype" in " ".join(posbias.compare(old, new).to_dict()["warnings"])


def test_a_baseline_of_the_release_is_scored_by_todays_rule():
    """The release took each of its replies for wrong, so that nothing could have been worse."""
    baseline = LATEST / "runs" / "retrieve-kv"
    assert posbias.load(baseline).to_dict()["overall"] == 0 and not regression(baseline, RUNS["retrieve-kv"](2))
    broken = posbias.retrieve(lambda _: "no", items=4, positions=3, trials=8, quiet=True)
    assert "less accurate" in regression(baseline, broken)


def test_the_result_that_a_failed_run_left_does_not_pass_in_its_place(tmp_path):
    good = posbias.retrieve(right_answer, trials=8, out=tmp_path, quiet=True)
    replies = iter(["no"])
    with pytest.raises(RuntimeError):
        posbias.retrieve(lambda _: next(replies), trials=8, out=tmp_path, overwrite=True, quiet=True)
    assert "unfinished" in regression(good, tmp_path)


FROM_BEST_TO_WORST = ["correct", "wrong", "empty", "failed"]


@pytest.fixture(scope="module")
def two_lengths():
    return [
        posbias.retrieve(right_answer, length=[90, 120], positions=3, trials=16, seed=s, quiet=True) for s in (0, 1)
    ]


def with_outcomes(result, ranks):
    scores = [1.0, 0.0, 0.0, None]
    rows = [
        {**row, "outcome": FROM_BEST_TO_WORST[rank], "score": scores[rank]}
        for row, rank in zip(result.rows, ranks, strict=True)
    ]
    return Saved(result.to_dict(), rows)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.booleans())
def test_making_a_reply_worse_never_turns_a_failed_gate_into_a_pass(two_lengths, seed, is_paired):
    """A gap also narrows when the best slot gives a wrong answer, so its gate is held to missing answers."""
    generator = np.random.default_rng(seed)
    ranks = generator.choice(4, 96, p=[0.9, 0.08, 0.01, 0.01])
    baseline, result = with_outcomes(two_lengths[0], ranks), two_lengths[0 if is_paired else 1]
    failed = {"under": False, "gap": False, "regression": False}
    for index in generator.integers(96, size=50):
        ranks[index] = generator.integers(min(ranks[index] + 1, 3), 4)
        failed["gap"] &= bool(ranks[index] > 1)
        now = with_outcomes(result, ranks)
        compare_accuracy.add_accuracies(compared := {}, {"old": baseline, "new": now})
        misses = {
            "under": Gate(0.6, None, None).misses(now.rows, wanted=8, skipped_share=0),
            "gap": Gate(None, 0.3, None).misses(now.rows, wanted=8, skipped_share=0),
            "regression": comparison_misses(compared),
        }
        assert all(misses[gate] for gate in failed if failed[gate])
        failed = {gate: bool(missed) for gate, missed in misses.items()}
    assert failed["under"] and failed["regression"]


@given(st.lists(st.integers(-5, 5), min_size=8, max_size=40), st.data())
def test_lowering_a_score_never_raises_the_p_value_of_a_fall(fifths, data):
    lower = np.array(fifths)
    place = data.draw(st.integers(0, len(fifths) - 1))
    lower[place] = data.draw(st.integers(-5, fifths[place]))
    assert fall_p_value(lower / 5) <= fall_p_value(np.divide(fifths, 5)) + 1e-12


def served(server, seed, wording, accuracy=0.7, name="m"):
    generator = np.random.default_rng(seed)

    def respond(prompt):
        return completion(f"{wording(generator)} {right_answer(prompt) if generator.random() < accuracy else 'none'}")

    server.respond = respond
    return posbias.retrieve(name, base_url=server.url, trials=30, items=3, positions=3, concurrency=1, quiet=True)


def test_another_model_under_the_same_name_fails_unless_it_is_named_or_clearly_better():
    with serving() as server:
        baseline = served(server, 0, lambda _: "It is")
        with pytest.raises(posbias.GateError, match="another model under the same name"):
            posbias.compare(baseline, served(server, 0, lambda _: "The value is"), fail_on_regression=True)
        for other in ({"name": "new"}, {"accuracy": 1}):
            result = served(server, 0, lambda _: "The value is", **other)
            (change,) = posbias.compare(baseline, result, fail_on_regression=True).to_dict()["changes"].values()
            assert not change["unchecked"]


@pytest.mark.parametrize(("accuracy", "wordings"), [(0.95, 1), (0.5, 1), (0.9, 2), (0.6, 4), (1, 30)])
def test_a_noisy_model_is_seldom_taken_for_another(accuracy, wordings):
    generator, settings = np.random.default_rng(0), {"settings": {"base_url": "here"}}

    def result():
        rows = [{"document": n // 3, "slot": n % 3, "length": None, "prompt": ""} for n in range(90)]
        for row in rows:
            outcome = "correct" if generator.random() < accuracy else "wrong"
            row.update(reply=f"w{generator.integers(wordings)}", outcome=outcome)
        return Saved(settings, rows)

    assert np.mean([is_another_model(result(), result()) for _ in range(200)]) <= 0.015
