"""Saving a corrected model as an ordinary checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from posbias.corrections.weights.base import Method, NoFold
from posbias.errors import InputError, PosbiasError, first_line
from posbias.models.calling import logits_of, probe_tokens
from posbias.models.dtypes import dtype_of, is_near
from posbias.models.loading.adapters import has_adapter, merged_copy
from posbias.models.loading.checkpoint import save_checkpoint
from posbias.models.patching import evaluating
from posbias.runs.storage.atomic import PARTIAL


@contextmanager
def _holding(weights: dict[nn.Parameter, Tensor]) -> Iterator[None]:
    originals = [(weight, weight.data) for weight in weights]
    try:
        for weight, value in weights.items():
            weight.data = value.to(weight.dtype)
        yield
    finally:
        for weight, data in originals:
            weight.data = data


def checked_fold(method: Method, model: Any) -> dict[nn.Parameter, Tensor]:
    """The folded weights, once they are shown to give the logits of the corrected model."""
    with evaluating(model), torch.no_grad():
        weights, tokens = method.folded(model), probe_tokens(model)
        with method.applied(model):
            expected = logits_of(model, tokens)
        with _holding(weights):
            if not is_near(logits_of(model, tokens), expected, dtype_of(model)):
                raise NoFold("the folded weights do not give the corrected model's logits")
    return weights


def write_checkpoint(
    method: Method, model: Any, folder: Path, tokenizer: Any, dtype: torch.dtype | None, revision: str | None
) -> list[str]:
    """The folder appears only once it is complete. Returns what `save_checkpoint` left out."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new or empty folder.")
    model = merged_copy(model) if has_adapter(model) else model
    weights, partial = checked_fold(method, model), folder.resolve().with_name(f".{folder.resolve().name}{PARTIAL}")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        with _holding(weights):
            left_out = save_checkpoint(
                model, partial, tokenizer=tokenizer, dtype=dtype, revision=revision, changed=weights
            )
        partial.replace(folder.resolve())
    except (OSError, SafetensorError) as error:
        raise PosbiasError(f"Cannot write {folder} ({first_line(error)}). Fix that and export again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return left_out
