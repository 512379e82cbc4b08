"""posbias removes only what it wrote, and an old result stays until the new one is complete."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posbias
from tests.fixing.small import build, fix, force, small
from tests.mock_server import error, serving
from tests.release.runs import reader
from tests.test_release import inside  # noqa: F401
from tests.tiny_models import texts

PLAIN = {"summary.json", "rows.npz", "report.html", "profiles.csv"}


def contents(folder):
    """Without the files that a run keeps for itself."""
    paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: p.read_bytes() for name, p in paths.items() if ".posbias." not in name and "progress." not in name}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the user's {name}")
    return {name: (folder / name).read_bytes() for name in names}


def fix_prompt(out, **options):
    return posbias.fix(reader, task="kv", items=4, trials=10, out=out, quiet=True, **options)


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("posbias.render.html.as_html", lambda page: page.title)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed")
    with pytest.MonkeyPatch.context() as patch:
        small.__wrapped__(patch)
        force(patch, "lora")
        fix(folder, steps=1, max_harm=10)
    assert (folder / "model" / "model.safetensors").exists()
    return folder


@pytest.fixture
def out(fixed, tmp_path):
    return Path(shutil.copytree(fixed, tmp_path / "out"))


THEIRS = ("model/mine.gguf", "corrections/rows.jsonl", "corrections/lora/notes.txt", "table3.csv", "rollout.yaml")


def test_overwriting_removes_all_of_the_old_result_and_nothing_else(out):
    posbias.report(out, figures="svg")
    theirs = put(out, *THEIRS, "figures/mine.svg", "model/generation_config.json")  # the last one is edited
    posbias.predict(layers=2, out=out, overwrite=True)
    assert contents(out).keys() == PLAIN | theirs.keys() and theirs.items() <= contents(out).items()


@pytest.mark.parametrize("name", ["fix", "fix-prompt", "train", "study", "retrieve-qa", "profile"])
def test_of_a_releases_result_only_the_names_that_it_wrote_are_removed(name, inside):  # noqa: F811
    folder = Path("runs", name)
    theirs = put(folder, "model/mine.gguf", "models/mine/config.json", "cells/notes.txt", "table9.md", "rollout.yaml")
    posbias.predict(layers=2, out=folder, overwrite=True)
    assert contents(folder).keys() == PLAIN | theirs.keys()


def test_a_file_of_the_users_that_has_the_name_of_a_new_one_is_not_replaced_and_nothing_is_lost(out):
    theirs = put(out, "corrections/fewer/correction.json")
    before = contents(out)
    with pytest.raises(posbias.InputError, match=r"fewer.correction\.json.*without `overwrite=True`"):
        fix_prompt(out, overwrite=True)
    assert contents(out) == before and theirs.items() <= before.items()
    (out / "corrections/fewer/correction.json").unlink()
    assert fix_prompt(out).kind == "fix" and not (out / "model").exists()


def test_a_linked_folder_and_a_record_that_points_outside_are_left_alone(out, tmp_path):
    (out / "model").rename(tmp_path / "moved")
    (out / "model").symlink_to(tmp_path / "moved")
    outside = {**put(tmp_path, "outside.txt"), **{f"moved/{k}": v for k, v in contents(tmp_path / "moved").items()}}
    record = json.loads((out / ".posbias.files").read_text())
    (out / ".posbias.files").write_text(json.dumps({**record, "../outside.txt": "", str(tmp_path / "outside.txt"): ""}))
    posbias.predict(layers=2, out=out, overwrite=True)
    assert outside.items() <= contents(tmp_path).items()


def adapter_on(base, folder):
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    return folder


def link_to(target, path):
    path.symlink_to(target)
    return path


INSIDE = {
    "model": lambda out: posbias.fix(shutil.copytree(out / "model", out / "model" / "original"), **again(out)),
    "adapter's base": lambda out: posbias.fix(adapter_on(out / "model", out.with_name("adapter")), **again(out)),
    "linked model": lambda out: posbias.profile(link_to(out / "model", out.with_name("link")), **again(out)),
    "loaded model": lambda out: posbias.train(build().from_pretrained(out / "model"), **again(out)),
    "data": lambda out: posbias.retrieve(str, task="qa", data=out / "rows.jsonl", **again(out)),
    "template": lambda out: posbias.retrieve(str, template=out / "accuracy.csv", **again(out)),
    "correction": lambda out: posbias.adjoint(build(), correction=out / "corrections" / "lora", **again(out)),
    "study": lambda out: posbias.study(models=str(out / "model"), **again(out)),
    "result": lambda out: posbias.predict(mixing_from=out, **again(out)),
}


def again(out):
    return {"out": out, "overwrite": True}


@pytest.mark.parametrize("command", INSIDE.values(), ids=INSIDE)
def test_an_input_inside_the_output_is_refused_before_any_work(command, out):
    before = contents(out)
    with pytest.raises(posbias.InputError, match="lies in the output folder"):
        command(out)
    assert before.items() <= contents(out).items() and not (out / "progress.npz").exists()


def test_an_overwrite_that_fails_leaves_the_old_result_whole(out, small, monkeypatch):
    before = contents(out)
    with serving() as server, pytest.raises(posbias.InputError, match="wants a key"):
        server.respond = lambda prompt: error(401)
        posbias.fix("m", base_url=server.url, quiet=True, **again(out))
    assert contents(out) == before and not (out / "progress.npz").exists()
    force(monkeypatch, "gains")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("posbias.runs.run.Run.finish", interrupt)
        fix(out, method="gains", steps=1, max_harm=10, overwrite=True)
    assert contents(out) == before and posbias.load(out).to_dict()["chosen"] == "lora"
    monkeypatch.setattr("posbias.fixing.fit.fitting.Fit.fit", pytest.fail)
    fix(out, method="gains", steps=1, max_harm=10)
    after = contents(out)
    assert [name for name in after if name.endswith("correction.json")] == ["corrections/gains/correction.json"]
    assert after["model/model.safetensors"] != before["model/model.safetensors"]


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_saving_a_result_into_its_own_folder_keeps_its_model(out):
    before = contents(out).keys()
    posbias.load(out).save(out)
    assert contents(out).keys() == before


def test_a_report_replaces_no_figure_of_the_users(out, tmp_path):
    for folder in (out, tmp_path / "other"):
        theirs = put(folder, "figures/accuracy.svg")
        with pytest.raises(posbias.InputError, match=r"accuracy\.svg"):
            posbias.report(out, figures="svg", out=folder)
        assert theirs.items() <= contents(folder).items()


def test_a_studys_cells_are_replaced_together(model_folder, corpus, tmp_path, monkeypatch):
    options = {"models": model_folder, "data": corpus, "tables": 3, "prompts": 2, "dtype": "float32", "quiet": True}
    posbias.study(lengths=8, out=tmp_path, **options)
    (cell,) = (tmp_path / "cells").iterdir()
    theirs, before = put(tmp_path, f"cells/{cell.name}/notes.txt"), contents(tmp_path)
    with pytest.raises(posbias.PosbiasError, match="Every cell failed"):
        posbias.study(lengths=10**6, **again(tmp_path), **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("posbias.influence.papers.study.command.summarise", interrupt)
        posbias.study(lengths=9, **again(tmp_path), **options)
    assert contents(tmp_path) == before
    (new,) = posbias.study(lengths=9, out=tmp_path, **options).to_dict()["cells"]
    cells = {name for name in contents(tmp_path) if name.startswith("cells/")}
    assert cells == {f"{new['folder']}/{name}" for name in PLAIN} | theirs.keys()


def test_training_again_keeps_the_users_files_among_its_models(model_folder, tmp_path):
    options = {"steps": 1, "batch_size": 2, "length": 16, "prompts": 2, "data": texts(40), "quiet": True}
    posbias.train(model_folder, remedy="reweight", out=tmp_path, **options)
    theirs = put(tmp_path, "models/baseline/mine.gguf", "models/reweight/notes.txt", "checkpoints/mine.pt")
    posbias.train(model_folder, remedy="none", **again(tmp_path), **options)
    assert theirs.items() <= contents(tmp_path).items()
    assert contents(tmp_path / "models" / "reweight").keys() == {"notes.txt"}


class Killed(BaseException):
    pass


@contextmanager
def stopping_at(step, stop):
    """At that change to the file system. After a kill, no later change happens either."""
    steps = iter(range(step, -(10**6), -1))

    def guarded(change):
        def guard(*arguments, **options):
            if (left := next(steps)) == 0 or (left < 0 and stop is Killed):
                raise stop
            return change(*arguments, **options)

        return guard

    with pytest.MonkeyPatch.context() as patch, suppress(Killed, KeyboardInterrupt, posbias.PosbiasError):
        for name in ("replace", "unlink", "rmdir", "mkdir"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


NAMES = st.builds(
    "/".join,
    st.lists(
        st.sampled_from(
            ["model", "corrections", "both_ends", "lora", "correction.json", "candidates.csv", "a.partial"]
        ),
        min_size=1,
        max_size=3,
    ),
)


@settings(max_examples=60)
@given(st.lists(NAMES, max_size=4), st.integers(0, 75), st.sampled_from([Killed, KeyboardInterrupt, OSError]))
def test_no_foreign_file_changes_and_one_result_is_whole_wherever_a_run_stops(fixed, names, step, stop):
    with tempfile.TemporaryDirectory() as scratch:
        out, theirs = Path(shutil.copytree(fixed, Path(scratch, "out"))), {}
        for name in names:
            with suppress(OSError):  # a file is in the way
                theirs.update({} if (out / name).exists() else put(out, name))
        before = contents(out)
        with stopping_at(step, stop):
            fix_prompt(out, method="both_ends", positions=2, overwrite=True)
        assert theirs.items() <= contents(out).items()
        if not posbias.load(out).to_dict().get("by_prompt"):
            assert {name: content for name, content in contents(out).items() if name in before} == before
        posbias.predict(layers=2, **again(out))
        left = {name: content for name, content in contents(out).items() if not Path(name).name.startswith(".")}
        assert theirs.items() <= left.items() and left.keys() == PLAIN | theirs.keys()
