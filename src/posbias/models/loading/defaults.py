"""Letting transformers fill in what a published config leaves out, or has under an older name.

This file also runs as a script, so it imports nothing of posbias.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """The language model's config, complete. Raises `ValueError` with the library's reason if that rejects it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(config, default=str))
        if "torch" in sys.modules:
            _complete(path)
        else:  # transformers would import torch, which takes seconds and is of no use here
            subprocess.run([sys.executable, "-P", __file__, path], check=True, capture_output=True)
        found: dict[str, Any] = json.loads(path.read_text())
    if "error" in found:
        raise ValueError(found["error"])
    return dict(found["config"])


def _complete(path: Path) -> None:
    from transformers import AutoConfig

    try:
        text = AutoConfig.from_pretrained(path.parent, trust_remote_code=False).get_text_config()
        found: dict[str, Any] = {"config": {**text.to_dict(), "layer_types": getattr(text, "layer_types", None)}}
    except Exception as error:  # its validators' errors share no base class
        found = {"error": " ".join(str(error).split())}
    path.write_text(json.dumps(found, default=str))


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    _complete(Path(sys.argv[1]))
