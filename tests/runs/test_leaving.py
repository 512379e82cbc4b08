"""How the processes of a launcher leave a run. The launcher ends them all as soon as one fails."""

import subprocess
import sys

from tests.runs.test_runs import LOOPBACK, TORCHRUN

SCRIPT = """
import atexit, os, sys, time
from pathlib import Path

out = Path(sys.argv[1])

def count_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum("gloo_run" in name for name in names)

def at_the_very_end():
    (out.parent / f"threads-{os.environ['RANK']}").write_text(f"{while_running} {count_threads()}")

atexit.register(at_the_very_end)

import torch.distributed
import posbias.runs.run
from tests.tiny_models import run, tiny

def slowly(*arguments, write=posbias.runs.run.write_files):
    time.sleep(1)
    write(*arguments)

posbias.runs.run.write_files = slowly
run("profile", tiny("gpt2"), prompts=2, rollout=False, out=out)
assert (out / "report.html").exists()
held = torch.distributed.group.WORLD  # as FSDP holds it
while_running = count_threads()
"""


def test_each_process_waits_for_the_result_and_ends_the_threads_that_carried_the_rows(tmp_path, pytestconfig):
    """A thread of gloo that is still letting go of its last rows aborts the process when Python ends."""
    (script := tmp_path / "job.py").write_text(SCRIPT)
    variables = {**LOOPBACK, "PYTHONPATH": str(pytestconfig.rootpath)}
    done = subprocess.run([*TORCHRUN, script, tmp_path / "out"], capture_output=True, env=variables, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    for rank in (0, 1):
        while_running, at_the_end = map(int, (tmp_path / f"threads-{rank}").read_text().split())
        assert at_the_end < while_running or sys.platform != "linux"
