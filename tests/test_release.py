"""The promises to users of a release: their programs keep working, and their saved runs open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import posbias
from tests.release import interface, runs

RELEASES = sorted(path.parent for path in (Path(__file__).parent / "release").glob("*/interface.json"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
LATEST = Path(__file__).parent / "release" / "bc25399"
NEVER_DOCUMENTED = {("report", "--format"), ("study", "--model"), ("study", "--length")}
NEW_DEFAULTS = {"api_key_env": "None", "trials": "None", "concurrency": "None"}
NEW_WEIGHTS = {"posbias.training.balance": "0.0003", "posbias.training.observe": "0.0002"}
"""CHANGELOG.md has the upgrade step for each."""


def recorded(release, part):
    return json.loads((release / "interface.json").read_text())[part]


@every_release
def test_every_public_name_and_argument_is_still_there(release):
    now = interface.python()
    for name, old in recorded(release, "python").items():
        assert name in now
        if old is None:
            continue
        defaults = NEW_DEFAULTS | ({"weight": NEW_WEIGHTS[name]} if name in NEW_WEIGHTS else {})
        old = [{**p, "default": defaults.get(p["name"], p["default"])} for p in old]
        assert [p for p in old if p not in now[name]] == [], name
        by_position = [p for p in old if "POSITIONAL" in p["kind"]]
        assert now[name][: len(by_position)] == by_position, name
        assert not [p for p in now[name] if p not in old and p["default"] == "required" and "VAR" not in p["kind"]]


@every_release
def test_every_flag_is_parsed_as_it_was(release):
    """A flag that is left out takes the default of its function, which the test above holds."""
    now = interface.flags()
    for command, old in recorded(release, "flags").items():
        for flag, was in old.items():
            if (command, flag) not in NEVER_DOCUMENTED:
                parsed = now[command][flag]
                assert (parsed["switch"], parsed["required"]) == (was["switch"], was["required"]), (command, flag)
                assert parsed["repeats"] or not was["repeats"], (command, flag)
        assert not [flag for flag, parsed in now[command].items() if flag not in old and parsed["required"]]


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """A copy of the latest release's folders. Where only a file's name was recorded, it holds that name."""
    monkeypatch.chdir(shutil.copytree(LATEST, tmp_path / "copy"))
    for path in map(Path, json.loads(Path("files.json").read_text())):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(path.name)


@every_release
def test_every_saved_run_opens_whole(release):
    folders = list(release.glob("runs/*"))
    for folder in folders:
        result = posbias.load(folder)
        assert result.to_dict() == json.loads((folder / "summary.json").read_text()) and result.kind in repr(result)
    assert len(folders) >= 12


@pytest.mark.parametrize("name", ["profile", "retrieve-qa", "fix-prompt"])
def test_a_run_by_other_rules_is_not_extended_and_still_opens(name, inside):
    before = posbias.load(f"runs/{name}").to_dict()
    with pytest.raises(posbias.InputError, match="cannot be extended"):
        runs.RUNS[name](3, out=f"runs/{name}")
    assert posbias.load(f"runs/{name}").to_dict() == before


@pytest.mark.parametrize("name", ["profile", "intervene", "adjoint", "birth", "retrieve-local"])
def test_the_same_seed_gives_the_numbers_of_the_release(name, inside, monkeypatch):
    monkeypatch.setattr("posbias.accuracy.retrieve.prompts.grouped", lambda trials, _: trials)  # the release's prompts
    old, new = posbias.load(f"runs/{name}"), runs.RUNS[name](2)
    assert old.profiles and new.profiles.keys() - {"token_energy"} == old.profiles.keys()
    for key, profile in old.profiles.items():
        np.testing.assert_allclose(new.profiles[key], profile, rtol=1e-3, atol=1e-7)
    assert [row.get("reply") for row in new.rows] == [row.get("reply") for row in old.rows]
