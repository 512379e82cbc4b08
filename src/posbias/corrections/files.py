"""The files of a saved correction. docs/running.md describes them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from posbias.runs.storage.atomic import replacing, write_text, writing

FORMAT = 1
CONFIG, VALUES = "correction.json", "correction.safetensors"
ADAPTER_CONFIG, ADAPTER_VALUES = "adapter_config.json", "adapter_model.safetensors"
CARD = "README.md"


def write_files(folder: Path, config: Mapping[str, Any], others: Mapping[str, bytes] | None = None) -> Path:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # The adapter of a correction that is replaced would otherwise still load.
        for name in (ADAPTER_CONFIG, ADAPTER_VALUES) if (folder / CONFIG).exists() else ():
            (folder / name).unlink(missing_ok=True)
    for name, content in (others or {}).items():
        with replacing(folder / name) as file:
            file.write(content)
    write_text(folder / CONFIG, json.dumps(config, indent=1) + "\n")
    return folder
