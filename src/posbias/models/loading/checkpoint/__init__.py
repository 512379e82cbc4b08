"""Saving a changed model as a copy of the checkpoint that it came from, in which only the changed tensors differ."""

import shutil
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn

from posbias.errors import InputError
from posbias.models.loading.checkpoint.settings import is_text_part, write_settings, write_tokenizer
from posbias.models.loading.checkpoint.source import SourceFolder, download_the_rest
from posbias.models.loading.checkpoint.tensors import stored_names, write_shards
from posbias.models.loading.source import no_progress_bars
from posbias.models.patching import cast_weights, patched


def save_checkpoint(
    model: Any,
    folder: Path,
    *,
    tokenizer: Any = None,
    dtype: torch.dtype | None = None,
    revision: str | None = None,
    changed: Collection[nn.Parameter] = (),
) -> list[str]:
    """Fill the new `folder`. Returns the source's files that are left out, because they hold the unchanged weights.

    The model's tensors are compared with the source's. Quantised ones cannot be, so then only `changed` are taken.
    """
    folder.mkdir(parents=True)
    source = SourceFolder.of(model.name_or_path, revision)
    if source and not Path(model.name_or_path).exists():
        download_the_rest(model.name_or_path, source.path.name)
        source = SourceFolder.of(model.name_or_path, source.path.name)
    tensors = stored_names(model, source, changed) if source else None
    if source and source.shards and not tensors and is_text_part(model, source.path):
        raise InputError(
            f"The model is only the text part of {model.name_or_path}, and its tensors cannot be matched with that "
            "checkpoint's, so the other parts would be lost."
        )
    left_out = source.copy_other_files(folder) if source else []
    if source and tensors:
        write_shards(source, tensors, folder, dtype)
        write_settings(model, source.path, folder, dtype)
    else:
        _save_afresh(model, folder, dtype)
    if tokenizer is not None:
        write_tokenizer(tokenizer, folder)
    for weights in folder.glob("*.safetensors"):  # written for their owner alone, unlike other files
        shutil.copymode(folder / "config.json", weights)
    return left_out


def _save_afresh(model: Any, folder: Path, dtype: torch.dtype | None) -> None:
    """For a model that was built in memory."""
    with ExitStack() as stack, no_progress_bars():
        if dtype:
            stack.callback(cast_weights(model, dtype))
        for name in ("dtype", "architectures"):  # saving sets these
            stack.enter_context(patched(model.config, name, getattr(model.config, name, None)))
        model.save_pretrained(folder)
