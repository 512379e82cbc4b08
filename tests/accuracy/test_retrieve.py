import csv
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import BaseDocumentTransformer, Document

import posbias
from posbias.corrections.prompts.ordering import smoothed
from posbias.langchain import PositionReorder
from posbias.scoring.words import holds_answer
from tests.conftest import without_torch
from tests.tiny_models import tokenizer


def reader(chance):
    """A model of the kv task that finds an item with `chance(depth)`."""
    generator = np.random.default_rng(0)

    def reply(prompt):
        pairs = json.loads(prompt[prompt.index("{") : prompt.index("}") + 1])
        key = re.findall(r'"([\w-]+)"', prompt)[-1]
        return (
            pairs[key].upper() if generator.random() < chance(list(pairs).index(key) / (len(pairs) - 1)) else "no idea"
        )

    return reply


def ask(chance, **options):
    return posbias.retrieve(reader(chance), **{"items": 9, "trials": 60, "quiet": True, **options})


CHANCES = {
    "u-shaped": lambda depth: 0.1 + 3.4 * (depth - 0.5) ** 2,
    "primacy": lambda depth: 0.9 - 0.8 * depth,
    "recency": lambda depth: 0.1 + 0.8 * depth**3,
    "uneven": lambda depth: 0.9 - 1.6 * abs(depth - 0.5),
    "no difference": lambda depth: 0.5,
    "fails everywhere": lambda depth: 0,
    "succeeds everywhere": lambda depth: 1,
}


@pytest.mark.parametrize("shape", CHANCES)
def test_verdicts(shape):
    result = ask(CHANCES[shape])
    summary = result.to_dict()
    assert summary["verdict"]["shape"] == shape and summary["positions"] == [0, 0.25, 0.5, 0.75, 1]
    right = np.reshape([row["reply"] != "no idea" for row in result.rows], (60, 5)).mean(axis=0)
    assert [*summary["accuracy"], summary["gap"]] == pytest.approx([*right, np.ptp(right)])
    assert repr(result).startswith("<posbias retrieve result: ")


@pytest.mark.parametrize(
    ("task", "data"), [("kv", None), ("needle", None), ("kv", "kv-retrieval-75_keys"), ("qa", "nq-open-oracle")]
)
def test_only_the_item_moves(task, data, request):
    path = data and request.getfixturevalue("shared") / "data" / f"{data}.jsonl.gz"
    rows = posbias.retrieve(lambda prompt: "", task=task, data=path, trials=20, positions=3).rows
    for trial in np.reshape(rows, (20, 3)):
        items = {row["prompt"][slice(*row["span"])] for row in trial}
        assert len(items) == 1 and holds_answer(next(iter(items)), trial[0]["answers"])
        assert len({"".join(sorted(row["prompt"])) for row in trial}) == 1
        assert trial[0]["token_start"] < trial[1]["token_start"] < trial[2]["token_start"]
        others = [line for line in trial[0]["prompt"].splitlines() if line.startswith("Document")][1:]
        assert not any(holds_answer(line.partition(". ")[2], trial[0]["answers"]) for line in others)
    assert task == "needle" or rows[0]["items"] == {None: 24, "kv-retrieval-75_keys": 75, "nq-open-oracle": 10}[data]


def test_own_questions_template_and_scorer(tmp_path):
    rows = "".join(f'Who is number {n}?;"[""name{n}x""]";Number {n} is name{n}x {{question}}.\r\n' for n in range(6))
    (tmp_path / "mine.csv").write_bytes(f"My quiz\r\nQuestion;Answers;Document\r\n{rows}".encode("utf-16"))
    options = {"task": "qa", "data": tmp_path / "mine.csv", "positions": 2, "template": "{a} {question}|{context}"}
    result = posbias.retrieve(
        lambda prompt: prompt.splitlines()[-1], items=3, scorer=lambda reply, answers: answers[0] in reply, **options
    )
    assert result.rows[0]["prompt"].startswith("{a} Who is number 0?|Document 1. Number 0 is name0x {question}.")
    assert result.to_dict()["accuracy"] == [0, 1] and "only 6 of the 24" in result.to_dict()["warnings"][0]
    for changes, words in (
        ({"items": 7}, "only 6 items"),
        ({"template": "{context}"}, "`template`"),
        ({"task": "kv"}, "line 3: nothing in a column"),
    ):
        with pytest.raises(posbias.InputError, match=words):
            posbias.retrieve(str, **{**options, **changes})


def test_lengths_fill_their_tokens_and_give_a_heat_map(tmp_path):
    result = posbias.retrieve(
        str, task="needle", length="900,2000", positions=3, trials=3, tokenizer=tokenizer(), out=tmp_path
    )
    assert all(
        row["length"] - 260 < len(row["prompt"].encode()) == row["token_count"] <= row["length"] for row in result.rows
    )
    assert result.plot("depth_by_length").axes[0].images[0].get_array().shape == (2, 3)


@pytest.fixture(scope="module")
def merging():
    """A tokenizer whose tokens reach across the borders of items, as real ones do."""
    made = tokenizers.ByteLevelBPETokenizer()
    prompts = [posbias.retrieve(str, task=task, trials=9, quiet=True).rows for task in ("kv", "needle")]
    made.train_from_iterator([row["prompt"] for rows in prompts for row in rows], 900, show_progress=False)
    return made


QUESTIONS = [{"question": f"Q{n}?", "answer": f"x{n}", "context": f"It is x{n}{' so' * (n % 9)}."} for n in range(2000)]


@pytest.mark.parametrize("task", ["kv", "needle", "qa"])
def test_filling_takes_as_many_items_as_fit_and_counts_them_exactly(task, merging):
    options = {"task": task, "data": QUESTIONS if task == "qa" else None, "tokenizer": merging, "quiet": True}
    for length in (230, 301, 1777):
        rows = posbias.retrieve(str, length=length, trials=6, positions=3, **options).rows
        for row in rows:
            assert row["token_count"] == len(merging.encode(row["prompt"])) <= length
            assert row["token_start"] == len(merging.encode(row["prompt"][: row["span"][0]].rstrip(" ")))
        for trial, row in enumerate(rows[::3]):
            more = posbias.retrieve(str, items=row["items"] + 1, trials=trial + 1, positions=3, **options).rows[-3:]
            spare = 3 + 2 if "group" in row else 0  # for items that move, and for a longer question of the group
            assert max(len(merging.encode(longer["prompt"])) for longer in more) > length - spare


@pytest.mark.parametrize("task", ["kv", "needle", "qa"])
def test_a_long_prompt_is_tokenised_at_most_four_times(task, merging):
    sizes = []
    spy = SimpleNamespace(encode=lambda text, **_: sizes.append(len(text)) or merging.encode(text))
    data = [{**row, "context": row["context"] * 9} for row in QUESTIONS] if task == "qa" else None
    rows = posbias.retrieve(
        lambda _: "", task=task, data=data, length=128_000, trials=1, tokenizer=spy, quiet=True
    ).rows
    assert rows[0]["token_count"] > 127_500 and sum(sizes) <= 4 * len(rows[0]["prompt"])


TABLE = "\n".join(f"row {n} has value {7 * n}" for n in range(150))
FILLERS = {
    "danda": "। ".join(f"गाँव {n} में एक पुराना कुआँ है" for n in range(600)) + "।",
    "chinese": "".join(f"第{n}个村子有一口老井。" for n in range(600)),
    "thai": " ".join(f"หมู่บ้านที่{n}มีบ่อน้ำเก่า" for n in range(600)),
    "lines": "\n".join(f"worker {n} finished its batch" for n in range(2000)),
    "blocks": (TABLE + "\n\n" + "A short note follows here. " * 30 + "\n\n") * 20,
    "uneven": ("Yes. " * 150 + ("So it goes on " + "and on " * 45 + "today. ") * 4) * 20,
}


@pytest.mark.parametrize("name", FILLERS)
def test_a_needle_sits_at_its_true_depth_in_any_filler(name):
    options = {"template": "{context}{question}", "tokenizer": tokenizer(), "quiet": True}
    result = posbias.retrieve(str, task="needle", data=[FILLERS[name]], length=6000, trials=4, **options)
    parts = [(row["prompt"][: row["span"][0]], row["prompt"][row["span"][1] :]) for row in result.rows]
    sizes = np.array([(len(a.encode()), len(b.rpartition("What is")[0].encode())) for a, b in parts])
    depths = (sizes[:, 0] / sizes.sum(axis=1)).reshape(4, 5)
    np.testing.assert_allclose(depths, [np.linspace(0, 1, 5)] * 4, atol=0.05)
    np.testing.assert_allclose(result.to_dict()["positions"], depths.mean(axis=0), atol=1e-3)
    ending = {"danda": "।", "chinese": "。", "lines": "batch", "uneven": "."}.get(name, "")
    assert all(before.rstrip().endswith(ending) for before, _ in parts if before)


def test_the_summary_and_its_csv_hold_accuracy_by_slot(tmp_path):
    result = ask(CHANCES["primacy"], items=None, length=[150, 300], trials=10, out=tmp_path)
    summary, right = result.to_dict(), np.reshape([row["reply"] != "no idea" for row in result.rows], (10, 2, 5))
    assert (summary["overall"], summary["worst"]) == pytest.approx((right.mean(), right.mean(axis=(0, 1)).min()))
    for name in ("overall", "worst", "gap"):
        assert summary[f"{name}_interval"][0] < summary[name] < summary[f"{name}_interval"][1]
    with (tmp_path / "accuracy.csv").open() as file:
        table = list(csv.DictReader(file))
    assert [row["length"] for row in table[::5]] == ["all", "150", "300"]
    expected = np.concatenate([right.mean(axis=(0, 1)), right.mean(axis=0).ravel()])
    assert [float(row["accuracy"]) for row in table] == pytest.approx(expected)


def test_seven_trials_get_no_intervals():
    result = ask(CHANCES["primacy"], trials=7)
    bounds = [value for name, value in result.to_dict().items() if name.endswith("_interval")]
    assert len(bounds) == 4 and all(bound is None for value in bounds for bound in np.ravel(value))
    assert "%]" not in result._repr_html_()


def test_a_stopped_run_resumes_and_failures_stay_text(tmp_path):
    calls = []

    def model(prompt):
        calls.append(prompt)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return "<img src=x>"

    with pytest.raises(KeyboardInterrupt):
        posbias.retrieve(model, trials=2, baselines=False, out=tmp_path)
    posbias.retrieve(model, trials=3, baselines=False, out=tmp_path)
    saved = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert (
        sorted(row["prompt"] for row in saved) == sorted(calls[:6] + calls[13:])
        and set(calls[7:13]) == set(calls[:6])
        and len(saved) == 15
    )
    assert "&lt;img src=x&gt;" in (page := (tmp_path / "report.html").read_text()) and "<img src=x" not in page


@pytest.fixture(scope="module")
def curves():
    return {shape: ask(CHANCES[shape], trials=200) for shape in ("u-shaped", "primacy", "recency", "no difference")}


def test_reorder_follows_the_curve(curves):
    orders = {shape: "".join(posbias.reorder(["a", "b", "c", "d", "e"], result)) for shape, result in curves.items()}
    assert (orders["primacy"], orders["no difference"], orders["recency"][2:]) == ("abcde", "abcde", "cba")
    assert {orders["u-shaped"][0], orders["u-shaped"][-1]} == {"a", "b"} and orders["u-shaped"][2] == "e"
    assert posbias.reorder(range(3), [0.3, 0.1, 0.6]) == [1, 2, 0]
    assert posbias.reorder(range(4), posbias.predict(layers=8, heads=2, slopes=0.02, mixing=0.2))[-1] == 0


@given(st.lists(st.integers(0, 500), max_size=30), st.booleans())
def test_reorder_keeps_every_document_once(curves, lengths, weighed):
    documents = [{} for _ in lengths]  # equal to each other, and not hashable
    ordered = posbias.reorder(iter(documents), curves["u-shaped"], lengths=lengths if weighed else None)
    assert sorted(map(id, ordered)) == sorted(map(id, documents))


def test_reorder_uses_lengths_and_smooths():
    peak = [1, 1, 9, 1, 1]
    assert posbias.reorder(["a", "b", "c", "d", "e"], peak).index("a") == 2
    order = posbias.reorder(["a", "b", "c", "d", "e"], peak, lengths=[1, 1, 1, 1, 3])
    assert order.index("a") in (1, 3) and order[0 if order.index("a") == 1 else 4] == "e"
    noisy = np.linspace(1, 0, 9) + 0.1 * (-1) ** np.arange(9)
    assert (np.diff(smoothed(noisy, 0.1)) < 0).all()
    np.testing.assert_allclose(smoothed(noisy, 1e-3), noisy, atol=3e-3)


@pytest.mark.parametrize("length", [10, 30, 256])
@pytest.mark.parametrize("noise", [0.01, 0.1, 0.5])
def test_reorder_leaves_the_order_alone_for_noise_but_not_for_a_shape(length, noise):
    generator, ranks = np.random.default_rng(0), list(range(6))
    flat = np.exp(noise * generator.normal(size=(300, length)))
    assert np.mean([posbias.reorder(ranks, profile) == ranks for profile in flat]) >= 0.98
    rising, last_only = np.geomspace(1, 1000, length), np.append(np.ones(length - 1), 1000)
    for shape in (rising, last_only):
        assert np.mean([posbias.reorder(ranks, shape * profile)[-1] == 0 for profile in flat[:50]]) >= 0.9


def test_reorder_needs_no_torch_and_serves_langchain(curves, tmp_path):
    curves["recency"].save(tmp_path)
    assert without_torch(f"import posbias; print(posbias.reorder([1, 2, 3], {str(tmp_path)!r}))").strip() == "[3, 2, 1]"
    transformer, documents = PositionReorder(tmp_path), [Document(text) for text in ("one", "two", "six")]
    assert (
        isinstance(transformer, BaseDocumentTransformer)
        and transformer.transform_documents(documents) == documents[::-1]
    )
