"""Saving a corrected model as an ordinary checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from posbias.corrections.base import Method, NoFold
from posbias.errors import InputError, PosbiasError, first_line
from posbias.models.adapters import has_adapter
from posbias.models.calling import logits_of, probe_tokens
from posbias.models.dtypes import dtype_of, is_near
from posbias.models.patching import cast_weights, evaluating, patched
from posbias.models.source import no_progress_bars
from posbias.storage.atomic import PARTIAL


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
    if has_adapter(model):
        raise NoFold("the model has an adapter that is not merged into it")
    with evaluating(model), torch.no_grad():
        weights, tokens = method.folded(model), probe_tokens(model)
        with method.applied(model):
            expected = logits_of(model, tokens)
        with _holding(weights):
            if not is_near(logits_of(model, tokens), expected, dtype_of(model)):
                raise NoFold("the folded weights do not give the corrected model's logits")
    return weights


def write_checkpoint(method: Method, model: Any, folder: Path, tokenizer: Any, dtype: torch.dtype | None) -> None:
    """The folder appears only once it is complete."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new or empty folder.")
    weights, partial = checked_fold(method, model), folder.resolve().with_name(f".{folder.resolve().name}{PARTIAL}")
    with ExitStack() as stack:
        stack.enter_context(_holding(weights))
        if dtype:
            stack.callback(cast_weights(model, dtype))
        for name in ("dtype", "architectures"):  # saving sets these
            stack.enter_context(patched(model.config, name, getattr(model.config, name, None)))
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            with no_progress_bars():
                for part in (model, tokenizer) if tokenizer is not None else (model,):
                    part.save_pretrained(partial)
            for weights_file in partial.glob("*.safetensors"):  # written for their owner alone, unlike other files
                shutil.copymode(partial / "config.json", weights_file)
            partial.replace(folder.resolve())
        except (OSError, SafetensorError) as error:
            raise PosbiasError(f"Cannot write {folder} ({first_line(error)}). Fix that and export again.") from error
