import gc
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import posbias.runs.report  # noqa: F401 - imported under a test's patch, it would keep the stand-in for as_html
from posbias.render.figures import as_bytes
from posbias.runs.result import Result, summary_of
from tests import schema
from tests.tiny_models import LATELY_ROUTED, is_routed, texts, tiny, tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--device", default="simulated", help="where the tests in tests/on_device run")


def pytest_collection_modifyitems(items):
    """The files that take longest start first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_weights", "test_real_servers", "test_runs", "test_manual"))


def pytest_runtest_setup(item):
    family = item.callspec.params.get("family") if hasattr(item, "callspec") else None
    if family in LATELY_ROUTED and not is_routed(family):
        pytest.skip("this version of transformers does not send the family through its attention interface")


@pytest.fixture(scope="session", autouse=True)
def every_result_is_as_documented():
    def checked(summary, measured):
        result = Result(summary, measured)
        schema.check(summary_of(result), result.rows)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("posbias.runs.run.Result", checked)
        yield


@pytest.fixture(scope="module", autouse=True)
def the_collector_skips_what_is_imported():
    """Going through the objects of torch and transformers again and again would take a quarter of the time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def each_kind_of_figure_is_drawn_once_in_a_file(request):
    """Drawing takes longer than most runs do. The tests of the reports draw every figure."""
    drawn = {}

    def once(figure, form):
        kind = figure.name, re.sub(r"\d", "", figure.caption), len(figure.panels)
        if kind not in drawn:
            drawn[kind] = as_bytes(figure, form)
        return drawn[kind]

    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem != "test_results":
            patch.setattr("posbias.render.html.as_bytes", once)
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside the checkout, in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-llama")
    tiny("llama").save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "texts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts(400)))
    return str(path)


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    """Where a run without a folder keeps its replies. They stay there if it fails."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit code, output and messages."""
    import logging

    from posbias.cli.main import main

    log = logging.getLogger("posbias")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["posbias", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it as ignored


def without_torch(code):
    """Run Python in which importing torch fails, and return its output."""
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
