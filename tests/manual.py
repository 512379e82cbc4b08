"""The manual as a reader uses it: its blocks of code, the files that they assume, and smaller sizes to run them at."""

import json
import re
import shlex
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from posbias.cli.help import TASK_ROWS
from posbias.cli.main import app
from posbias.values import check_length, listed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"), key=lambda page: (page.stem != "fix", page))]
NOTEBOOK = ROOT / "examples" / "measure-and-fix.ipynb"
COMMANDS = [command.name for command in app.registered_commands]


class Block(NamedTuple):
    where: str
    language: str
    text: str


def blocks_of(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), flags=re.S | re.M)
    return [Block(page.name, language, text) for language, text in found]


def blocks():
    """In an order in which each finds the results that it names."""
    cells = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]
    helps = [app.info.epilog, *(command.epilog for command in app.registered_commands)]
    demo = re.search(r"posbias retrieve .*", (ROOT / "Makefile").read_text())[0]
    return [
        Block("Makefile", "sh", demo),
        *(block for page in PAGES for block in blocks_of(page)),
        *(Block("--help", "sh", "\n".join(re.findall(r"^  (posbias .*)", text, flags=re.M))) for text in helps),
        Block(NOTEBOOK.name, "python", "\n".join("".join(cell["source"]) for cell in cells)),
    ]


def commands_in(text):
    """The words after `posbias` of each command, also under a launcher."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "posbias" in words:
            yield words[words.index("posbias") + 1 :]


def rows_in_help():
    found = re.findall(r"^  (\w+) +(\{.*?\})$", TASK_ROWS, flags=re.S | re.M)
    return {task: json.loads(text) for task, text in found}


def write_readers_files(count=40):
    """One file serves both `qa` and `choice`. Its rows are those of the help, made different from each other."""
    rows = rows_in_help()
    qa, choice, judge = rows["qa"], rows["choice"], rows["judge"]
    questions = [
        {**choice, **qa, "question": f"Who built mill {n}?", "answers": [f"guild {n}"]}
        | {"documents": [f"Guild {n} built mill {n}.", *(f"It rains on day {n}.{k}." for k in range(4))]}
        for n in range(count)
    ]
    texts = [{"text": text} for text in re.findall(r".{1500}", " ".join(_built_in().split()))[:count]]
    for name, content in (("questions.jsonl", questions), ("corpus.jsonl", texts), ("wikipedia-en.jsonl", texts)):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in content))
    tools = [{"name": f"mill{n}", "description": f"Start mill {n}."} for n in range(8)]
    Path("tools.json").write_text(json.dumps({"tools": tools}))
    others = {
        "log.jsonl": [{name: row[name] for name in ("question", "documents")} for row in questions],
        "requests.jsonl": [{"question": f"Grind {n} sacks.", "tool": f"mill{n % 8}"} for n in range(count)],
        "chats.jsonl": [{"prompt": f"Is mill {n} open?", "response": "It is."} for n in range(count)],
    }
    for name, content in others.items():
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in content))
    Path("pairs.json").write_text(json.dumps([{**judge, "input": f"Name metal {n}."} for n in range(count)]))
    Path("docs").mkdir()
    for n in range(count):
        Path(f"docs/{n}.md").write_text(
            f"The mill on lane m{n} was built in {1700 + n}, and it ground all of our wheat."
        )
    Path("prompt.txt").write_text("{context}\n\n{question}")
    Path("new-prompt.txt").write_text("{question}\n\n{context}\n\n{question}")
    Path("examples").symlink_to(ROOT / "examples")


def _built_in():
    from pydoc_data.topics import topics

    return "".join(topics.values())


def readers_names(name):
    """What the blocks of Python take for granted."""
    from langchain_core.documents import Document

    from tests.training.test_trainer import trainer_of

    model, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("Here is a sentence.", return_tensors="pt")
    return {
        "model": model,
        "tokenizer": tokenizer,
        "inputs": inputs,
        "batches": [inputs["input_ids"]],
        "optimiser": torch.optim.SGD(model.parameters(), 1e-6),
        "trainer": trainer_of(model, "trainer", max_steps=1, per_device_train_batch_size=1),
        "question": "Who built the mill?",
        "ranked": ["best", "second", "third"],
        "documents": [Document(text) for text in ("best", "second", "third")],
        "my_chain": SimpleNamespace(invoke=lambda given: given["context"][0]),
    }


def shrunk(name, model_for, most):
    """The function of a command, with the model that `model_for` gives and with no count above that in `most`."""
    function = getattr(posbias, name)

    def call(*values, **options):
        bound = signature(function).bind(*values, **options)
        bound.apply_defaults()
        given = bound.arguments
        if "model" in given and name != "predict" and not given.get("base_url"):
            given["model"] = model_for(given["model"], name)
        if given.get("tokenizer"):
            given["tokenizer"] = model_for(given["tokenizer"], name)
        for key in most.keys() & given.keys():
            if given[key] is not None:
                given[key] = min(check_length(key, given[key], least=0), most[key])
        if name in ("retrieve", "fix"):
            given.update(trials=most["trials"], max_new_tokens=most["reply"], items=None if given["data"] else 5)
        if name == "study":
            models = [model_for(one, name) for one in listed(given["models"]) or ["MODEL"]]
            given.update(models=models, data=[], lengths=[most["length"] // 2, most["length"]], prompts=2)
            given.update(config=None if given["config"] is None else _smaller_study(given["config"]))
        return function(*bound.args, **bound.kwargs)

    return call


def _smaller_study(config):
    """Without the sections that give a table its own models and data."""
    Path("study.toml").write_text(Path(config).read_text().partition("[table.")[0])
    return "study.toml"
