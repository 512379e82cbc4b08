"""The folder that a model was loaded from: which files hold its weights, and which come along as they are."""

import filecmp
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from posbias.errors import InputError
from posbias.models.families.config import config_path
from posbias.runs.storage.names import LOCK

_MAIN_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
"""In the order in which transformers looks for them. Each may instead have an index of shards."""
_OTHER_WEIGHTS = (
    *("*.gguf", "onnx/*.onnx*", "model*.onnx*", "decoder*.onnx*", "*.tflite", "*.mlpackage/*", "*openvino_model.*"),
    *("tf_model*.h5*", "flax_model*.msgpack*", "rust_model.ot", "*consolidated*.pth", "*consolidated*.safetensors*"),
    *("pytorch_model*.bin*", "model.*.safetensors*", "model.safetensors.index.*.json", "original/*.safetensors*"),
    "checkpoint-*/*",
)
"""The same model in other formats. A program that found one in the export would run it without the change."""


@dataclass(frozen=True)
class SourceFolder:
    path: Path
    shards: list[str]
    index: str | None

    @classmethod
    def of(cls, name: str, revision: str | None) -> Self | None:
        """None if `name` is neither a folder nor a model on the Hub."""
        try:
            path = config_path(name, revision).parent
        except InputError:
            return None
        for weights in _MAIN_WEIGHTS:
            if (path / weights).is_file():
                return cls(path, [weights], None)
            if (index := path / f"{weights}.index.json").is_file():
                return cls(path, sorted(set(json.loads(index.read_bytes())["weight_map"].values())), index.name)
        return cls(path, [], None)

    def read(self, shard: str) -> dict[str, Tensor]:
        """The tensors are mapped from the file, and take memory only once they are used."""
        if shard.endswith(".safetensors"):
            return safetensors.torch.load_file(self.path / shard)
        return dict(torch.load(self.path / shard, "cpu", weights_only=True, mmap=zipfile.is_zipfile(self.path / shard)))

    def copy_other_files(self, folder: Path) -> list[str]:
        """Returns the names of those that are left out."""
        left_out = []
        for name in self._files(folder.resolve()):
            if name in (*self.shards, self.index):
                continue
            # A projector in GGUF holds only the vision tower.
            if any(fnmatch(name, pattern) for pattern in _OTHER_WEIGHTS) and "mmproj" not in name:
                left_out.append(name)
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.path / name, folder / name)
        return left_out

    def _files(self, target: Path) -> Iterator[str]:
        """Not those of version control, of a result that was saved beside the model, or of an export of it."""
        for root, folders, files in os.walk(self.path, followlinks=True):
            inner = [Path(root, name) for name in sorted(folders) if not name.startswith(".")]
            folders[:] = [path.name for path in inner if path.resolve() != target and not self._is_apart(path)]
            paths = [Path(root, name) for name in sorted(files)]
            yield from (path.relative_to(self.path).as_posix() for path in paths if path.is_file())

    def _is_apart(self, folder: Path) -> bool:
        configs = folder / "config.json", self.path / "config.json"
        goes_in_a_circle = folder.parent.resolve().is_relative_to(folder.resolve())
        return (
            goes_in_a_circle
            or (folder / LOCK).exists()
            or (configs[0].is_file() and filecmp.cmp(*configs, shallow=False))
        )


def download_the_rest(name: str, commit: str) -> None:
    """Loading a model fetches only what it needs, and not its licence, its card or its processor."""
    from huggingface_hub import snapshot_download

    with suppress(OSError):  # offline, the export has all that this machine has of the model
        snapshot_download(name, revision=commit, ignore_patterns=list(_OTHER_WEIGHTS))
