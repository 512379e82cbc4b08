"""A model as the user names it. Its config and tokenizer are read, and checked, before any weights."""

import copy
import hashlib
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.utils import logging as transformers_logging

from posbias.errors import InputError, PosbiasError, first_line
from posbias.models.dtypes import dtype_name, dtype_of
from posbias.models.families.config import (
    config_path,
    context_length,
    not_causal,
    read_config,
    refuse_encoder,
    text_config,
)
from posbias.models.loading.adapters import Adapter
from posbias.models.memory import needing_memory


class ModelSource:
    """A Hub name, a folder (of a model or a PEFT adapter), a bare `config.json` or a loaded model."""

    def __init__(
        self, model: Any, tokenizer: Any = None, revision: str | None = None, trust_remote_code: bool = False
    ) -> None:
        self._tokenizer, self.trusted = tokenizer, trust_remote_code
        self._adapter: Adapter | None = None
        self._vocabulary: int | None = None
        self.given: Any = None
        """The caller's own model, if it came loaded."""
        self.revision = self._asked_revision = revision
        if isinstance(model, str | os.PathLike):
            self.name = os.path.expanduser(model)  # noqa: PTH111 - a Hub name is no path
            self.hf_config = self._read()
            if self._adapter:
                self._take_vocabulary(self._adapter)
        else:
            self.given = unwrapped(model)
            self.name = self.given.name_or_path or type(self.given).__name__
            self.hf_config = self.given.config
        self._given_dtype = None if self.given is None else dtype_name(dtype_of(self.given))
        self.config: dict[str, Any] = self.hf_config.to_dict()
        refuse_encoder(self.config, self.name)

    def _read(self) -> Any:
        self._base, self._base_revision = self.name, self.revision
        try:
            path = config_path(self.name, self.revision)
        except InputError:
            # Offline, an adapter's missing config.json cannot be told from a failed connection.
            self._adapter = Adapter.named(self.name, self.revision)
            if not self._adapter:
                raise
            self._base, self._base_revision = self._adapter.base, self._adapter.base_revision
            path = config_path(self._base, self._base_revision)
        if not self._adapter and re.fullmatch("[0-9a-f]{40}", path.parent.name) and not Path(self.name).exists():
            self.revision = path.parent.name
        refuse_encoder(read_config(path), self.name)
        with self._explained("Cannot read the config of"):
            return AutoConfig.from_pretrained(self._base, revision=self._base_revision, trust_remote_code=self.trusted)

    def _take_vocabulary(self, adapter: Adapter) -> None:
        with self._explained("Cannot read the adapter"):
            self._vocabulary = adapter.vocabulary(self.build(torch.float32, torch.device("meta")))
        if self._vocabulary:
            self.hf_config.get_text_config().vocab_size = self._vocabulary

    @contextmanager
    def _explained(self, failure: str) -> Iterator[None]:
        try:
            with needing_memory(self.name):
                yield
        except PosbiasError:
            raise
        except Exception as error:  # transformers passes on the errors of many libraries
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{self.name} needs to run its own Python code. If you trust it, pass --trust-remote-code."
                ) from error
            raise InputError(f"{failure} {self.name} ({first_line(error)}). Check the model's files.") from error

    @property
    def stored_dtype(self) -> str:
        """Of the checkpoint, or of the caller's model before any cast of ours."""
        return self._given_dtype or str(self.config.get("dtype"))

    def check_vocabulary(self, largest_id: int) -> None:
        vocabulary = text_config(self.config).get("vocab_size")
        if vocabulary and largest_id >= vocabulary:
            raise InputError(
                f"The tokenizer gives ids beyond the model's vocabulary of {vocabulary:,}. Use its own tokenizer."
            )

    def check_length(self, length: int) -> None:
        if (limit := context_length(self.config)) and length > limit:
            raise InputError(f"{self.name} has a context of {limit:,} tokens, not {length:,}. Lower --length.")

    def check_has_weights(self) -> None:
        if self.given is None and Path(self.name).is_file():
            raise InputError(f"{self.name} is only a config. Name the folder that holds the weights.")

    @property
    def named_tokenizer(self) -> Any:
        """The tokenizer, unless it is the one that comes with the weights."""
        return None if self._tokenizer is None and not self._adapter else self.tokenizer

    @property
    def base_name(self) -> str:
        """Give that of the model without any adapter. It is empty for one that was built in memory."""
        return self._base if self.given is None else str(self.given.name_or_path)

    @property
    def weights_revision(self) -> str | None:
        return self._adapter.base_revision if self._adapter else self.revision

    @cached_property
    def tokenizer(self) -> Any:
        if self._tokenizer is not None and not isinstance(self._tokenizer, str | os.PathLike):
            return self._tokenizer
        if self._tokenizer is None and self.given is not None:
            raise NoTokenizer("A loaded model needs its tokenizer too. Pass tokenizer=.")
        places: list[tuple[str, str | None]] = [(str(self._tokenizer), None)]
        if self._tokenizer is None:
            places = [(self.name, self._asked_revision), (self._base, self._base_revision)]
        for place, revision in dict.fromkeys(places):
            try:
                found = AutoTokenizer.from_pretrained(place, revision=revision, trust_remote_code=self.trusted)
            except Exception as error:
                cause = first_line(error)
                continue
            if len(found) > len(set(found.all_special_ids)) + 2:  # without its files, one is built empty
                return found
            cause = "its files are missing"
        raise NoTokenizer(f"Cannot load a tokenizer from {places[0][0]} ({cause}). Name one with --tokenizer.")

    @property
    def _auto_class(self) -> Any:
        kind, remote = type(self.hf_config), getattr(self.hf_config, "auto_map", None) or {}
        multimodal = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if kind in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in remote:
            return AutoModelForCausalLM
        if multimodal:
            return AutoModelForImageTextToText
        raise not_causal(self.name)

    def load(self, dtype: torch.dtype, device: torch.device, device_map: Any = None) -> Any:
        """The pretrained model. The caller's own is returned as it is."""
        if self.given is not None:
            return self.given
        self.check_has_weights()
        with self._explained("Cannot load the weights of"), no_progress_bars():
            model, report = self._auto_class.from_pretrained(
                self._base,
                revision=self._base_revision,
                trust_remote_code=self.trusted,
                dtype=dtype,
                device_map=device_map or (None if device.type == "cpu" else device),
                output_loading_info=True,
                use_kernels=False,  # those of the Hub may have no gradient
            )
            if missing := sorted(report["missing_keys"]):
                raise InputError(
                    f"{self.name} lacks {len(missing)} weights of a causal language model, such as {missing[0]}. "
                    "They would be random. Use a complete checkpoint."
                )
            if self._adapter:
                model = unwrapped(self._adapter.on(model, self._vocabulary))
        return model.eval()

    def build(self, dtype: torch.dtype, device: torch.device, seed: int = 0, config: Any = None) -> Any:
        """The architecture, or that of `config`, with fresh weights. The caller's random state is kept."""
        config = copy.deepcopy(config or self.hf_config)
        with self._explained("Cannot build"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            with torch.device("meta" if device.type == "meta" else "cpu"):
                if self.given is not None:
                    model = type(self.given)._from_config(config, dtype=dtype)
                else:
                    model = self._auto_class.from_config(config, dtype=dtype, trust_remote_code=self.trusted)
            return model.to(device).eval()

    def config_summary(self) -> dict[str, Any]:
        """The text model's config, for `predict --mixing-from`, without labels, paths or private entries.

        An entry with an infinite number is left to its default, since a result could not hold it.
        """
        left_out = ("id2label", "label2id", "transformers_version", "auto_map", "task_specific_params")
        config = {k: v for k, v in text_config(self.config).items() if k not in left_out and not k.startswith("_")}
        return {k: v for k, v in config.items() if math.inf not in (v if isinstance(v, list | tuple) else [v])}

    def parameter_count(self) -> int:
        model = self.given if self.given is not None else self.build(torch.float32, torch.device("meta"))
        return sum(weight.numel() for weight in model.parameters())


class NoTokenizer(InputError):
    pass


def unwrapped(model: Any) -> Any:
    """The transformers model within a compiled, distributed or PEFT model. LoRA layers stay in it."""
    while isinstance(model, nn.Module) and not isinstance(model, PreTrainedModel):
        if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
            raise InputError("This adapter adds virtual tokens, which shift all positions. Use the base model.")
        if "_orig_mod" not in model._modules and hasattr(model, "get_base_model"):
            model = model.get_base_model()  # type: ignore[operator]
        else:
            model = model._modules.get("_orig_mod") or model._modules.get("module")
    if not isinstance(model, PreTrainedModel):
        raise InputError("model must be a Hugging Face model name, a folder, or a loaded transformers model.")
    return model


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide transformers' own bar over the weights. The Hub's bars over downloads stay."""
    was = transformers_logging._tqdm_active
    transformers_logging._tqdm_active = False
    try:
        yield
    finally:
        transformers_logging._tqdm_active = was


def weights_fingerprint(model: nn.Module) -> str:
    """A hash of a sample of every weight, which tells a retrained folder from the one that a run began with."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        if not weight.is_meta:
            sample = weight.detach().flatten()[:: max(weight.numel() // 256, 1)]
            digest.update(sample.cpu().float().numpy().tobytes())
    return digest.hexdigest()[:16]
