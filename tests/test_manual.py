"""Every command and block of code in the docs, the help and the notebook runs, and the docs point at what exists."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib
import pytest
import yaml

import posbias
from posbias.accuracy.authoring.author import Author
from posbias.accuracy.authoring.referee import Referee
from scripts import api_reference
from tests import manual
from tests.fixing.small import (
    force,
    small,  # noqa: F401
)
from tests.manual import PAGES, ROOT
from tests.mock_server import completion, serving
from tests.release import interface
from tests.tiny_models import tiny, tokenizer

EVERY_PAGE = [*PAGES, *(ROOT / f"{name}.md" for name in ("ARCHITECTURE", "CONTRIBUTING"))]
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    model = tiny("llama", max_position_embeddings=4096, num_hidden_layers=5, hidden_size=24)
    for part in (model, tokenizer()):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.real
@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("models", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_every_command_and_block_of_code_runs(models, long_model, cli, tmp_path, monkeypatch):
    """In one folder, as a reader has. The counts are lowered, so a fix is told what to choose and to keep."""
    stand_in = long_model if models == "tiny" else REAL

    def model_for(name, command):
        if callable(name) or (name is None and command == "train") or str(name).startswith("results/"):
            return name
        return stand_in if models == "tiny" or name == "MODEL" or str(name).startswith("Qwen/") else name

    most = {"prompts": 2, "length": 32, "trials": 8, "steps": 1, "influence_trials": 1, "reply": 2}
    for name in manual.COMMANDS:
        monkeypatch.setattr(posbias, name, manual.shrunk(name, model_for, most), raising=False)
    force(monkeypatch, "lora")
    monkeypatch.setattr("posbias.fixing.choice.too_harmful", lambda *_: None)
    monkeypatch.setattr(Author, "_checked", lambda _, drafts: [draft for draft in drafts.values() if draft.answer])
    monkeypatch.setattr(Referee, "check", lambda _: None)
    monkeypatch.setattr("posbias.corpus.sources._SHORT_NAMES", {})
    for module in ("render.html", "runs.report") if models == "tiny" else ():  # drawing would take half of the time
        monkeypatch.setattr(f"posbias.{module}.as_bytes", lambda *_: b"")
    monkeypatch.setitem(matplotlib.rcParams, "backend", "agg")
    monkeypatch.chdir(tmp_path)
    manual.write_readers_files()
    shutil.copy("corpus.jsonl", "fineweb-edu")

    with serving() as server:
        server.respond = lambda prompt: completion((re.findall(r"Guild \d+", prompt) or prompt.splitlines())[0])
        done = set()
        for block in manual.blocks():
            if block.language == "python":
                exec(block.text, manual.readers_names(stand_in) if block.where != "README.md" else {})
            elif block.language == "yaml":
                Path("design.yaml").write_text(block.text)
                assert posbias.predict(config="design.yaml").kind == "predict"
            elif block.language == "json":
                assert json.loads(block.text).keys() in [row.keys() for row in manual.rows_in_help().values()]
            for words in manual.commands_in(block.text) if block.language == "sh" else ():
                words = [server.url if word.lstrip("$") == "URL" else word.lstrip("$") for word in words]
                if "baseline" in words:  # which the reader has committed
                    shutil.copytree("current", "baseline")
                if tuple(words) not in done:
                    code, _, messages = cli(*words)
                    gate_failed = code == 3 and any(word.startswith("--fail") for word in words)
                    assert code == 0 or gate_failed, f"{block.where}: posbias {' '.join(words)}\n{messages}"
                    done.add(tuple(words))
    assert {words[0] for words in done} == set(manual.COMMANDS)


@pytest.mark.parametrize(("task", "row"), manual.rows_in_help().items())
def test_the_rows_in_the_help_are_read(task, row):
    size = {"needle": {"length": 80}, "chat": {"items": 2}}.get(task, {})
    if task == "tools":
        size["tools"] = [{"name": "mail", "description": "Send a letter."}]
        size["items"] = 2
    result = posbias.retrieve(lambda prompt: "B", task=task, data=[row], trials=1, positions=2, quiet=True, **size)
    assert len(result.rows) == 2


def test_the_examples_of_contributing_each_take_one_file_and_one_line(long_model, tmp_path):
    guide, source = (ROOT / "CONTRIBUTING.md").read_text(), tmp_path / "src" / "posbias"
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for block in manual.blocks_of(ROOT / "CONTRIBUTING.md"):
        path = tmp_path / block.text.partition("\n")[0].removeprefix("# ")
        path.write_text(block.text if block.language == "python" else patched(path.read_text(), block.text))
    for line, name in re.findall(r'`("\w+": [^`]+)`\s+to\s+(?:the\s+top\s+of\s+)?`(\w+)`', guide):
        text = (source / "registry.py").read_text()
        (source / "registry.py").write_text(text.replace(f"\n{name} = {{\n", f"\n{name} = {{\n    {line}\n"))
    code = f"""
        import json, pathlib, sys
        import posbias
        from posbias.cli.main import app
        from posbias.fixing import harm
        from posbias.fixing.fit import fitting, syllabus
        harm.PROMPTS, syllabus.WRITTEN_TOKENS, fitting.SEARCH_LESSONS = dict.fromkeys(harm.PROMPTS, 8), 1, 1
        assert "adaptive" in posbias.profile({long_model!r}, kernel="strongest", length=16, prompts=1).profiles
        options = dict(task="lockers", items=2, positions=2, trials=8, max_new_tokens=1)
        result = posbias.fix({long_model!r}, method="sharpen,backwards", steps=1, out="fixed", **options)
        candidates = result.to_dict()["candidates"]
        assert candidates["sharpen"]["harm"]["kl"] > 0 and candidates["backwards"]["trials"] == 8
        assert posbias.corrections.load("fixed/corrections/sharpen").method == "sharpen"
        assert posbias.corrections.load("fixed/corrections/backwards").arrange([1, 2, 3]) == [3, 2, 1]
        rows = posbias.retrieve(str, **options).rows
        assert "Locker" in rows[0]["prompt"]
        pathlib.Path("replies.json").write_text(json.dumps({{row["prompt"]: row["answers"][0] for row in rows[::2]}}))
        assert posbias.retrieve("replay:replies.json", **options).to_dict()["accuracy"] == [1, 0]
        words = ["check", {long_model!r}, "--length", "16", "--note", "first try", "--out", "checked"]
        app(words, standalone_mode=False)
        assert posbias.load("checked").to_dict()["settings"]["note"] == "first try"
    """
    paths = {**os.environ, "PYTHONPATH": str(tmp_path / "src")}
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, env=paths, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def patched(text, diff):
    """Each added line goes after the unchanged line above it."""
    for before, added in re.findall(r"^ (.*\n)\+(.*\n)", diff, flags=re.M):
        assert text.count(before) == 1
        text = text.replace(before, before + added)
    return text


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), flags=re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.stem)
def test_links_flags_scripts_and_targets_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)(?:#([^)]+))?[)"]', text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    flags = {flag for command in interface.flags().values() for flag in command}
    in_prose = re.findall(r"(?<![\w-])--[a-z][\w-]*", re.sub(r"```.*?```", "", text, flags=re.S))
    assert set(in_prose) - flags - {"--help"} == set()
    assert [
        name for name in re.findall(r"scripts\.(\w+)", text) if not (ROOT / "scripts" / f"{name}.py").exists()
    ] == []
    assert [
        name for name in re.findall(r"ONLY=(?!name)(\w+)", text) if not (ROOT / "benchmarks" / f"{name}.py").exists()
    ] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), flags=re.M)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)", text, flags=re.M)) <= set(targets)


@pytest.fixture(scope="module")
def package():
    return api_reference.package()


@pytest.mark.parametrize("page", api_reference.PAGES)
def test_the_reference_is_that_of_the_docstrings(page, package):
    remedy = "Run python -m scripts.api_reference."
    assert (ROOT / "docs" / page).read_text() == api_reference.PAGES[page](package), remedy


def test_every_argument_of_a_public_function_is_explained(package):
    things = {name.rpartition(".")[2]: thing for name, thing in api_reference.public(package) if thing.is_function}

    def explained(thing):
        others = re.search(r"those\s+of\s+`(\w+)`", thing.docstring.value)
        return {*api_reference.entries(thing, "Args"), *(explained(things[others[1]]) if others else ())}

    for name, thing in api_reference.public(package):
        if thing.is_function or api_reference.entries(thing, "Args"):
            assert {argument.name for argument in api_reference.arguments(thing)} <= explained(thing), name


def test_the_notebook_is_saved_with_its_output():
    cells = [cell for cell in json.loads(manual.NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell["outputs"] and "error" not in [out["output_type"] for out in cell["outputs"]] for cell in cells)


def test_the_citation_has_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == posbias.__version__
