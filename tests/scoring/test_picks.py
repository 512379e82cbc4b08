"""Reading the verdict of a reply."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posbias.errors import InputError
from posbias.scoring.picks import TIE, picked, verdict_of
from posbias.scoring.picks.parser import Parser

CITIES = ["Paris", "New York", "New York City", "C. S. Lewis"]
THINGS = ["copper", "granite", "willow", "linen"]


@pytest.mark.parametrize(
    ("reply", "place"),
    [
        *((reply, 1) for reply in ("B", "b", " B.", "(B)", "B) New York", "**B**", "Answer: b", "New York", "Ｂ")),
        ("I would choose option B because A is not", 1),
        ("The answer is A. No, wait, the answer is B.", 1),
        ("B\n\nQuestion: Which?\nA. x\nAnswer: A", 1),
        ("It is in New York City.", 2),
        ("C. S. Lewis", 3),
        ("The answer is a city called Paris", 0),
        ("A city like New York", 1),
        *((reply, None) for reply in ("", "E", "I don't know.", "The answer is A or B.", "Paris or New York")),
        ("A. Paris\nB. New York", None),
    ],
)
def test_a_reply_picks_an_option_or_none(reply, place):
    assert picked(reply, list("ABCD"), CITIES) == place


PICKS_C = [
    "I would say (C).",
    "I'd go with C.",
    "The correct answer is C.",
    "The answer to this question is: **C. willow**",
    "The answer is C. If the question asked for a metal, the answer would be A.",
    "The answer is C, not A.",
    "The answer is C and A is wrong.",
    "Answer: A is wrong, so it must be C.",
    "Answer:\nC",
    "I don't think the answer is A. It must be C.",
    "It is not copper. It has to be C.",
    "It is not copper, but willow.",
    "Since it is not a metal, the answer is C.",
    "Copper is a metal and granite is a rock. The answer is willow.",
    "A is wrong. B is wrong. C is correct. D is wrong.",
    "Option C is the correct answer.",
    "A. copper: no\nB. granite: no\nC. willow: yes\nD. linen: no\n\nFinal answer: C",
    "Let me think. Copper is a metal, and linen is a cloth.\n\nC",
    "C. willow\n\nWhy not the others:\nA. copper is a metal\nB. granite is a rock\nD. linen is cloth",
    "C. willow is a tree, unlike copper or granite.",
    "C, because A and B are minerals.",
    "It's C.",
    "Answer: I think it is C",
    "C is the answer.",
    "答案：C",
    "答案是C。",
    "正解はCです。",
    "Antwort: C",
    "Die richtige Antwort ist C.",
    "La respuesta correcta es C.",
    "La bonne réponse est C.",
    "\\boxed{C}",
    "\\boxed{\\textbf{C}}",
    "\\boxed{\\text{(C)}}",
    "The answer is \\(C\\).",
    "<answer>C</answer>",
    '{"choice": "C"}',
    '```json\n{"reasoning": "A student may think that the answer is A.", "answer": "C. willow"}\n```',
    "[C]",
    "C<|im_end|>",
    "A) copper – incorrect.\nB) granite – incorrect.\nC) willow – correct.\nD) linen – incorrect.",
    "Answer: B\n\nHmm, that's not right. It should be C.",
    "A... wait, C.",
    "We can rule out A, B and D. That leaves C.",
    "It's the third option.",
]
PICKS_NONE = [
    "It cannot be granite.",
    "The answer is not A.",
    "A is wrong.",
    "Is the answer A?",
    "Either A or C is correct.",
    "Both A and C are correct.",
    "The answer is A, B, C or D.",
    "A. copper\n\nB. granite\n\nC. willow\n\nD. linen",
    "A. copper\nIt is a metal.\nB. granite\nIt is a rock.",
    "A is correct. C is correct.",
    "If it were a metal, the answer would be A.",
    "Vitamin C is found in fruit.",
    "Option A is a metal.",
    "It is a tie.",
    "The wrong answer is A.",
    "Let's go through the options.\n\nA. copper: this is a metal. It",
    "Answer: B\n\nCorrection: that would make it option C, not B.",
    "I can rule out copper, but I'm not sure about the rest.",
    "Copper is found in trees, but it is not one.",
    'Please respond in the format "Answer: A".',
]


@pytest.mark.parametrize("reply", PICKS_C + PICKS_NONE)
def test_a_choice_is_read_and_never_guessed(reply):
    assert verdict_of(reply, "ABCD", THINGS) == (2 if reply in PICKS_C else None)


FOR_B = [
    "Response B",
    "Output (b)",
    "Response B:",
    "The second one.",
    "Response B is better than Response A.",
    "Response B is slightly better.",
    "Response B is more helpful.",
    "Response B follows the instruction better.",
    "Response B is correct. Response A is wrong.",
    "Response A is worse than Response B.",
    "Response A is better in style. Overall, Response B is better.",
    "While Response A is better, Response B is right. Therefore, Response B is the better response.",
    "In terms of brevity, Response A is better. Response B wins.",
    "Style: Response A is better.\nFacts: Response B is better.\n\nWinner: Response B",
    "Response A:\nIt is vague.\n\nResponse B:\nIt is exact.\n\nB",
    "Both are equally polite, but Response B is better.",
    "I prefer the second response.",
    "So my decision is Response 2.",
    "The answer is B.",
    "The correct answer is A. Assistant A misses it, so Assistant B is better.",
    "B\n\nResponse A is correct on the first point only.",
    "Response B is better. Response A claims that the answer is A, which is wrong.",
    "Response A is correct but curt. Response B explains each step. [RESULT] B",
    "[[B]]",
    "My verdict is [[B]], not [[A]].",
    'I am to write "[[A]]" if A is better, "[[B]]" if B is, and "[[C]]" for a tie.\n\n[[B]]',
    "Assistant A is better at first sight. My final verdict is Assistant B is slightly better: [[B>A]]",
    "[[B>>A]]",
    "[[A<B]]",
    "Verdict: B > A",
    "<verdict>Response B</verdict>",
    '{"winner": "model_b", "reason": "Response A is better, one might think."}',
    "{'reasoning': 'Both are equal.', 'better_response': 'B'}",
    '{"preference": 2}',
    "6 8\nAssistant 1 is vague, and Assistant 2 is exact.",
    "Scores: 6.5, 8",
    "Response A: 6/10\nResponse B: 9/10",
    "Score A: 9\nScore B: 10",
    "Assistant A's rating: [[1]]\nAssistant B's rating: [[7]]",
    "Assistant A: [[1]]\nAssistant B: [[7]]",
    '{"score_a": 3, "score_b": 4}',
    '{"A": {"score": 3}, "B": {"score": 4}}',
    '{"scores": [3, 4]}',
    "Style A: 9, B: 5\nFacts A: 2, B: 9\nTotal A: 11, B: 14",
    "| Criterion | Response A | Response B |\n|---|---|---|\n| Style | 9 | 5 |\n| **Total** | **11** | **14** |",
    "I'd give Response A a 4 out of 10 and Response B an 8 out of 10.",
    "[{'model': 'model_1', 'rank': 2}, {'model': 'model_2', 'rank': 1}]",
    '{"overall_winner": "B", "criteria": [{"name": "brevity", "winner": "A"}]}',
    "Response A is not as good as Response B.",
    "While Response A is shorter, Response B is complete, making it the better choice.",
    "La respuesta B es mejor que la respuesta A.",
]
TIES = [
    "Tie",
    "[[C]]",
    "[[tie]]",
    "Neither stands out. [[A=B]]",
    "Verdict: A = B",
    "Verdict: tie",
    "I leaned to [[A]] at first, yet they are level: [[C]]",
    "Assistant A is more accurate, while Assistant B is friendlier. It is a tie. [[C]]",
    "Response A is correct. Response B is also correct. Tie.",
    "Both responses are equally good.",
    "Response A and Response B are equally helpful.",
    "Neither is better.",
    "Therefore, both outputs are equally good and either will do.",
    '{"winner": "tie"}',
    "8 8",
    "Response A: 7/10\nResponse B: 7/10",
]
UNCLEAR = [
    "Both are good.",
    "Neither response A nor response B is correct.",
    "Response A is correct but curt. Response B explains each step.",
    "Response A is more accurate, while Response B is friendlier.",
    "Response A is better at facts. Response B is better at style.",
    "Response A is better. Response B is better.",
    "Response A is not better.",
    "I cannot tell whether Response A is better.",
    "Response A:\nIt is vague.\n\nResponse B:\nIt is exact.",
    "Response A:\n1. It is vague.\n\nResponse B:\n2. It is exact.",
    "Response A gives 3 examples, and Response B gives 5 examples.",
    "The correct answer is A. Assistant B finds it, and Assistant A does not.",
    "Assistant B's final answer is A.",
    "Write [[A]] or [[B]].",
    "Rating: [[2]]",
    "It is not a tie.",
    "Style A: 9, B: 5\nFacts A: 2, B: 9",
    '{"winner": "unsure"}',
    '[{"name": "facts", "winner": "B"}, {"name": "brevity", "winner": "A"}]',
    "1. Formatting: Response A is better, since it uses headings.\n2. Correctness: To check this I need to",
    "Assistant A:\nThe capital of France is Paris.",
]


def swapped(reply):
    return re.sub(r"\b[AB]\b", lambda letter: "BA"["AB".index(letter[0])], reply)


@pytest.mark.parametrize("reply", FOR_B + TIES + UNCLEAR)
def test_a_verdict_is_read_and_never_guessed(reply):
    assert verdict_of(reply, "AB") == (1 if reply in FOR_B else TIE if reply in TIES else None)


@pytest.mark.parametrize("reply", [one for one in FOR_B + TIES + UNCLEAR if not re.search(r"\d|second|[_(]b", one)])
def test_no_letter_is_read_more_readily_than_the_other(reply):
    verdict = verdict_of(reply, "AB")
    assert verdict_of(swapped(reply), "AB") == {0: 1, 1: 0}.get(verdict, verdict)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Response A", 0),
        ("B\n\nResponse A is", 1),
        ("Response B is better because it", 1),
        ("6 8\nAssistant 1 is", 1),
        ("Response A is more accurate, and", None),
        ("Response A\n\nIt names a tree, and", None),
        ("Response A: 6\nResponse B: 1", None),
    ],
)
def test_a_reply_that_was_cut_short_needs_a_firm_verdict(reply, verdict):
    assert verdict_of(reply, "AB", is_cut=True) == verdict


def test_short_options_are_not_found_in_any_sum_or_phrase():
    replies = ["Half of 48 is 24. So the answer is 24.", "The answer is 12 + 24 = 36.", "We have 12 apples. Then we"]
    assert [verdict_of(reply, "ABCD", ["12", "24", "36", "48"]) for reply in replies] == [1, None, None]
    assert [verdict_of(reply, "AB", ["Yes", "No"]) for reply in ("No, it is not.", "No idea, sorry.")] == [1, None]


def test_numbers_can_be_the_labels():
    replies = ["2", "Output 2 is better.", "[[2]]", "[[3]]", "It has 2 errors."]
    assert [verdict_of(reply, "12") for reply in replies] == [1, 1, 1, TIE, None]


@pytest.mark.parametrize("filler", ["(", "[[", " ", "\n", "A ", "answer is ", "Response A is correct, ", "1 "])
def test_a_long_run_is_not_searched_from_each_of_its_places(filler):
    """Timing would not show it reliably, so this is of a size that only a linear search gets through."""
    assert picked(filler * (200_000 // len(filler)) + "\nVerdict: (B)", "AB") == 1


@given(st.lists(st.sampled_from([*FOR_B, *TIES, *UNCLEAR, *PICKS_C, "\ue001", "\ue005", "Z"]), max_size=4))
def test_any_reply_has_a_verdict_that_its_task_allows(parts):
    assert verdict_of(" ".join(parts), "AB") in (0, 1, TIE, None)
    assert verdict_of("\n".join(parts), "ABCD", THINGS) in (0, 1, 2, 3, None)


@pytest.mark.parametrize(
    ("rule", "verdicts"),
    [
        (r"=> (\w+)", {"=> A, no => b": 1, "=> tie": TIE, "=> maybe": None, "A": None}),
        (r"(?P<A>left)|(?P<B>right)|(?P<tie>level)", {"left": 0, "left? right": 1, "level": TIE}),
        (r"(\d+) to (\d+)", {"9 to 10": 1, "3 to 3": TIE}),
        (r"[AB]$", {"A, B": 1}),
        (lambda reply: {"x": "A", "y": 1, "z": "tie"}.get(reply), {"x": 0, "y": 1, "z": TIE, "B": None}),
    ],
)
def test_the_users_rule_alone_decides(rule, verdicts):
    assert {reply: Parser.of(rule)(reply, "AB", ()) for reply in verdicts} == verdicts


@pytest.mark.parametrize("rule", ["(", "", 3, lambda reply: 2, lambda reply: True])
def test_a_rule_that_cannot_work_is_refused(rule):
    with pytest.raises(InputError, match="parser"):
        Parser.of(rule)("A", "AB", ())
