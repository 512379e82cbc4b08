"""The whole command `posbias profile` on one prompt of 32,768 tokens: pythia-70m, with YaRN to extend its context."""

import json
import shutil
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.common import in_own_process

NAME, LENGTH = "EleutherAI/pythia-70m", 32_768

with tempfile.TemporaryDirectory() as scratch:
    model = shutil.copytree(snapshot_download(NAME, allow_patterns=["*.json", "*.safetensors"]), Path(scratch, "model"))
    config = json.loads((model / "config.json").read_text())
    own = config["max_position_embeddings"]
    config["rope_scaling"] = {"rope_type": "yarn", "factor": LENGTH / own, "original_max_position_embeddings": own}
    (model / "config.json").write_text(json.dumps({**config, "max_position_embeddings": LENGTH}))
    flags = ["--length", str(LENGTH), "--prompts", "1", "--pack", "--dtype", "float32", "--out", f"{scratch}/out"]
    seconds, peak = in_own_process("-m", "posbias", "profile", str(model), *flags)
    summary = json.loads(Path(scratch, "out", "summary.json").read_text())
print(
    f"{NAME} at {LENGTH:,} tokens: {seconds:.0f} s, {peak:.1f} GB, {summary['settings']['rollout_rows']} rows a layer"
)
for name, shape in summary["shape"].items():
    print(f"  {name}: first tenth {shape['prefix_mass']:.1%}, last tenth {shape['recency_mass']:.1%}")
