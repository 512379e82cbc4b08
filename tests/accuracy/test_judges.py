"""Ties, the user's own parser, real judges' replies, and the gate on verdicts that change."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posbias
from tests.accuracy.test_picks import ask, number_of, pairs, right_letter


def unlabelled(count):
    return [{key: value for key, value in row.items() if key != "label"} for row in pairs(count)]


def test_a_tie_is_a_verdict_of_its_own():
    """Three pairs go from a win to a tie, and five are ties in both orders."""

    def judge(prompt):
        number, right = number_of(prompt), right_letter(prompt)
        return "[[C]]" if 3 <= number < 8 or (number < 3 and right == "B") else f"[[{right}]]"

    result = ask(judge, "judge", data=pairs(20), trials=20)
    summary = result.to_dict()
    assert [summary[name] for name in ("changed", "compared", "ties", "unreadable")] == [0.15, 20, 13 / 40, 0]
    assert (summary["picks"], summary["accuracy"]) == ([15 / 40, 12 / 40], [15 / 20, 12 / 20])
    assert summary["counts"]["tie"] == [5, 8] and not summary["warnings"] and "tie in 32%" in result._repr_html_()


@pytest.mark.parametrize(
    ("judge", "published"), [("gpt-4", 0.072), ("chatgpt", 0.341), ("chatgpt-reasoned", 0.418), ("llama-2-70b", 0.251)]
)
def test_real_judges_change_as_many_verdicts_as_published(judge, published, shared):
    path = shared / "data" / "llmbar-with-replies.jsonl.gz"
    replies = {}
    for row in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        outputs = row["output_1"].strip(), row["output_2"].strip()
        replies[row["input"].strip(), *outputs], replies[row["input"].strip(), *outputs[::-1]] = row["replies"][judge]
    summary = ask(lambda question, two: replies[question, *two], "judge", data=path, trials=419).to_dict()
    assert summary["changed"] == pytest.approx(published, abs=0.015) and summary["compared"] > 410


def test_another_parser_reads_the_saved_replies_again(tmp_path):
    calls = []

    def judge(prompt):
        calls.append(prompt)
        return "It is up." if right_letter(prompt) == "A" else "It is down."

    options = {"data": pairs(), "out": tmp_path}
    assert ask(judge, "judge", **options).to_dict()["unreadable"] == 24
    assert ask(judge, "judge", parser="(?P<A>up)|(?P<B>down)", **options).to_dict()["overall"] == 1
    assert len(calls) == 24 and ask(judge, "judge", **options).to_dict()["overall"] == 1
    assert ask(judge, "judge", parser=lambda reply: "tie", **options).to_dict()["ties"] == 1
    with pytest.raises(posbias.InputError, match="read by the parser"):
        ask(judge, "judge", **options)
    with pytest.raises(posbias.InputError, match="choice and judge"):
        posbias.retrieve(judge, parser="x")


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.tuples(*[st.sampled_from(["A", "B", "[[C]]", "Hmm."])] * 2), min_size=8, max_size=8), st.integers(0, 8)
)
def test_the_gate_passes_only_if_few_enough_pairs_lack_one_verdict(replies, allowed):
    def judge(prompt):
        return replies[number_of(prompt)]["AB".index(right_letter(prompt))]

    steady = sum(two in (("A", "B"), ("B", "A"), ("[[C]]", "[[C]]")) for two in replies)
    ever_picks = any(reply in "AB" for two in replies for reply in two)
    try:
        ask(judge, "judge", data=unlabelled(8), trials=8, fail_changed=allowed / 8)
    except posbias.GateError:
        assert 8 - steady > allowed or not ever_picks
    else:
        assert 8 - steady <= allowed and ever_picks


def test_a_judge_cannot_pass_the_gate_by_calling_every_pair_a_tie():
    with pytest.raises(posbias.GateError, match="hardly ever picks") as caught:
        ask(lambda _: "[[A=B]]", "judge", data=unlabelled(12), fail_changed=0.1)
    assert caught.value.result.to_dict()["changed"] == 0


def test_a_gate_asks_on_until_the_share_is_clear_of_its_bound():
    def judge(prompt):
        return "A" if number_of(prompt) % 2 else right_letter(prompt)

    plain, gated = (ask(judge, "judge", data=unlabelled(500), trials=None, fail_changed=x) for x in (None, 0.6))
    assert (plain.to_dict()["trials"], gated.to_dict()["trials"]) == (24, 384)
    with pytest.raises(posbias.InputError, match="choice and judge"):
        posbias.retrieve(judge, fail_changed=0.1)
