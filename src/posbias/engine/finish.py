"""The last step of every command: from a run and its findings to a saved result."""

import platform
import sys
from collections.abc import Mapping
from typing import Any

from posbias.results.result import Result, write_files
from posbias.runs.run import Run
from posbias.storage.folder import FORMAT
from posbias.version import VERSION


def finish(run: Run, findings: Mapping[str, Any]) -> Result:
    """Complete `findings` to a summary, and save it if the run has a folder."""
    for warning in findings.get("warnings", ()):
        run.warn(warning)
    used = [name for name in ("numpy", "torch", "transformers") if sys.modules.get(name)]
    versions = {
        "posbias": VERSION,
        "python": platform.python_version(),
        **{name: str(sys.modules[name].__version__) for name in used},
    }
    summary = {
        "format": FORMAT,
        "kind": run.kind,
        "settings": {**run.settings, "versions": versions},
        "profiles": {},
        **findings,
        "warnings": run.warnings,
    }
    result = Result(summary, run.measured)
    if run.folder and run.persistent:
        write_files(result, run.staging)
    return result
