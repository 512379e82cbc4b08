"""Saved results and their reports."""

import json
import pickle
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import posbias
from posbias.accuracy.columns import columns_in
from posbias.accuracy.retrieve import summary as retrieve
from posbias.accuracy.scores import Cell, Scores
from posbias.accuracy.tasks import TASKS
from posbias.fixing.candidates import Candidate
from posbias.fixing.summary import Evidence
from posbias.influence.intervene import summary as intervene
from posbias.influence.papers.adjoint import summary as adjoint
from posbias.influence.papers.birth import summary as birth
from posbias.influence.profile import summary as profile
from posbias.registry import FEATURES
from posbias.render.page import Table
from posbias.render.parts import number
from posbias.render.tables import as_csv, as_latex, as_markdown
from posbias.runs.result import summary_of
from posbias.runs.storage.folder import read_result
from posbias.runs.storage.rows import Measured
from posbias.runs.strict import strict
from posbias.stats.looks import Look
from posbias.training.monitor import summary as monitor
from posbias.training.train import summary as train
from tests.conftest import without_torch
from tests.tiny_models import run, tiny

FIXTURES = sorted((Path(__file__).parents[1] / "results").glob("format*/*"))
NAME = '<script>alert(1)</script> $x^$ [bold] \x1b[2J "&'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = tiny("llama"), tmp_path_factory.mktemp("saved")
    model.name_or_path = NAME
    return run("profile", model, prompts=9, out=folder), folder


def test_there_is_a_fixture_of_every_kind():
    assert {folder.name.partition("-")[0] for folder in FIXTURES} == set(FEATURES)


SHOWN = {
    "adjoint": lambda s: f"{s['imbalance']:.3g}",
    "birth": lambda s: f"{s['alpha']:.1%} of each layer",
    "check": lambda s: f"parameters {s['architecture']['parameters']:,}",
    "compare": lambda s: f"between the profiles is {s['distances']['profile']['predict']['w1']:.3f}",
    "compare-accuracy": lambda s: f"<td>{s['accuracies']['b']['changed']:.0%}",
    "fix-prompt": lambda s: f"Accuracy on the test trials is {s['before']['overall']:.0%}",
    "profile-hybrid": lambda s: f"<td>{100 * max(s['heads']['prefix_mass'][1], key=abs):+.2f}".replace("-", "−"),
    "retrieve-choice": lambda s: f"The model picks the letter B in {s['picks'][1]:.0%}",
    "fix": lambda s: f"Accuracy on the test trials is {s['before']['overall']:.0%}",
    "intervene": lambda s: f"<td>{s['scales'][1]['kl']:.3f}",
    "monitor": lambda s: f"<td>{s['history'][1]['recency_mass']:.1%}",
    "predict": lambda s: f"to {s['flatten']['w1_after']:.3f}.",
    "profile": lambda s: f"a W1 distance of {s['distances']['gradient']['adaptive']['w1']:.3f}",
    "retrieve": lambda s: f"<td>{s['log_probability'][1]:.2f}".replace("-", "−"),
    "study": lambda s: f"a W1 distance of {s['mean_w1']['adaptive']:.3f}",
    "train": lambda s: f"held-out loss of {s['runs']['baseline']['loss']:.3f}",
}


def test_every_released_result_is_redrawn_with_its_own_figures_without_torch(tmp_path):
    targets = {str(folder): str(tmp_path / f"{folder.parent.name}-{folder.name}") for folder in FIXTURES}
    without_torch(f"import posbias\nfor folder, out in {targets}.items(): posbias.report(folder, out=out)")
    for folder, target in targets.items():
        page, summary = Path(target, "report.html").read_text(), json.loads(Path(folder, "summary.json").read_text())
        assert ("<img" in page) == (summary["kind"] != "check")
        text = re.sub(r'src="[^"]*"', "", page)
        assert SHOWN[Path(folder).name](summary) in text and not re.search(r"\b(None|nan)\b", text), folder


def of_fix(measured, saved):
    settings, scores = saved["settings"], Scores()
    for row in measured.rows:
        cell, trial = Cell(slot=row.get("slot", 0)), row["index" if "text" in row["part"] else "document"]
        for column in columns_in(row):
            name = settings["chosen"] if column.name == "after" else column.name
            scores.add(row["part"], name, trial, cell, {"outcome": "wrong", "kl": 0, **row, **column.read(row)})
    tried = [Candidate(name) for name in settings["methods"] if scores.records("validation", name)]
    evidence = Evidence(scores, TASKS[settings["task"]], False, 0.01, settings["seed"])
    summary = evidence.summary(
        Candidate(saved["chosen"]), tried, {saved["chosen"]: Look(saved["trials"], 0.05, "trials")}
    )
    return {**summary, "candidates": {name: {**one, "cost": None} for name, one in summary["candidates"].items()}}


def of_retrieve(measured, saved):
    rows = [{"reasoned": False, "right_by": [], **row} for row in measured.rows]
    return retrieve.summarise(rows, TASKS[saved["settings"]["task"]], 0)


SUMMARISE = {
    "adjoint": lambda rows, s: adjoint.summarise(rows.rows, 0, 0),
    "birth": lambda rows, s: birth.summarise(
        rows.rows, 10, 0, s["dead_zone"]["layers"], {shot["step"]: shot["loss"] for shot in s["training"]}
    ),
    "fix": of_fix,
    "intervene": lambda rows, s: intervene.summarise(rows.rows, 0, [one["scale"] for one in s["scales"]], []),
    "monitor": lambda rows, s: monitor.summarise(rows.rows, 0),
    "profile": lambda rows, s: profile.summarise(rows, 10, 0, 0, s["layers"]["heads"], s["config"], relative=False),
    "retrieve": of_retrieve,
    "fix-prompt": of_fix,
    "profile-hybrid": lambda rows, s: profile.summarise(rows, 10, 0, 0, [0, 6, 0], s["config"], relative=False),
    "retrieve-choice": of_retrieve,
    "train": lambda rows, s: train.summarise(rows.rows, 0, s["settings"]["trained"]),
}


def numbers(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: found for name, item in items for key, found in numbers(item, (*path, name)).items()}
    return {path: value} if isinstance(value, float) else {}


@pytest.mark.parametrize("folder", [f for f in FIXTURES if f.name in SUMMARISE], ids=lambda folder: folder.name)
def test_the_rows_of_a_released_result_still_give_the_figures_that_it_saved(folder):
    summary, measured = read_result(folder)
    saved, again = numbers(summary), numbers(strict(SUMMARISE[folder.name](measured, summary)))
    both = sorted(saved.keys() & again.keys(), key=str)
    assert len(both) > 20 and {path for path in saved if path[0] in ("profiles", "accuracy", "before")} <= set(both)
    assert [again[path] for path in both] == pytest.approx([saved[path] for path in both], rel=1e-5, abs=1e-9)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({}, {"window": 8}, "lies later than in a"),
        ({"window": 8}, {}, "lies earlier than in a"),
        ({}, {}, "cannot be told from a"),
    ],
)
def test_a_comparison_says_which_way_influence_moved(first, second, words):
    a, b = (posbias.predict(layers=4, length=64, **options) for options in (first, second))
    for result in (a, b):  # predictions alone are compared by their reach
        summary_of(result)["profiles"]["gradient"] = result.profiles["gradient"] = result.profiles["predicted"]
    sentence = repr(posbias.compare(a, b, labels="a,b"))
    centres = [result.profiles["predicted"] @ np.linspace(0, 1, 64) for result in (a, b)]
    assert words in sentence and (first == second or f"by {abs(centres[1] - centres[0]):.1%} of" in sentence)


def test_a_comparison_says_when_influence_moved_to_the_middle():
    def result(profile):
        summary = {"kind": "predict", "settings": {}, "profiles": {"gradient": np.array(profile) / sum(profile)}}
        return posbias.Result(summary, Measured([]))

    u, flat = result([5, 5, 1, 1, 1, 1, 1, 1, 5, 5]), result([1] * 10)
    assert "more in the middle" in repr(posbias.compare(u, flat)) and "more at the ends" in repr(
        posbias.compare(flat, u)
    )


@pytest.mark.parametrize(("value", "form", "text"), [(-0.004, "+.0%", "0%"), (-0.3, "+.0f", "0"), (-10, "+.0f", "−10")])
def test_what_rounds_to_zero_has_no_sign(value, form, text):
    assert number(value, form) == text


def test_round_trip(saved, tmp_path):
    result, folder = saved
    loaded = posbias.load(folder)
    assert loaded.to_dict() == result.to_dict()
    np.testing.assert_equal(loaded.rows, result.rows)
    table = np.genfromtxt(folder / "profiles.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["adaptive"], result.profiles["adaptive"])
    assert (
        loaded.save(tmp_path).read_bytes()
        == loaded.save(tmp_path).read_bytes()
        == (folder / "report.html").read_bytes()
    )
    with pytest.raises(posbias.InputError, match="overwrite=True"):
        posbias.predict(layers=2).save(tmp_path)


def test_the_report_is_self_contained_and_text_stays_text(saved, cli, tmp_path):
    result, folder = saved
    tags, sources, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: (
        tags.append(tag),
        sources.extend(v for k, v in attributes if k in ("src", "href")),
    )
    parser.feed(page := (folder / "report.html").read_text())
    assert "script" not in tags and len(sources) == 4 and all(source.startswith("data:") for source in sources)
    assert page.index('class="verdict"') < page.index("<img") and "not task accuracy" in page
    assert "<script" not in result._repr_html_()
    code, out, _ = cli("report", folder, "--figures", "png,svg", "--figures", "pdf", "--out", tmp_path)
    assert code == 0 and "\x1b" not in out and "[bold]" in out
    heads = [(tmp_path / "figures" / f"mixing.{form}").read_bytes()[:4] for form in ("png", "svg", "pdf")]
    assert heads == [b"\x89PNG", b"<?xm", b"%PDF"]
    assert posbias.compare(result, result, labels=[NAME, "_b"]).save(tmp_path / "both").exists()


def test_exported_tables_keep_text_as_text():
    cells = ["=1+1", r"\input{x} 5%", "a|<b>", "-0.5"]
    table = Table(["a", "b", "c", "d"], [cells])
    assert as_csv(table.header, table.rows).splitlines()[1] == "'=1+1,\\input{x} 5%,a|<b>,-0.5"
    assert r"\textbackslash{}input\{x\} 5\%" in as_latex(table) and r"a\|\<b\>" in as_markdown(table)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("summary.json", lambda data: data[:-40], "damaged"),
        ("summary.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer format 2"),
        ("summary.json", lambda data: data.replace(b'"mixing"', b'"mixed"'), "damaged"),
        ("summary.json", lambda data: b"[]", "damaged"),
        ("rows.npz", lambda data: data[:-40], "damaged"),
        ("rows.npz", lambda data: data[:400] + b"abcd" + data[404:], "damaged"),
        ("rows.npz", lambda data: pickle.dumps(Trap()), "damaged"),
    ],
)
def test_damaged_and_newer_results_are_named(name, change, words, saved, tmp_path):
    folder = Path(shutil.copytree(saved[1], tmp_path / "copy"))
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(posbias.InputError, match=words):
        posbias.load(folder)


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_every_result_gives_a_tidy_table(folder):
    result = posbias.load(folder)
    table = result.to_pandas()
    assert (
        len(table)
        and table.columns.is_unique
        and not any(isinstance(cell, dict | np.ndarray) for cell in table.iloc[0])
    )
    if folder.name in ("profile", "predict", "birth", "adjoint", "train", "compare"):
        assert {name: list(rows["share"]) for name, rows in table.groupby("profile")} == {
            name: list(shares) for name, shares in result.profiles.items()
        }
        assert all(list(rows["position"]) == list(range(1, len(rows) + 1)) for _, rows in table.groupby("profile"))
    if folder.name == "retrieve":
        assert list(table.groupby("slot")["score"].mean()) == result.to_dict()["accuracy"]
    if folder.name == "fix":
        before = table.query("part == 'test' and candidate == 'none'").groupby("slot")["score"].mean()
        assert list(before) == result.to_dict()["before"]["accuracy"]


@pytest.mark.parametrize("folder", [f for f in FIXTURES if f.name != "check"], ids=lambda folder: folder.name)
def test_every_result_draws_into_the_callers_axes(folder):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert posbias.load(folder).plot(ax=right) is figure and not left.has_data()
    assert any(axes.has_data() for axes in (*figure.axes, *right.child_axes))
