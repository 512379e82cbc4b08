"""A user's own wording, columns, pipeline and scorer, and messages that suit their caller."""

import json
import re
import shlex
from pathlib import Path

import pytest

import posbias
from posbias import flags
from tests.mock_server import completion, serving
from tests.release import interface
from tests.tiny_models import tiny, tokenizer

ROWS = [
    {
        "id": n,
        "ask": f"Who is {n}?",
        "meta": {"gold": f"x{n}"},
        "hits": [
            {"title": f"T{n}-{k}", "text": f"{n} is x{n}." if k == 1 else f"Filler {{number}} {k}.", "year": 1990 + k}
            for k in range(3)
        ],
    }
    for n in range(8)
]
OWN = {
    "task": "qa",
    "data": ROWS,
    "columns": "question=ask, answers=meta.gold, documents=hits",
    "positions": 3,
    "trials": 8,
    "quiet": True,
}


def test_the_prompt_is_exactly_the_users():
    seen = []
    wording = {"template": "{context}\nQ: {question}", "item_template": "[{number}] {title} ({year}): {text}"}
    posbias.retrieve(seen.append, system="Be brief.", **wording, **OWN)
    assert seen[2] == (
        "Be brief.\n\n[1] T0-0 (1990): Filler {number} 0.\n[2] T0-2 (1992): Filler {number} 2.\n"
        "[3] T0-1 (1991): 0 is x0.\nQ: Who is 0?"
    )


def test_the_system_message_reaches_a_server_and_a_chat_template(tmp_path):
    (tmp_path / "system.txt").write_text("Be brief.\r\n", encoding="utf-16")
    with serving() as server:
        server.respond = lambda _: completion("no")
        posbias.retrieve("m", base_url=server.url, system=tmp_path / "system.txt", **OWN)
    assert all(body["messages"][0] == {"role": "system", "content": "Be brief."} for body in server.bodies)
    assert [message["role"] for message in server.bodies[0]["messages"]] == ["system", "user"]
    chatty = tokenizer.__wrapped__()
    chatty.chat_template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
    options = {**OWN, "trials": 1, "max_new_tokens": 1, "influence_trials": 0}
    row = posbias.retrieve(
        tiny("llama", max_position_embeddings=512), tokenizer=chatty, system="Be brief.", **options
    ).rows[0]
    assert chatty.decode(row["tokens"]) == f"<system>Be brief.<user>{row['prompt']}<assistant>"


def test_a_pipeline_gets_the_users_own_documents_and_may_change_them():
    calls = []

    def pipeline(question, documents):
        calls.append((question, json.loads(json.dumps(documents))))
        return documents.pop().pop("text")

    assert posbias.retrieve(pipeline, **OWN).to_dict()["accuracy"] == [0, 0, 1]
    hits = ROWS[0]["hits"]
    assert calls[:3] == [("Who is 0?", [hits[k] for k in order]) for order in ((1, 0, 2), (0, 1, 2), (0, 2, 1))]


def test_a_scorer_sees_the_row_and_the_slot():
    result = posbias.retrieve(str, scorer=lambda reply, answers, slot, row: slot == 1 and row["id"] < 2, **OWN)
    assert result.to_dict()["accuracy"] == [0, 0.25, 0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"item_template": "{text} {author}"}, r"\{author\}, which no item has.*year"),
        ({"item_template": "text"}, "with a field such as"),
        ({"columns": {"question": "query"}}, "nothing in the column 'query'.*ask"),
        ({"columns": "colour=ask"}, "cannot use 'colour'"),
        ({"system": "system.txt"}, "does not exist"),
        ({"hops": 3}, 'are for `task="chain"`'),
        ({"length": "12q"}, "whole number"),
        ({"model": lambda question, documents: "", "system": "x"}, "builds its own prompt"),
        ({"model": lambda: ""}, "must take a prompt"),
    ],
)
def test_mistakes_are_named(changes, words):
    with pytest.raises(posbias.InputError, match=words):
        posbias.retrieve(**{"model": str, **OWN, **changes})


def test_lengths_are_read_as_model_cards_write_them(cli):
    summary = posbias.retrieve(str, length=["128k", "0.5K", 300], trials=1, dry_run=True, quiet=True).to_dict()
    assert sorted(summary["settings"]["lengths"]) == [300, 512, 131072]
    code, out, _ = cli("predict", "--layers", 2, "--length", "1k", "--json")
    assert code == 0 and json.loads(out)["settings"]["length"] == 1024


def test_python_is_told_of_arguments_and_the_shell_of_flags(cli):
    with pytest.raises(posbias.InputError, match=r"^`max_new_tokens` must"):
        posbias.retrieve(str, max_new_tokens=0)
    assert "--trials must" in cli("retrieve", "m", "--base-url", "http://127.0.0.1:9/v1", "--trials", 0, "--dry-run")[2]
    assert flags.for_caller("Pass --dtype float32 or --no-chat-template, not `vllm --seed 1` or --ctx-size.") == (
        'Pass `dtype="float32"` or `chat_template=False`, not `vllm --seed 1` or --ctx-size.'
    )


def test_every_flag_that_a_message_names_is_reworded():
    real = {flag for command in interface.flags().values() for flag in command if flag.startswith("--")}
    files = [path for path in Path(posbias.__file__).parent.rglob("*.py") if path.parent.name != "cli"]
    named = {flag for path in files for flag in re.findall(r"--[a-z][a-z-]*", path.read_text())}
    assert [flag for flag in named & real if flags.for_caller(flag) == flag] == []


def test_a_report_with_a_gap_gives_a_fix_command_that_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my rows.json").write_text(json.dumps([{**row, "ask": f"{row['ask']} {k}"} for k in range(4) for row in ROWS]))
    with serving() as server:
        server.respond = lambda prompt: completion(prompt.splitlines()[0])
        options = {**OWN, "data": "my rows.json", "trials": 24, "template": "{context}\n{question}"}
        result = posbias.retrieve("m", base_url=server.url, out="before", **options)
        command = result.to_dict()["fix_command"]
        assert "posbias fix m" in Path("before/report.html").read_text()
        code, _, messages = cli(*shlex.split(command)[1:])
    assert code == 0 and posbias.load("fixed").to_dict()["settings"]["template"] == options["template"], messages
    flat = posbias.retrieve(str, **OWN)
    assert "posbias.fix(model=model" in flat.to_dict()["fix_command"] and "posbias.fix" not in flat._repr_html_()
