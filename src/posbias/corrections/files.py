"""The files of a saved correction. docs/corrections.md describes them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from posbias.runs.storage.atomic import replacing, write_text, writing

FORMAT = 1
CONFIG, VALUES = "correction.json", "correction.safetensors"


def write_files(folder: Path, config: Mapping[str, Any], values: bytes | None = None) -> Path:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if values is not None:
        with replacing(folder / VALUES) as file:
            file.write(values)
    write_text(folder / CONFIG, json.dumps(config, indent=1) + "\n")
    return folder
