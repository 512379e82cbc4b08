"""The default `posbias fix` against that of the release, which is taken from this clone's history.

The two proofs have different trials, so both exports are then asked the same new ones.
"""

import json
import os
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import posbias
from benchmarks.common import in_own_process, verdict

RELEASE, ROOT = "bc25399", Path(__file__).resolve().parents[1]
NEW_TRIALS = {"trials": 100, "seed": 1, "influence_trials": 0, "baselines": False, "quiet": True}


def timed(name: str, source: Path, out: Path) -> float:
    with patch.dict(os.environ, PYTHONPATH=str(source)):
        seconds, peak = in_own_process("-m", "posbias", "fix", "--out", str(out), "--quiet")
    summary = json.loads((out / "summary.json").read_text())
    before, after = (" ".join(f"{one:.0%}" for one in summary[side]["accuracy"]) for side in ("before", "after"))
    print(
        f"{name}: {seconds:.0f} s, {peak:.1f} GB; {summary['chosen']} takes the slots from {before} to {after}, and "
        f"the loss on text by {summary['harm']['loss_change']:+.2%}; exported: {summary['exported']}",
        flush=True,
    )
    return seconds


with TemporaryDirectory() as name:
    folder = Path(name)
    subprocess.run(["git", "-C", ROOT, "archive", "--output", folder / "release.tar", RELEASE, "src"], check=True)
    with tarfile.open(folder / "release.tar") as archive:
        archive.extractall(folder, filter="data")
    ours = timed("fix", ROOT / "src", folder / "ours")
    print(verdict(timed("the release's fix", folder / "src", folder / "theirs") / ours, 2), flush=True)
    results = [posbias.retrieve(folder / side / "model", **NEW_TRIALS) for side in ("theirs", "ours")]
    change = posbias.compare(results, labels=["release", "today"], quiet=True).to_dict()["changes"]["today"]
    means = (result.to_dict()["overall"] for result in results)
    print("On the same trials, the release's export gets {:.1%}, and today's {:.1%}.".format(*means), end=" ")
    print("The change is {:+.1%} [{:+.1%}, {:+.1%}].".format(change["overall"], *change["overall_interval"]))
