import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(source, model_folder, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)

    def call(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr

    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", project)
        (target,) = tmp_path.glob("dist/*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
            call("git", "-C", project, *command.split())
        target = f"git+{project.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        target,
    )
    shutil.rmtree(project)
    # -S keeps the editable install's path file from being read, so only the copy can be imported.
    paths = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    installed = {path.relative_to(site) for path in (site / "posbias").rglob("*") if "__pycache__" not in path.parts}
    sources = (ROOT / "src" / "posbias").rglob("*")
    assert installed == {path.relative_to(ROOT / "src") for path in sources if "__pycache__" not in path.parts}
    words = ["profile", model_folder, "--length=16", "--prompts=2", "--dtype=float32", "--kernel=attention"]
    words = words if source == "wheel" else ["predict", "--layers=2"]
    call(sys.executable, "-S", site / "bin" / "posbias", *words, "--out", "result", env=paths)
    assert "position bias" in (tmp_path / "result" / "report.html").read_text().lower()
