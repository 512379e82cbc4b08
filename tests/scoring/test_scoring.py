"""Whether a reply is right, and scoring saved replies again."""

import functools
import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.scoring import rules as scoring
from posbias.scoring.reasoning import answer_of
from posbias.scoring.room import more_room
from tests.mock_server import right_answer

CASES = Path(__file__).parents[1] / "cases"
REPLIES = [tuple(json.loads(line).values()) for line in (CASES / "replies.jsonl").read_text().splitlines()]
RIGHT = [
    ("14", "1. There are 14.\n2. They meet in Vienna."),
    ("14", "14. That is the number."),
    ("US", "It is the U.S."),
    ("U.S.", "the US"),
    ("Paris", "Paris's river"),
    ("Italie", "C'est l'Italie."),
    ("McDonald's", "mcdonalds"),
    ("Jean-Paul Sartre", "Jean Paul Sartre"),
    ("J. K. Rowling", "JK Rowling"),
    ("The Lord of the Rings", "Lord of Rings"),
    ("Beatles, The", "It was THE  Beatles!"),
    ("vitamin A", "Vitamin A is needed."),
    ("A", "The answer is A."),
    ("The The", "the the"),
    ("C++", "It is written in C++."),
    ("*", "The sign is * here"),
    ("3.5", "3.50 metres"),
    ("3.5", "3,5"),
    ("0.5", "about .5"),
    ("1200", "1\u202f200"),
    ("1200000", "1.200.000"),
    ("1887", "1887.0"),
    ("-5", "It is −5."),
    ("1995", "from 1990-1995"),
    ("5 km", "5km"),
    ("May 5, 2008", "May 05,2008"),
    ("50%", "50 percent"),
    ("2008", "٢٠٠٨"),
    ("서울", "수도는 서울입니다."),
    ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
    ("दिल्ली", "राजधानी दिल्ली है।"),
    ("Straße", "STRASSE"),
    ("12e456", 'The value is "12E456".'),
    ("Paris", "## Answer\n\n**The city:**\r\n\r\nParis"),
    ("Paris", "Lyon?\n</think>\nParis"),
    ("Paris", "[THINK]Lyon?\n\nNo.[/THINK]Paris"),
    ("Paris", "<|channel|>analysis<|message|>Lyon?\n\nNo.<|channel|>final<|message|>Paris"),
    ("analysis", "analysis of the data"),
    ("Paris", "Sure, I can look that up!\n\nParis"),
    ("Paris", "Certainly.\n\nLet me check the documents.\n\n---\n\nIt is Paris."),
    ("Paris", "Gerne!\n\nEs ist Paris."),
    ("Paris", "Paris!\n\nIt lies on the Seine."),
    ("Paris", "Two documents name cities.\n\nOne is about Lyon.\n\n**Answer:** Paris"),
    ("Paris", "Two documents name cities.\n\nTherefore, it is Paris."),
    ("Paris", "Paris.\n\nThe answer is in Document 3."),
    ("Paris", "It is not Lyon but Paris."),
    ("Paris", "I don't know for sure, but probably Paris."),
    ("Paris", "A Paris-based firm"),
    ("France", "The country that did not sign is France."),
    ("I Don't Know", "The song is I Don't Know."),
    ("Paris", "The answer can be found in Document 3.\n\nThe mill is in **Paris**."),
    ("Paris", "Sure! I found the relevant information in Document 3.\n\nThe mill is in Paris."),
    ("Paris", "That's a great question.\n\nThe mill is in Paris."),
    ("Paris", "**Answer**\n\nParis"),
    ("Paris", "Document 1 is about a river.\n\nDocument 2 is about a mill.\n\nThe mill is in Paris."),
    *(
        ("Paris", f"Mills need water.\n\n{end}\n\nHope this helps!")
        for end in (
            "Based on this, the correct answer is Paris.",
            "### Answer\n\nParis",
            r"$\boxed{Paris}$",
            "So Paris.",
        )
    ),
    *(("no", reply) for reply in ("No (Document 3).", "No [3]", "It is no since it is inland.", "<answer>no</answer>")),
    ("True", "Yes, it is."),
    ("Paris", "Paris\nAnswer:"),
    ("May", "It was in May."),
    ("twenty-five", "There are twenty-five."),
    ("no", "No."),
    ("no", "No, it is not a port."),
    ("no", "The answer is **no**"),
    ("No", "no it is not"),
    ("yes", "Yes, there is no doubt."),
    ("get_user", "Call `api.get_user()`."),
    ("New York", "New_York"),
    ("Paris", "_Paris_"),
    ("get_user", "答案是get_user。"),
    ("2", "There are two."),
    ("eight episodes", "It has 8 episodes."),
    ("42", "[42]"),
    ("July 20, 1969", "On the 20th of July 1969."),
    ("1969-07-20", "It was on July 20, 1969."),
    ("the temporal lobes", "It is in the temporal lobe."),
]
WRONG = [
    ("2", "The members are:\n\n1. Iran\n2. Iraq\n3. Kuwait"),
    ("Iran", "I ran away."),
    ("no", "I cannot say."),
    ("Don", "I don't know."),
    ("S", "It's not given."),
    ("A", "It is a cat."),
    ("A+", "anything"),
    ("vitamin A", "Vitamin C"),
    ("C", "C++"),
    ("C#", "C"),
    ("5", "It is -5."),
    ("3", "3.5km"),
    ("35", "3 5"),
    ("1 2", "12"),
    ("1,200", "1,200,000"),
    ("1990", "the 1990s"),
    ("8年", "2008年"),
    ("दिल", "राजधानी दिल्ली है।"),
    ("001234", "1234"),
    ("a30feb", "a30feb7"),
    ("Paris", "<think>It may be Paris"),
    ("Paris", "analysisIt may be Paris"),
    ("Paris", "analysisParis?assistantfinalLyon"),
    ("no", "There is no information about that."),
    ("no", "No document says."),
    ("no", "Yes. No, wait."),
    ("yes", "I cannot say yes or no."),
    ("none", "None of the documents say."),
    ("one", "One of the documents may say."),
    ("get_user", "get_user_history"),
    ("user", "get_user"),
    ("os.path", "os.path.join"),
    ("plan-basic", "plan-basic-annual"),
    ("Paris", "It is not Paris."),
    ("Paris", "Lyon rather than Paris"),
    ("Paris", "The documents do not mention Paris."),
    ("Paris", "Paris comes up twice.\n\nFinal answer: Lyon"),
    ("Paris", "Sure! It is Lyon.\n\nParis is the capital."),
    ("Paris", "Lyon\nQuestion: What is the capital?\nAnswer: Paris"),
    ("2", "According to Document 2, there are five."),
    ("3", "There are five [3]."),
    ("William", "Williams"),
    *(("3", reply) for reply in ("It has five wheels.[3]", "Five [1, 3].", "Document **3** says five.")),
    *(("2", reply) for reply in ("twenty-two", "two hundred", "Two documents mention wheels, and there are 5.")),
    ("Paris", "It is in Lyon. Let me know if you need more.\n\nNote: Document 2 mentions Paris."),
    ("Paris", "Document 1 mentions Paris, but that is the bakery. Final answer: Lyon"),
    ("Paris", "The mill is not located in Paris. Paris is not mentioned."),
    ("get_user", r"get\_user\_history"),
    ("gpt-4", "gpt-4-turbo"),
    ("US", "They don't tell us."),
    ("May", "It may be June."),
    ("July 20, 1969", "July 21, 1969"),
]


@pytest.mark.parametrize(
    ("answer", "reply", "right"), [*REPLIES, *((*case, True) for case in RIGHT), *((*case, False) for case in WRONG)]
)
def test_the_rule_of_whole_words(answer, reply, right):
    assert scoring.words(answer_of(reply), [answer]) == right


def test_the_command_scores_the_same_cases():
    rows = [
        {"question": f"#q{n}#", "answers": [answer], "documents": [{"text": "?", "gold": True}], "distractors": ["!"]}
        for n, (answer, *_) in enumerate(REPLIES)
    ]
    result = posbias.retrieve(
        lambda prompt: REPLIES[int(prompt.split("#")[1][1:])][1], task="qa", data=rows, positions=2, quiet=True
    )
    assert [row["outcome"] == "correct" for row in result.rows[::2]] == [right for *_, right in REPLIES]


def context_of(prompt):
    return prompt.split("\n\n")[1]


def table_in(prompt):
    return re.findall(r'"(\w+)": "(\w+)"', prompt)


COPIES = {
    "lines": ("kv", lambda p: "\n".join(context_of(p).splitlines()[:2])),
    "last lines": ("kv", lambda p: "\n".join(context_of(p).splitlines()[-3:])),
    "reworded": ("kv", lambda p: "\n".join(f"- key {k} has value {v}" for k, v in table_in(p)[:3])),
    "values": ("kv", lambda p: "\n".join(v for _, v in table_in(p)[:3])),
    "bullets": ("kv", lambda p: "\n\n".join(f"* {k} is {v}" for k, v in table_in(p)[:3])),
    "two guesses": ("kv", lambda p: " or ".join(v for _, v in table_in(p)[:2])),
    "rooms": ("chain", lambda p: ", ".join(re.findall(r"room (\d+)", p))),
    "facts": ("chain", context_of),
    "text": ("needle", context_of),
    "start of the text": ("needle", lambda p: context_of(p)[:130]),
    "documents": ("qa", context_of),
}
TOWNS = [{"question": f"Where is mill {n}?", "answer": f"x{n}", "context": f"The mill is in x{n}."} for n in range(12)]


def accuracy_of(task, model):
    return posbias.retrieve(model, task=task, data=TOWNS if task == "qa" else None, trials=4, quiet=True).to_dict()[
        "accuracy"
    ]


@pytest.mark.parametrize(("task", "model"), COPIES.values(), ids=COPIES)
def test_a_reply_that_gives_several_items_has_found_none(task, model):
    assert accuracy_of(task, model) == [0] * 5


FINDS = {
    "greeting": lambda p: f"Sure, I can look that up!\n\n{right_answer(p)}",
    "any preamble": lambda p: f"The table has 24 rows.\n\nThe value is {right_answer(p)}.",
    "its own line": lambda p: next(line for line in p.splitlines() if right_answer(p) in line),
    "table, then answer": lambda p: f"{context_of(p)}\n\nThe value is {right_answer(p)}.",
    "answer, then table": lambda p: f"{right_answer(p)}\n{context_of(p)}",
    "another key": lambda p: f'The value is {right_answer(p)}. It comes after key "{table_in(p)[0][0]}".',
    "denied rival": lambda p: f"{right_answer(p)}, not {next(v for _, v in table_in(p) if v != right_answer(p))}",
}


@pytest.mark.parametrize("model", FINDS.values(), ids=FINDS)
def test_a_look_up_is_right_in_any_ordinary_wording(model):
    assert accuracy_of("kv", model) == [1] * 5


def test_a_reply_that_gives_the_needle_and_goes_on_with_the_text_is_right():
    assert accuracy_of("needle", lambda prompt: prompt[prompt.index("The secret code") :][:150]) == [1] * 5


def test_quoting_the_relevant_document_with_its_label_is_an_answer():
    def model(prompt):
        return next(line for line in prompt.splitlines() if f"x{re.search(r'mill (.+)[?]', prompt)[1]}." in line)

    def goes_on(prompt):
        return f"{model(prompt)} Document {int(re.search('[0-9]+', model(prompt))[0]) + 1} is about a river."

    assert accuracy_of("qa", model) == accuracy_of("qa", goes_on) == [1] * 5


WORDS = st.lists(st.text("bcdé", min_size=1, max_size=3), min_size=1, max_size=8)


@given(WORDS, WORDS.map(lambda words: words[:2]))
def test_plain_words_match_as_a_run_of_the_replys_words(reply, answer):
    runs = [reply[start:stop] for start in range(len(reply)) for stop in range(start + 1, len(reply) + 1)]
    found = scoring.words(" ".join(reply).upper() + ".", [" ".join(answer)])
    if answer in runs or "".join(answer) not in map("".join, runs):  # a space in the answer may be left out
        assert found == (answer in runs)


@given(st.text(min_size=1).map(lambda text: " ".join(text.split())).filter(bool))
def test_any_answer_is_right_as_its_own_reply(answer):
    assert scoring.words(answer, [answer]) and scoring.exact(answer, [answer])


def test_exact_and_the_papers_rule():
    assert scoring.exact("The city is:\n\n**the Paris**.\n\nIt lies on the Seine.", ["Lyon", "Paris"])
    assert not scoring.exact("It is Paris.", ["Paris"]) and not scoring.exact("Paris, Texas", ["Paris"])
    assert scoring.first_line_mentions("\nIt was THE  Beatles!", ["x", "Beatles, The"])
    assert scoring.first_line_mentions("Russia", ["US"]) and not scoring.first_line_mentions("Hm.\nUS", ["US"])


def counting(reply):
    calls = []
    return calls, lambda prompt: calls.append(prompt) or reply(prompt)


SMALL = {"items": 5, "trials": 2, "quiet": True}


def test_another_scorer_needs_no_request_and_the_report_shows_where_they_differ(tmp_path, cli):
    calls, model = counting(lambda prompt: f"<think>Hm.</think> It is {right_answer(prompt)}{'0' * (len(calls) > 7)}.")
    accuracy = {
        scorer: posbias.retrieve(model, scorer=scorer, out=tmp_path, **SMALL).to_dict()["overall"]
        for scorer in (None, "exact", "study")
    }
    assert accuracy == pytest.approx({None: 0.7, "exact": 0, "study": 1}) and len(calls) == 14
    summary = posbias.retrieve(model, out=tmp_path, same_function=True, **SMALL).to_dict()
    assert summary["settings"]["scorer"] == "study"
    assert summary["scorers"]["disagree"] == {"words": 3, "study": 0, "exact": 10}
    assert [row["prompt"] for row in summary["scorers"]["examples"]] == [calls[8], calls[9], calls[7]]
    assert "disagrees with words on 3 of 10" in cli("report", tmp_path)[1]
    assert (tmp_path / "report.html").read_text().count("right by study") == 3
    seen = []
    for value in (0.25, 1):
        scorer = lambda reply, answers, value=value: seen.append(reply) or value  # noqa: E731
        assert posbias.retrieve(model, scorer=scorer, out=tmp_path, **SMALL).to_dict()["overall"] == value
    assert all(reply.startswith("It is") for reply in seen) and len(calls) == 14
    with pytest.raises(posbias.InputError, match="scored by the function"):
        posbias.retrieve(model, out=tmp_path, **SMALL)


@pytest.mark.parametrize("saved", [True, False])
def test_a_scorers_exception_loses_nothing(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    calls, model = counting(right_answer)
    with pytest.raises(ZeroDivisionError) as caught:
        posbias.retrieve(model, scorer=lambda *_: 1 / 0, out=tmp_path / "out" if saved else None, **SMALL)
    folder = re.search(r"saved in (\S+)\. ", caught.value.__notes__[0])[1]
    assert posbias.retrieve(model, scorer="words", out=folder, **SMALL).to_dict()["overall"] == 1 and len(calls) == 14


def closure(text):
    return lambda prompt: text


def calling(helper):
    return lambda prompt: helper(prompt)


def with_suffix(suffix, prompt):
    return prompt[:5] + suffix


class Pipeline:
    def __init__(self, name):
        self.name, self.calls = name, 0

    def __call__(self, prompt):
        self.calls += 1
        return self.name


def with_global(value):
    space = {"MODEL": value, "__name__": "notebook"}
    exec("def helper(): return MODEL\ndef ask(prompt): return helper()", space)
    return space["ask"]


CHANGES = {
    "code": lambda text: (lambda prompt: "a") if text == "a" else (lambda prompt: "b"),
    "closure": closure,
    "helper": lambda text: calling(closure(text)),
    "partial": lambda text: functools.partial(with_suffix, text),
    "default": lambda text: lambda prompt, text=text: text,
    "object": Pipeline,
    "method": lambda text: Pipeline(text).__call__,
    "global": with_global,
    "cached": lambda text: functools.cache(closure(text)),
}


@pytest.mark.parametrize("make", CHANGES.values(), ids=CHANGES)
def test_a_changed_function_never_silently_gets_the_old_replies(make, tmp_path):
    first = make("a")
    posbias.retrieve(first, out=tmp_path, **SMALL)
    for same in (first, make("a")):
        assert len(posbias.retrieve(same, out=tmp_path, **{**SMALL, "trials": 3}).rows) == 15
    with pytest.raises(posbias.InputError, match="another function"):
        posbias.retrieve(make("b"), out=tmp_path, **{**SMALL, "trials": 4})
    rows = posbias.retrieve(make("b"), out=tmp_path, same_function=True, **{**SMALL, "trials": 4}).rows
    assert [row["reply"][-1] for row in rows] == ["a"] * 15 + ["b"] * 5


def test_huge_replies_are_cut_in_the_summary_and_whole_in_the_rows(tmp_path):
    result = posbias.retrieve(lambda prompt: "no\n\n" + "x" * 1_000_000, out=tmp_path, **SMALL)
    assert (tmp_path / "summary.json").stat().st_size < 50_000 and len(result.rows[0]["reply"]) == 1_000_004


LONG_REPLIES = {
    "numbered": ("".join(f"{n}. {name}\n" for n, name in enumerate(["Chad", "Mali", "Togo"] * 40)), None),
    "drifting": ("".join(f"locker['{k}{f'_{k}' * n}'] = '{n}'\n" for n in range(9) for k in ("zip", "city")), None),
    "prose": (" ".join(topics["objects"].split())[:2400], 4096),
}


@pytest.mark.parametrize(("text", "limit"), LONG_REPLIES.values(), ids=LONG_REPLIES)
def test_a_long_reply_gets_more_room_unless_it_rambles(text, limit):
    reply = {"reply": text, "ended": "limit", "max_new_tokens": 512}
    assert more_room({"prompt": "Where?"}, reply, lambda answer: False) == limit
