"""A correction as users hold it: tied to its model, and saved as JSON beside safetensors."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from posbias import registry
from posbias.corrections.files import FORMAT, VALUES, write_files
from posbias.corrections.weights.base import Method, NoFold
from posbias.corrections.weights.export import write_checkpoint
from posbias.corrections.weights.owner import check_owner, weight_sample
from posbias.errors import InputError
from posbias.models.loading.source import unwrapped
from posbias.models.patching import patched

METHODS: dict[str, type[Method]] = registry.loaded("posbias.corrections.weights", registry.WEIGHT_METHODS, "METHOD")
_log = logging.getLogger("posbias")
_SAMPLED, _ACTIVE = "model/", "_posbias_corrected"


class Correction:
    """A change to one model that reduces its position bias. Get one from `load`.

    Within `with correction(model):`, the model is corrected, also while it generates. Do not carry a cache into that
    block or out of it.
    """

    def __init__(self, method: Method, owner: str, sample: dict[str, Tensor]) -> None:
        self._method, self._owner, self._sample = method, owner, sample

    @property
    def method(self) -> str:
        """`gains`, `lora`, `rope` or `bias`."""
        return self._method.name

    @contextmanager
    def __call__(self, model: Any) -> Iterator[None]:
        """Correct `model` while the `with` lasts. Do not carry a cache into it or out of it."""
        model = self._checked(model)
        with patched(model, _ACTIVE, True), self._method.applied(model):
            yield

    def export(
        self,
        model: Any,
        folder: str | os.PathLike[str],
        *,
        tokenizer: Any = None,
        dtype: torch.dtype | None = None,
        revision: str | None = None,
    ) -> Path:
        """Save the corrected model as an ordinary checkpoint, which runs without posbias. `model` stays as it was.

        The export is a copy of the checkpoint that `model` was loaded from, with the corrected tensors replaced.
        An adapter that `model` has is merged into it.

        Args:
            model: The loaded model that the correction was made for.
            folder: A new or empty folder.
            tokenizer: A loaded tokenizer to save in place of the checkpoint's own.
            dtype: The number type of the saved weights. By default each keeps the one that it is stored in.
            revision: The branch, tag or commit that `model` was loaded from, if that is not the main one.
        """
        path = Path(folder).expanduser()
        try:
            left_out = write_checkpoint(self._method, self._checked(model), path, tokenizer, dtype, revision)
        except NoFold as reason:
            raise InputError(
                f"This correction cannot be exported, because {reason}. Apply it with `with correction(model):`."
            ) from None
        if left_out:
            _log.warning(
                "The export leaves out %s: the same model in another format, uncorrected.", ", ".join(left_out)
            )
        return path

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the correction into `folder`, in place of any that is there. A `lora` is a PEFT adapter too."""
        config, values = self._files()
        return write_files(
            Path(folder).expanduser(), config, {VALUES: values, **self._method.adapter_files(self._owner)}
        )

    @property
    def fingerprint(self) -> str:
        """A text that is the same for equal corrections. A run records it, and is not resumed with another."""
        return _digest(json.dumps(self._files()[0], sort_keys=True).encode())[:16]

    def _files(self) -> tuple[dict[str, Any], bytes]:
        tensors = {**self._method.values, **{_SAMPLED + name: sample for name, sample in self._sample.items()}}
        values = safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
        about = {"format": FORMAT, "method": self.method, "model": self._owner, "sha256": _digest(values)}
        return {**about, "options": self._method.options}, values

    def _checked(self, model: Any) -> Any:
        if isinstance(model, str | os.PathLike):
            raise InputError("A correction takes a loaded model, not its name. Load it with transformers first.")
        model = unwrapped(model)
        if vars(model).get(_ACTIVE):
            raise InputError("The model is already inside the `with` of a correction. Leave that first.")
        check_owner(model, self._sample, self._owner)
        return model

    def __repr__(self) -> str:
        return f"<posbias correction: {self.method} for {self._owner}>"


def correction_of(model: Any, method: Method) -> Correction:
    """`method`, tied to `model` as that is now."""
    return Correction(method, model.name_or_path or type(model).__name__, weight_sample(model))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def restored(config: Mapping[str, Any], path: Path) -> Correction | None:
    """From a saved config and the file of its values. None if the method is unknown."""
    if config["method"] not in METHODS:
        return None
    if _digest(values := path.read_bytes()) != config["sha256"]:
        raise ValueError(f"{path.name} is not the file that was saved")
    tensors = safetensors.torch.load(values)
    sample = {name.removeprefix(_SAMPLED): tensors.pop(name) for name in list(tensors) if name.startswith(_SAMPLED)}
    return Correction(METHODS[config["method"]](dict(config["options"]), tensors), str(config["model"]), sample)
