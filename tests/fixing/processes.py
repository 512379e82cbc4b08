"""A fix in two processes, each in a folder of its own, against one process that takes the lessons of both."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import posbias
from posbias.corrections import load
from posbias.fixing.fit.objective import Objective
from tests.fixing.small import SMALL, build, force, shrink
from tests.runs.test_runs import LOOPBACK, TORCHRUN
from tests.tiny_models import tokenizer

OPTIONS = {**SMALL, "max_new_tokens": 2, "items": 3, "max_harm": 10, "method": "lora,question_first"}


def job(root, device):
    from torch.distributed.tensor import DTensor

    patch, parts, shares = pytest.MonkeyPatch(), Objective.parts, set()
    shrink(patch)
    force(patch, "lora")
    os.chdir(Path(root, os.environ["RANK"]))

    def watched(objective, model, *more):
        weight = model.model.layers[0].mlp.up_proj.weight
        shares.add(weight.to_local().numel() / weight.numel() if isinstance(weight, DTensor) else 1)
        return parts(objective, model, *more)

    patch.setattr(Objective, "parts", watched)
    posbias.fix(Path(root, "llama"), out="ddp", device=device, **OPTIONS)
    assert shares == {1}
    posbias.fix(Path(root, "llama"), out="fsdp", device_map="auto", **OPTIONS)
    assert shares == {1, 0.5}


def assert_two_processes_fit(root, monkeypatch, device):
    for part in (build(), tokenizer()):
        part.save_pretrained(root / "llama")
    for rank in "01":
        (root / rank).mkdir()
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    variables = {**LOOPBACK, **hidden, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [*TORCHRUN, "-m", __name__, root, device]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=400)
    assert done.returncode == 0 and not any((root / "1").iterdir()), done.stderr

    def of_both(objective, model, term, step, _, parts=Objective.parts):
        pairs = zip(*(parts(objective, model, term, step, rank) for rank in (0, 1)), strict=True)
        return [lambda pair=pair: (pair[0]() + pair[1]()) / 2 for pair in pairs]

    monkeypatch.setattr(Objective, "parts", of_both)
    force(monkeypatch, "lora")
    one = posbias.fix(root / "llama", out=root / "one", device=device, **OPTIONS)
    expected = load(root / "one/corrections/lora")._method.values
    for way in ("ddp", "fsdp"):
        two, values = posbias.load(root / "0" / way), load(root / "0" / way / "corrections/lora")._method.values
        assert two.to_dict()["exported"] and two.to_dict()["settings"]["sharded"] == (way == "fsdp")
        for name, value in expected.items():
            np.testing.assert_allclose(values[name], value, atol=1e-3)
        for field in ("reply", "after/reply"):
            assert [row.get(field) for row in one.rows] == [row.get(field) for row in two.rows]


if __name__ == "__main__":
    job(*sys.argv[1:])
