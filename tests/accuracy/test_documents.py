"""Questions that are made from documents, and distractors that are like a retriever's."""

import json
import math
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import posbias
from posbias.accuracy.authoring.drafts import Draft, answered, blanked, written
from posbias.corpus.cutting import Excerpt, cut, excerpts_of, peeked
from tests.mock_server import completion, error, serving

KNOWN, UNREADABLE = 3, 4
"""The model knows the year of the first of these mills by heart, and cannot read that of the second."""


def mill(number):
    return f"The mill on lane m{number} was built in {1700 + number}, and it ground wheat for the whole valley."


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    for number in range(40):
        (folder / f"{number:02}.md").write_text(mill(number))
    return folder


def model(prompt):
    if "Write one question" in prompt:
        return "Question: When was the mill on lane {} built?".format(re.search(r"m\d+", prompt)[0])
    number = int(re.findall(r"lane m(\d+)", prompt)[-1])
    knows = number == KNOWN or (mill(number) in prompt and number != UNREADABLE)
    return f"It was built in {1700 + number}." if knows else "I cannot tell."


def saved(out):
    return [json.loads(line) for line in (out / "questions/model-labelled.jsonl").read_text().splitlines()]


def retrieve(model, data, **options):
    return posbias.retrieve(model, task="qa", data=data, items=4, positions=2, quiet=True, **options)


@pytest.mark.parametrize("writer", [None, model], ids=["blanks", "written"])
def test_only_questions_that_need_their_passage_are_kept_and_they_serve_as_data_again(writer, docs, tmp_path):
    result = retrieve(model, docs, writer=writer, out=tmp_path / "a")
    rows = saved(tmp_path / "a")
    assert {row["answers"][0] for row in rows} == {str(1700 + n) for n in range(40) if n not in (KNOWN, UNREADABLE)}
    assert all(row["question"].startswith("When was" if writer else "What fills the blank?") for row in rows)
    assert all(
        row["labelled_by"] == "model" and row["document"]["text"] == mill(int(row["answers"][0]) - 1700) for row in rows
    )
    again = retrieve(model, tmp_path / "a/questions/model-labelled.jsonl")
    assert [row["prompt"] for row in again.rows] == [row["prompt"] for row in result.rows]
    assert all("questions are model-labelled" in one._repr_html_() for one in (result, again))


def test_a_pipeline_that_cannot_run_without_documents_gets_its_questions(docs, tmp_path):
    def pipeline(question, documents):
        return model(f"{documents[0]} {question}")

    retrieve(pipeline, docs, writer=model, out=tmp_path / "a")
    assert len(saved(tmp_path / "a")) == 39


def test_a_server_writes_and_is_paid_once_through_a_stop_and_an_extension(docs, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "sk-of-the-reader")
    with serving() as reader, serving() as writer:
        options = {"base_url": reader.url, "api_key_env": "KEY", "writer": "big", "writer_url": writer.url}
        options.update(out=tmp_path / "a", retries=0, trials=8)
        writer.respond = lambda prompt: completion(model(prompt))
        reader.respond = lambda prompt: completion(model(prompt)) if len(reader.bodies) < 20 else error(500)
        with pytest.raises(posbias.PosbiasError):
            retrieve("small", docs, **options)
        reader.respond, paid = lambda prompt: completion(model(prompt)), len(reader.bodies)
        summary = retrieve("small", docs, **options).to_dict()
        assert len(writer.bodies) == 40 and summary["usage"]["requests"] == 40 + 20 + len(reader.bodies) - paid
        assert retrieve("small", docs, **options).to_dict()["overall"] == 1 and len(saved(tmp_path / "a")) == 8
        assert len(writer.bodies) == 40 and {body["model"] for body in writer.bodies} == {"big"}
        assert writer.keys == {None} and reader.keys == {"Bearer sk-of-the-reader"}
        (docs / "00.md").write_text(mill(77))
        with pytest.raises(posbias.InputError, match="holds another run: documents"):
            retrieve("small", docs, **options)


def test_a_dry_run_writes_nothing_and_a_budget_covers_the_writing(docs, tmp_path):
    with serving() as server:
        server.respond = lambda prompt: completion(model(prompt))
        plan = retrieve("m", docs, base_url=server.url, dry_run=True, out=tmp_path / "a").to_dict()["plan"]
        assert plan["requests"] and not server.bodies and not (tmp_path / "a").exists()
        usage = retrieve("m", docs, base_url=server.url, token_budget=30_000).to_dict()["usage"]
        assert usage["requests"] == len(server.bodies) and usage["prompt_tokens"] + usage["reply_tokens"] <= 30_000


def test_a_fix_takes_documents_without_a_task_and_keeps_each_in_one_split(tmp_path):
    texts = (" ".join(f"{mill(10 * n + k)}{' It stood by the river.' * 22}" for k in range(3)) for n in range(20))
    result = posbias.fix(model, data=texts, writer=model, method="fewer", items=4, out=tmp_path, quiet=True)
    sources = {row["question"]: row["source_document"] for row in saved(tmp_path)}
    homes = {(sources[row["question"]], row["part"]) for row in result.rows}
    assert len(homes) == len(dict(homes)) < len(sources) and result.to_dict()["settings"]["task"] == "qa"


def test_documents_that_give_no_questions_are_refused():
    with pytest.raises(posbias.InputError, match="Only 0 of"):
        retrieve(lambda prompt: "no", list(map(mill, range(9))))
    with pytest.raises(posbias.InputError, match="documents and no questions"):
        retrieve(model, [{"question": "Who?", "answer": "x", "context": "x"}], writer=model)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (["Some text."], "documents"),
        ([{"title": "Why mills?", "content": "Some text."}], "documents"),
        ([{"query": "mills", "text": "Some text."}], "questions"),
        ([{"frage": "Wer?", "antwort": "x", "text": "Some text."}], "questions"),
        ([{"ordered_kv_records": [], "key": "a", "value": "b"}], None),
    ],
)
def test_what_data_is_and_that_looking_uses_none_of_it_up(rows, kind):
    data, found = peeked(iter(rows), None, None)
    assert (list(data), found) == (rows, kind)


@pytest.mark.parametrize("above", ["", "sep=,\n", "Our mills,\n,\n"])
def test_a_table_of_documents_may_have_lines_above_its_header(above, tmp_path):
    (path := tmp_path / "mills.csv").write_text(f'{above}title,text\nOld,"{mill(1)}"\nNew,"{mill(2)}"\n')
    assert peeked(path, None, None)[1] == "documents"
    assert [one[:2] for one in excerpts_of(path, None, None, [].append)] == [(mill(1), "Old"), (mill(2), "New")]


@given(st.lists(st.integers(14, 60), min_size=1, max_size=40))
def test_cutting_keeps_every_sentence_whole_and_in_order(sizes):
    text = " ".join(f"The{' mill' * size}." for size in sizes)
    passages = cut(text)
    assert " ".join(passages) == text and all(one.endswith(".") and len(one) < 1300 for one in passages)


PASSAGE = "The Alder Bridge was opened on May 3, 1932 by the Harbour Board. It is 410 metres long, and painted green."
DRAFT = Draft(Excerpt(PASSAGE, None, "a"), PASSAGE)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "Question: Who opened the bridge?\nAnswer: the Harbour Board.",
            ("Who opened the bridge?", "the Harbour Board"),
        ),
        ("Sure!\n\n**Question:** What colour is it?\n**Answer:** green", ("What colour is it?", "green")),
        ("When was it opened?\nAnswer: In 1999", ("When was it opened?", None)),
        ("What is the main idea of this text?", None),
        ("The bridge is long.", None),
    ],
)
def test_what_a_writers_reply_gives(reply, expected):
    draft = written(DRAFT, reply)
    assert (draft and (draft.question, draft.answer)) == expected


def test_an_answer_is_a_fact_of_the_passage_that_the_question_does_not_name():
    asking = DRAFT._replace(question="When was the Alder opened?")
    assert answered(asking, "The Alder Bridge was opened on May 3, 1932, I would say.").answer == "May 3, 1932"
    assert answered(asking, "The Alder Bridge was opened in 1999, as far as anyone knows.") is None
    blanks = [blanked(DRAFT, number) for number in range(20)]
    assert all(one.question.partition("? ")[2].replace("___", one.answer) in PASSAGE for one in blanks)
    assert {"May 3, 1932", "Harbour Board"} <= {one.answer for one in blanks}


def test_similar_distractors_are_the_best_by_bm25_that_lack_the_answer():
    words = ["mill", "river", "wheat", "stone", "wheel", "barn"]
    texts = [" ".join([f"x{n}", *(word for k, word in enumerate(words) if n >> k & 1), *["so"] * n]) for n in range(40)]
    rows = [{"question": "mill wheel river", "answer": f"x{n}", "context": text} for n, text in enumerate(texts)]
    bags, mean = [Counter(text.split()) for text in texts], sum(len(text.split()) for text in texts) / 40

    def bm25(bag):
        holders = {word: sum(word in other for other in bags) for word in ("mill", "wheel", "river") if word in bag}
        return sum(math.log(41 / (n + 0.5)) for n in holders.values()) / (1 + 1.5 * (0.25 + 0.75 * bag.total() / mean))

    ranked = sorted(range(40), key=lambda n: -bm25(bags[n]))
    result = retrieve(str, rows, distractors="similar", trials=40, baselines=False)
    for row in result.rows[::2]:
        shown = [int(n) for n in re.findall(r"x(\d+)", row["prompt"])]
        assert shown == [row["document"], *[n for n in ranked if n != row["document"]][:3]]
    other = retrieve(str, rows, trials=40, baselines=False)
    assert "kind of distractors" in " ".join(posbias.compare(result, other).to_dict()["warnings"])
