"""Saved results and their reports."""

import json
import pickle
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import posbias
from posbias.render.page import Table
from posbias.render.tables import as_csv, as_latex, as_markdown
from tests.conftest import without_torch
from tests.models import run, tiny

FIXTURES = sorted((Path(__file__).parent / "results").glob("format*/*"))
NAME = '<script>alert(1)</script> $x^$ [bold] \x1b[2J "&'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = tiny("llama"), tmp_path_factory.mktemp("saved")
    model.name_or_path = NAME
    return run("profile", model, prompts=9, out=folder), folder


def test_there_is_a_fixture_of_every_kind():
    pages = Path(posbias.__file__).parent / "render" / "pages"
    assert {folder.name for folder in FIXTURES} == {page.stem for page in pages.glob("[a-z]*.py")}


def test_every_released_result_opens_and_redraws_without_torch(tmp_path):
    code = f"""import posbias, json
for folder in {list(map(str, FIXTURES))}:
    result = posbias.report(folder, out={str(tmp_path)!r} + '/' + '-'.join(folder.split('/')[-2:]))
    print(json.dumps([result.to_dict(), len(result.rows)]))"""
    for folder, line in zip(FIXTURES, without_torch(code).splitlines(), strict=True):
        summary, rows = json.loads(line)
        assert summary == json.loads((folder / "summary.json").read_text())
        assert rows == {"retrieve": 6, "fix": 176}.get(folder.name, summary.get("sample", {}).get("prompts", 0))
    assert len(list(tmp_path.glob("*/report.html"))) == len(FIXTURES) > 0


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
