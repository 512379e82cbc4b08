"""Questions as data sets, libraries and spreadsheets lay them out."""

import json
import re
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from langchain_core.documents import Document
from langchain_core.load import dumpd

import posbias
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.trials import Source
from tests.tiny_models import tokenizer

CASES = Path(__file__).parents[1] / "cases"


def read(data):
    """Each trial's question, answers and relevant documents, and the warnings."""
    warnings = []
    trials = TASKS["qa"].trials(Source(data, 0, warnings.append, lambda _: None))
    return [(trial.question, trial.answers, trial.relevant) for trial in trials], " ".join(warnings)


MILL, HARBOUR, ORCHARD = "The mill was built by the guild.", "The harbour opened in 1887.", "The orchard grows apples."
THREE = [(["the guild"], [MILL]), (["1887"], [HARBOUR]), (["apples"], [ORCHARD])]
TOWNS = ["Town 1: The fair is held in Town 3. It lasts a week.", "Town 3: Town 3 lies on river R3x. It has a mill."]
EXPECTED = {
    "qa-squad-pandas.csv": THREE,
    "qa-ragas.jsonl": THREE,
    "qa-isgold-as-text.jsonl": THREE,
    "squad-nested.json": THREE,
    "qa-numpy-lists.csv": [
        (["the guild", "Millers Guild"], [MILL]),
        (["1887", "1887 (alias)"], [HARBOUR]),
        (["apples", "apples (alias)"], [ORCHARD]),
    ],
    "qa-number-lists.csv": [(["1887"], ["It opened in 1887."]), (["1887", "1888"], ["It opened in 1887."])],
    "qa-float-answers.csv": [(["1887"], ["It opened in 1887."]), (["1950"], ["It shut in 1950."])],
    "qa-piped-answers.csv": [
        (["291 episodes", "291"], ["The show ran for 291 episodes."]),
        (["in 1887", "1887"], ["It opened in 1887."]),
    ],
    "qa-short-answer.jsonl": [(["US"], ["It was made in the US."])] * 2,
    "qa-is_gold.jsonl": [(["3"], ["There are 3 mills."])] * 2,
    "qa-two-gold.jsonl": [(["R3x"], TOWNS)],
    "qa-hotpot.json": [(["R3x"], TOWNS)],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_files_that_were_misread(name):
    trials, warnings = read(CASES / name)
    assert [trial[1:] for trial in trials] == EXPECTED[name]
    assert bool(warnings) == (name in ("qa-ragas.jsonl", "qa-piped-answers.csv"))


# The first document holds the answer too, so only its mark can pick the second.
Q, A, DECOY, GOLD = "Who built it?", "the guild", 'The guild\'s hall is "old".', "The guild built it,\nin 1887."
LAYOUTS = {
    "study": {
        "question": Q,
        "answers": [A],
        "ctxs": [{"text": DECOY, "isgold": False}, {"text": GOLD, "isgold": True}],
    },
    "squad": {"id": "1", "context": GOLD, "question": Q, "answers": {"text": [A], "answer_start": [0]}},
    "hotpot": {
        "question": Q,
        "answer": A,
        "supporting_facts": {"title": ["B"], "sent_id": [0]},
        "context": {"title": ["A", "B"], "sentences": [[DECOY], [GOLD]]},
    },
    "musique": {
        "question": Q,
        "answer": A,
        "answer_aliases": [],
        "answerable": True,
        "paragraphs": [
            {"idx": 0, "title": "A", "paragraph_text": DECOY, "is_supporting": False},
            {"idx": 1, "title": "B", "paragraph_text": GOLD, "is_supporting": True},
        ],
    },
    "marco": {"query": Q, "answers": [A], "passages": {"is_selected": [0, 1], "passage_text": [DECOY, GOLD]}},
    "marco-rows": {
        "query": Q,
        "answers": [A],
        "passages": [{"is_selected": 0, "passage_text": DECOY}, {"is_selected": 1, "passage_text": GOLD}],
    },
    "ragas-old": {"question": Q, "answer": "Nobody.", "contexts": ["Rain.", GOLD], "ground_truths": [A]},
    "ragas-new": {
        "user_input": Q,
        "response": "Nobody.",
        "retrieved_contexts": [DECOY, GOLD],
        "reference_contexts": [GOLD],
        "reference": A,
    },
    "langchain": {
        "query": Q,
        "result": "Nobody.",
        "answer": A,
        "source_documents": [{"page_content": text, "metadata": {"source": "a"}} for text in ("Rain.", GOLD)],
    },
    "langsmith": {"inputs": {"question": Q, "documents": ["Rain.", GOLD]}, "outputs": {"answer": A}},
}


def saved(rows, how, folder):
    dataset = datasets.Dataset.from_list(rows)
    writers = {
        "a.jsonl": lambda path: path.write_text("".join(json.dumps(row) + "\n" for row in rows)),
        "pandas.csv": pd.DataFrame(rows).to_csv,
        "numpy.csv": dataset.to_pandas().to_csv,
        "datasets.csv": dataset.to_csv,
        "a.xlsx": pd.DataFrame(rows).to_excel,
        "columns.json": pd.DataFrame(rows).to_json,
        "a.parquet": dataset.to_parquet,
        "saved": dataset.save_to_disk,
    }
    if how not in writers:
        return {"DataFrame": dataset.to_pandas(), "Dataset": dataset}[how]
    writers[how](folder / how)
    return folder / how


WAYS = ["a.jsonl", "pandas.csv", "numpy.csv", "datasets.csv", "a.xlsx", "columns.json", "a.parquet", "saved"]


@pytest.mark.parametrize("how", [*WAYS, "DataFrame", "Dataset"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_however_it_is_saved(layout, how, tmp_path):
    gold = f"B: {GOLD}" if layout in ("hotpot", "musique") else GOLD
    assert read(saved([LAYOUTS[layout]] * 2, how, tmp_path))[0] == [(Q, [A], [gold])] * 2


@pytest.mark.parametrize("form", [list, str, lambda documents: list(map(dumpd, documents))])
def test_langchains_documents(form):
    documents = [Document(DECOY), Document(GOLD, metadata={"title": "B", "is_gold": True})]
    assert read([{"input": Q, "answer": A, "context": form(documents)}])[0] == [(Q, [A], [f"B: {GOLD}"])]


def test_answers_and_documents_that_only_look_like_notation():
    rows = [("2.0", "It is version 2.0."), ("P(A|B)", "Write P(A|B)."), ("[sic]", "[1] [sic]"), ("x", '{"a": "x"}')]
    trials, warnings = read([{"question": Q, "answers": answer, "context": text} for answer, text in rows])
    assert [trial[1:] for trial in trials] == [([answer], [text]) for answer, text in rows] and not warnings


def test_unusable_rows_are_skipped_and_counted():
    good = {"question": Q, "answers": [A], "documents": ["Rain.", GOLD]}
    bad = [{"answers": []}, {"answers": float("nan")}, {"answers": ["No Answer Present."]}, {"answers": ["Bob"]}]
    rows = [{**good, **changes} for changes in (*bad, {}, {"question": " "}, {"documents": []})]
    result = posbias.retrieve(str, task="qa", data=rows, positions=2, trials=1, quiet=True)
    assert result.rows[0]["answers"] == [A]
    assert re.match(r"Skipped 6 rows: in 3, there is no answer \(first at item 1", result.to_dict()["warnings"][0])
    with pytest.raises(posbias.InputError, match=r"No row of .* can be used: in 2, there is no answer"):
        read(rows[1:4])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"query": Q, "result": "Nobody.", "context": GOLD}, "The rows have: query, result, context"),
        ({"question": Q, "answers": "['it's']", "context": GOLD}, "cannot read the answers"),
        ({"question": Q, "answers": A, "context": str(np.array(["a"] * 2000))}, "cannot read the list"),
        ({"question": Q, "answers": A, "ctxs": [{"text": GOLD, "isgold": "perhaps"}]}, "true or false"),
        ({"question": Q, "answers": A, "ctxs": [{"id": 5}]}, "must be text"),
    ],
)
def test_what_cannot_be_understood_is_named(row, words):
    with pytest.raises(posbias.InputError, match=words):
        read([row])


def asked(rows, **options):
    rows = [{"distractors": ["Rain.", "Snow."], **row} for row in rows]
    return posbias.retrieve(str, task="qa", data=rows, items=2, positions=2, quiet=True, **options)


def test_answers_that_are_whole_sentences_need_a_scorer_of_their_own():
    rows = [{"question": Q, "answer": "so " * 12, "context": GOLD}]
    with pytest.raises(posbias.InputError, match="whole sentences"):
        asked(rows)
    assert asked(rows, scorer=lambda reply, answers: True).to_dict()["overall"] == 1


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"question": "Which is older, Alder or Birch?", "answer": "Alder"}, "names its own answer"),
        ({"answer": "Cedar"}, "holds an answer"),
        ({"answer": "so " * 12}, "whole sentence"),
    ],
)
def test_a_row_that_no_rule_can_score_is_skipped_and_counted(row, words):
    good = {"question": "Which is oldest?", "answer": "Alder", "context": "Alder is older than Birch."}
    summary = asked([good, {**good, **row}, good]).to_dict()
    assert (summary["trials"], summary["settings"]["skipped_rows"]) == (2, 1)
    assert "Skipped 1 row" in summary["warnings"][0] and words in summary["warnings"][0]


def test_a_yes_or_a_no_need_not_stand_in_its_passage_and_screens_no_distractor():
    row = {"question": "Is it a port, yes or no?", "answer": "no", "context": "It lies inland.", "distractors": ["No."]}
    assert "1. It lies inland.\nDocument 2. No." in asked([row]).rows[0]["prompt"]


def test_a_second_passage_with_the_answer_is_counted():
    result = asked([{"question": Q, "answer": "Alder", "documents": ["It is Alder.", "Alder, they say.", "Fog."]}])
    assert "In 1 of 1 trials, further documents of the row hold the answer" in result.to_dict()["warnings"][0]
    assert all(row["prompt"].count("Alder") == 1 for row in result.rows)


def test_several_relevant_documents_move_together():
    result = posbias.retrieve(str, task="qa", data=CASES / "qa-hotpot.json", positions=3, quiet=True)
    for row, first in zip(result.rows, (1, 2, 3), strict=True):
        assert row["prompt"][slice(*row["span"])] == f"{TOWNS[0]}\nDocument {first + 1}. {TOWNS[1]}"
        assert re.findall(r"Document (\d)", row["prompt"]) == list("1234") and row["items"] == 4
    assert result.to_dict()["positions"] == [0, 0.5, 1]


def test_half_an_emoji_runs_with_a_tokenizer():
    options = {"task": "qa", "data": CASES / "qa-half-emoji.jsonl", "items": 6, "quiet": True}
    assert "doc zz4 \ufffd" in posbias.retrieve(str, tokenizer=tokenizer(), **options).rows[0]["prompt"]


def test_the_prompts_do_not_depend_on_the_scorer():
    options = {"task": "qa", "data": CASES / "qa-short-answer.jsonl", "positions": 4, "quiet": True}
    runs = [
        posbias.retrieve(str, scorer=scorer, **options).rows for scorer in ("words", "study", "exact", lambda *_: 1)
    ]
    assert len({tuple(row["prompt"] for row in rows) for rows in runs}) == 1 and "The house" in runs[0][0]["prompt"]
