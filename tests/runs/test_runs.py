"""Stopping, resuming, extending and sharing runs."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import posbias
from posbias.runs.progress import Pace
from posbias.runs.run import Run, started
from posbias.runs.storage import names
from posbias.runs.storage.rows import Measured, read_rows
from posbias.training.train.search import DIVERGED
from tests.conftest import heed_ctrl_c
from tests.tiny_models import run, texts, tiny

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nnodes=1",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def findings(result):
    return {key: value for key, value in result.to_dict().items() if key != "settings"}


def saved_rows(folder):
    try:
        return len(read_rows(folder / names.PROGRESS)[0].rows)
    except posbias.InputError:
        return 0


def start_and_wait_for_rows(command, folder, more_than=0):
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    )
    deadline = time.monotonic() + 200
    while saved_rows(folder) <= more_than:
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"no rows were saved: {process.communicate()[1]}")
        time.sleep(0.01)
    return process


def test_real_kills_a_second_writer_and_another_process_count(model_folder, corpus, tmp_path):
    options = {"data": corpus, "length": 16, "prompts": 80, "batch_size": 1, "dtype": "float32"}
    flags, options["ablations"] = [*(f"--{k.replace('_', '-')}={v}" for k, v in options.items()), "--ablations"], True
    arguments = ["-m", "posbias", "profile", model_folder, *flags, "--out", str(tmp_path), "--json"]
    for stop, code in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        with start_and_wait_for_rows([sys.executable, *arguments], tmp_path, saved_rows(tmp_path)) as process:
            with pytest.raises(posbias.InputError, match="Another run is writing"):
                posbias.profile(model_folder, **options, out=tmp_path)
            process.send_signal(stop)
            assert "Traceback" not in process.communicate()[1] and process.returncode == code
    assert 0 < saved_rows(tmp_path) < 80
    with pytest.raises(posbias.InputError, match="unfinished"):
        posbias.load(tmp_path)
    done = subprocess.run([*TORCHRUN, *arguments], capture_output=True, text=True, env=LOOPBACK, timeout=300)
    assert done.returncode == 0 and "Resuming after" in done.stderr, done.stderr
    resumed, unbroken = json.loads(done.stdout), posbias.profile(model_folder, **options).to_dict()
    for name, profile in unbroken["profiles"].items():
        np.testing.assert_allclose(resumed["profiles"][name], profile, rtol=1e-5)
    assert resumed["ablations"]["ladder"]["combined"] == pytest.approx(
        unbroken["ablations"]["ladder"]["combined"], rel=1e-3
    )


COMMANDS = {
    "profile": {"blank_out": True, "blank_out_prompts": 2},
    "intervene": {},
    "adjoint": {"rate": True, "observability": True},
    "birth": {"steps": 2, "pretrained": True},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_interruption_resumes_to_the_same_result(command, tmp_path, monkeypatch):
    model, add, added = tiny("gpt2"), Run._add, []
    options = {"prompts": 4, "length": 8, "batch_size": 2, **COMMANDS[command]}
    unbroken = run(command, model, **options)

    def add_then_stop(*arguments):
        added.append(add(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_add", add_then_stop)
    for _ in range(20):
        try:
            resumed = run(command, model, out=tmp_path, **options)
            break
        except KeyboardInterrupt:
            assert (tmp_path / names.PROGRESS).exists()
    assert len(added) >= 2 and findings(resumed) == findings(unbroken)


def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch):
    model, options = tiny("llama"), {"data": texts(4), "batch_size": 2, "rollout": False}
    small, expected = run("profile", model, prompts=2, **options), run("profile", model, prompts=4, **options)
    monkeypatch.setattr("posbias.render.html.as_html", lambda page: "page")
    rename, failures = Path.replace, 0
    for allowed in range(16):
        out, left = tmp_path / str(allowed), iter(range(allowed))
        small.save(out)

        def failing(path, target, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                run("profile", model, prompts=4, out=out, **options)
            except posbias.PosbiasError as error:
                failures += "No space left" in str(error)
        kept = posbias.load(out)
        assert findings(kept) == findings({2: small, 4: expected}[len(kept.rows)])
        assert findings(run("profile", model, prompts=4, out=out, **options)) == findings(expected)
    assert 5 < failures < 16


def test_adding_a_row_does_not_copy_the_others():
    """Copying them would make a run's time quadratic in its rows."""
    with started("test", {}, out=None, overwrite=False, quiet=True) as one:
        lists = []
        one.measure([{}] * 5, lambda _: lists.append(one.rows) or Measured([{"x": 1}]), gives="x", batch_size=1)
    assert all(rows is one.rows for rows in lists) and len(one.rows) == 5


def test_ctrl_c_while_rows_are_added_does_not_part_them_from_their_sums(tmp_path, monkeypatch):
    def interrupted(rows, changed):
        monkeypatch.undo()
        rows.append(changed[0])
        raise KeyboardInterrupt

    monkeypatch.setattr("posbias.runs.run.place_rows", interrupted)
    with pytest.raises(KeyboardInterrupt), started("test", {}, out=tmp_path, overwrite=False, quiet=True) as one:
        one.measure([{}] * 4, lambda _: Measured([{"x": 1}] * 2, {"x": np.array(2)}), gives="x", batch_size=2)
    saved = read_rows(tmp_path / names.PROGRESS)[0]
    assert len(saved.rows) == saved.sums["x"] == 2


def test_changes_are_refused_until_overwritten(tmp_path):
    model = tiny("llama")
    run("profile", model, out=tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    refusals = [
        ({"length": 20}, "length was 19 and is now 20"),
        ({"dtype": "bfloat16"}, "dtype was"),
        ({"kernel": "attention"}, "kernel was"),
        ({"data": texts(3, seed=1)}, "other data"),
        ({"prompts": 2}, "holds 3 prompts"),
        ({"model": tiny("llama", seed=1)}, "weights was"),
        ({"command": "adjoint"}, "result of `posbias profile`"),
    ]
    for changes, words in refusals:
        with pytest.raises(posbias.InputError, match=words):
            run(**{"command": "profile", "model": model, "out": tmp_path, **changes})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    run("profile", model, length=20, out=tmp_path, overwrite=True)
    assert len(posbias.load(tmp_path).profiles["gradient"]) == 20


@pytest.mark.parametrize("theirs", [["notes.txt"], ["summary.json"], ["rows.npz", "summary.json"], ["progress.npz"]])
def test_a_folder_that_holds_something_else_is_never_touched(theirs, tmp_path):
    for name in theirs:
        (tmp_path / name).write_text("{}")
    with pytest.raises(posbias.InputError, match="not a posbias result"):
        run("profile", tiny("llama"), out=tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == theirs


def test_automatic_choices_are_reused(tmp_path, monkeypatch):
    model = tiny("llama")
    monkeypatch.setattr(
        "posbias.influence.measuring.try_bfloat16", lambda *_, **__: {"dtype": "bfloat16", "reason": "a test"}
    )
    run("profile", model, dtype="auto", out=tmp_path)
    monkeypatch.setattr("posbias.influence.measuring.try_bfloat16", pytest.fail)
    extended = run("profile", model, prompts=5, dtype="auto", out=tmp_path)
    assert (len(extended.rows), extended.to_dict()["settings"]["dtype"]) == (5, "bfloat16")
    named = run("profile", model, prompts=6, dtype="bfloat16", out=tmp_path).to_dict()["settings"]
    assert (named["prompts"], named["dtype"], named["dtype_reason"]) == (6, "bfloat16", "a test")
    with pytest.raises(posbias.InputError, match='dtype was "bfloat16"'):
        run("profile", model, prompts=6, dtype="float32", out=tmp_path)


def test_training_under_the_launcher(tmp_path):
    flags = ["--remedy", "balance,reweight", "--steps", "3", "--length", "16", "--prompts", "8", "--batch-size", "2"]
    command = [*TORCHRUN, "-m", "posbias", "train", *flags, "--out", str(tmp_path), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=LOOPBACK, timeout=300)
    assert done.returncode == 0, done.stderr
    shared = json.loads(done.stdout)
    alone = posbias.train(remedy="reweight", steps=3, length=16, prompts=8, batch_size=4, quiet=True).to_dict()
    assert shared["settings"]["processes"] == 2
    assert shared["runs"]["balance"]["imbalance"] < shared["runs"]["baseline"]["imbalance"]
    assert shared["runs"]["reweight"]["weights"] == pytest.approx(alone["runs"]["reweight"]["weights"], rel=1e-3)
    assert shared["runs"]["baseline"]["loss"] == pytest.approx(alone["runs"]["baseline"]["loss"], rel=1e-3)


DIVERGING = """
import os
import sys

import posbias
from posbias.training.train import experiment

plain = experiment._remedy


def remedy(name, model, strength, *more):
    if strength == 0.0003 and os.environ["RANK"] == "1":
        model.lm_head.register_forward_hook(lambda _, __, logits: logits * float("nan"))
    return plain(name, model, strength, *more)


experiment._remedy, experiment.mean_loss = remedy, lambda *_: 99.0
posbias.train(steps=1, length=12, prompts=8, batch_size=2, out=sys.argv[1], quiet=True)
"""


def test_the_search_goes_on_when_one_process_diverges(tmp_path):
    (script := tmp_path / "diverging.py").write_text(DIVERGING)
    done = subprocess.run([*TORCHRUN, script, tmp_path / "out"], capture_output=True, env=LOOPBACK, timeout=300)
    assert done.returncode == 0, done.stderr
    tried = posbias.load(tmp_path / "out").to_dict()["settings"]["tried"]["balance"]
    assert [one["loss_change"] == DIVERGED for one in tried] == [True, False, False, False]


def test_the_time_left_leaves_out_a_slow_start():
    pace = Pace(0, 0)
    assert [pace.seconds_left(now, done, 100) for now, done in ((10, 4), (12, 8), (16, 16))] == [None, None, 42]
    assert Pace(0, 2).seconds_left(300, 3, 5) == 600
