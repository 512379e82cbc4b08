"""Tiny copies of architectures, on which the self-checks run in moments."""

from collections.abc import Callable
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import nn
from transformers import PreTrainedTokenizerFast

from posbias.models.families.shrink import shrunk

_MOST_WEIGHTS = 150_000_000


def tiny_copy(config: Any, build: Callable[[Any, torch.device], Any]) -> Any:
    """A small model of `config`'s architecture, with randomised weights."""
    small = type(config).from_dict(shrunk(config.to_dict()))
    if sum(weight.numel() for weight in build(small, torch.device("meta")).parameters()) > _MOST_WEIGHTS:
        raise ValueError("it does not shrink")
    return randomise(build(small, torch.device("cpu")))


def randomise(model: nn.Module, seed: int = 0) -> Any:
    """Fresh weights hide mistakes: biases are zero, norms are one and attention is nearly uniform."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point():
                noise = torch.randn(weight.shape, generator=generator)
                weight.copy_(noise / weight.shape[-1] ** 0.5 if weight.ndim > 1 else weight + 0.2 * noise)
    return model.eval()


def byte_tokenizer() -> Any:
    """One token a byte of UTF-8, and an end token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>", pad_token="<|end|>")
