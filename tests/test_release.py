"""The promises to users of a release: their programs keep working, and their saved runs can be extended."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

import posbias
from tests import oracle
from tests.release import interface, runs

RELEASES = sorted(path.parent for path in (Path(__file__).parent / "release").glob("*/interface.json"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def recorded(release, part):
    return json.loads((release / "interface.json").read_text())[part]


@every_release
def test_every_public_name_and_argument_is_still_there(release):
    now = interface.python()
    for name, old in recorded(release, "python").items():
        assert name in now
        if old is None:
            continue
        assert [p for p in old if p not in now[name]] == [], name
        by_position = [p for p in old if "POSITIONAL" in p["kind"]]
        assert now[name][: len(by_position)] == by_position, name
        assert not [p for p in now[name] if p not in old and p["default"] == "required" and "VAR" not in p["kind"]]


@every_release
def test_every_flag_is_parsed_as_it_was(release):
    now = interface.flags()
    for command, old in recorded(release, "flags").items():
        assert {flag: now[command].get(flag) for flag in old} == old, command
        assert not [flag for flag, parsed in now[command].items() if flag not in old and parsed["required"]]


@pytest.fixture
def inside(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))


@every_release
@pytest.mark.parametrize("name", runs.RUNS)
def test_a_saved_run_is_extended_and_keeps_its_rows(name, inside):
    old = posbias.load(f"runs/{name}")
    new = runs.RUNS[name](5, out=f"runs/{name}")
    assert len(new.rows) == len(old.rows) * 5 // 2
    for before, after in zip(old.rows, new.rows, strict=False):
        np.testing.assert_equal({key: after[key] for key in before}, before)
    assert set(old.to_dict()) <= set(new.to_dict())
    assert new.to_dict()["settings"].get("kernel") == old.to_dict()["settings"].get("kernel")
    assert len(runs.RUNS[name](6, out=f"runs/{name}").rows) == len(old.rows) * 3


first_release = pytest.mark.parametrize("release", [Path(__file__).parent / "release" / "ecf125e"], ids=["ecf125e"])


@first_release
def test_an_extended_run_keeps_its_scorer_and_its_influence_target(inside):
    extended = runs.RUNS["retrieve-kv"](5, out="runs/retrieve-kv")
    assert extended.to_dict()["settings"]["scorer"] == "study"
    assert [row["score"] for row in extended.rows] == [row["answers"][0] in row["reply"] for row in extended.rows]
    row = runs.RUNS["retrieve-local"](3, out="runs/retrieve-local").rows[-1]
    oracle.assert_close(row["gradient"], oracle.gradient(AutoModelForCausalLM.from_pretrained("model"), row["tokens"]))


@first_release
def test_an_unfinished_run_is_resumed(inside):
    assert len(runs.RUNS["retrieve-qa"](3, out="unfinished").rows) == 9


@first_release
@pytest.mark.parametrize("name", runs.WRONG)
def test_a_run_with_wrong_prompts_is_refused_with_the_reason_and_still_opens(name, inside):
    with pytest.raises(posbias.InputError, match="chose the wrong documents"):
        runs.WRONG[name](3, out=f"runs/{name}")
    assert len(posbias.report(f"runs/{name}").rows) == 6
