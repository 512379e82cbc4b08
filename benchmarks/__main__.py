import os
import platform
import subprocess
import sys

DEFAULT = [
    "profile",
    "long",
    "summary",
    "set_up",
    "attention",
    "hybrids",
    "predict",
    "blank_out",
    "adjoint",
    "retrieve",
]
ON_REQUEST = ["scaling", "longest", "trials", "fix", "bfloat16"]

names = sys.argv[1:] or DEFAULT
if unknown := set(names) - {*DEFAULT, *ON_REQUEST}:
    sys.exit(f"No benchmark {unknown.pop()}. Choose from: {' '.join(DEFAULT + ON_REQUEST)}")
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
quiet = {**os.environ, "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
# One process each, so that no benchmark inherits another's memory.
codes = [subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=quiet).returncode for name in names]
sys.exit(max(map(abs, codes)))
