import json
import re

import numpy as np
import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import BaseDocumentTransformer, Document

import posbias
from posbias.langchain import PositionReorder
from posbias.models.tiny import byte_tokenizer
from posbias.retrieval.ordering import smoothed
from posbias.retrieval.scoring import first_line_mentions, mentions
from tests import oracle
from tests.conftest import without_torch
from tests.models import tiny, tokenizer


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
        assert len(items) == 1 and mentions(next(iter(items)), trial[0]["answers"])
        assert len({"".join(sorted(row["prompt"])) for row in trial}) == 1
        assert trial[0]["token_start"] < trial[1]["token_start"] < trial[2]["token_start"]
        others = [line for line in trial[0]["prompt"].splitlines() if line.startswith("Document")][1:]
        assert not any(mentions(line.partition(". ")[2], trial[0]["answers"]) for line in others)
    assert task == "needle" or rows[0]["items"] == {None: 24, "kv-retrieval-75_keys": 75, "nq-open-oracle": 10}[data]


def test_scoring_of_questions():
    assert first_line_mentions("\nIt was THE  Beatles!", ["x", "Beatles, The"])
    assert not first_line_mentions("Not sure.\nBeatles", ["Beatles"])
    assert not first_line_mentions("anything", ["A+"])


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
        ({"template": "{context}"}, "--template"),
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


def test_a_stopped_run_resumes_and_failures_stay_text(tmp_path):
    calls = []

    def model(prompt):
        calls.append(prompt)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return "<img src=x>"

    with pytest.raises(KeyboardInterrupt):
        posbias.retrieve(model, trials=2, out=tmp_path)
    posbias.retrieve(model, trials=3, out=tmp_path)
    saved = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert [row["prompt"] for row in saved] == calls[:6] + calls[7:] and len(saved) == 15
    assert "&lt;img src=x&gt;" in (page := (tmp_path / "report.html").read_text()) and "<img src=x" not in page


LOCAL = {
    "tokenizer": tokenizer(),
    "template": "{context}{question}",
    "positions": 3,
    "trials": 2,
    "max_new_tokens": 6,
    "quiet": True,
}


@pytest.mark.parametrize(
    "family", ["gpt2", "llama", "opt", "mistral", "gemma2", "gpt_oss", "bloom", "mpt", "falcon-alibi", "lfm2"]
)
def test_batched_replies_equal_those_made_one_at_a_time(family):
    model = tiny(family)
    model.generation_config.eos_token_id = [256, *range(0, 256, 6)]  # so that replies end at different steps
    result = posbias.retrieve(model, length=[70, 110], influence_trials=1, **LOCAL)
    assert len({len(row["tokens"]) for row in result.rows}) == 2
    model = oracle.eager(model)
    for row in result.rows[::2]:
        tokens, answer = row["tokens"].tolist(), row["answer_tokens"].tolist()
        with torch.no_grad():
            logs = model(torch.tensor([tokens + answer])).logits[0, len(tokens) - 1 :].log_softmax(-1)
            reply = []
            while (
                len(reply) < 6
                and (token := int(oracle.last_logits(model, tokens + reply).argmax()))
                not in model.generation_config.eos_token_id
            ):
                reply.append(token)
        assert row["reply"] == tokenizer().decode(reply, skip_special_tokens=True)
        assert row["log_probability"] == pytest.approx(logs[range(len(answer)), answer].sum().item(), rel=1e-4)
    oracle.assert_close(result.rows[4]["gradient"], oracle.gradient(model, result.rows[4]["tokens"]))


def test_chat_template_token_positions_and_refusal(tmp_path):
    chat = byte_tokenizer()
    chat.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|end|> $A", special_tokens=[("<|end|>", 256)]
    )
    chat.chat_template = "<|end|>U:{{ messages[0].content }}{% if add_generation_prompt %}A:{% endif %}"
    for row in posbias.retrieve(tiny("llama"), items=3, **{**LOCAL, "tokenizer": chat}, out=tmp_path).rows:
        assert chat.decode(row["tokens"]) == f"<|end|>U:{row['prompt']}A:"
        assert (
            chat.decode(row["tokens"][row["token_start"] : row["token_stop"]]).strip()
            == row["prompt"][slice(*row["span"])]
        )
    with pytest.raises(posbias.InputError, match="do not fit"):
        posbias.retrieve(tiny("llama"), items=6, **LOCAL)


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


def test_reorder_needs_no_torch_and_serves_langchain(curves, tmp_path):
    curves["recency"].save(tmp_path)
    assert without_torch(f"import posbias; print(posbias.reorder([1, 2, 3], {str(tmp_path)!r}))").strip() == "[3, 2, 1]"
    transformer, documents = PositionReorder(tmp_path), [Document(text) for text in ("one", "two", "six")]
    assert (
        isinstance(transformer, BaseDocumentTransformer)
        and transformer.transform_documents(documents) == documents[::-1]
    )
