import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.models import tiny, tokenizer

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
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        target,
    )
    shutil.rmtree(project)
    # -S keeps the editable install's path file from being read, so only the copy can be imported.
    paths = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    flags = ["--length", "16", "--prompts", "2", "--dtype", "float32", "--kernel", "attention", "--out", "result"]
    call(sys.executable, "-S", site / "bin" / "posbias", "profile", model_folder, *flags, env=paths)
    assert "Position bias" in (tmp_path / "result" / "report.html").read_text()
    for part in (tiny("llama", max_position_embeddings=4096, num_hidden_layers=1), tokenizer()):
        part.save_pretrained(tmp_path / "long")
    flags = [
        "--steps",
        "1",
        "--trials",
        "8",
        "--positions",
        "2",
        "--items",
        "3",
        "--max-new-tokens",
        "1",
        "--out",
        "fixed",
    ]
    call(sys.executable, "-S", site / "bin" / "posbias", "fix", "long", *flags, env=paths)
    assert (tmp_path / "fixed" / "corrections" / "lora" / "correction.json").exists()
    assert "Fixing" in (tmp_path / "fixed" / "report.html").read_text() and (site / "posbias" / "py.typed").exists()
