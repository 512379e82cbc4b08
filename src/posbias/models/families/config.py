"""Reading a model's `config.json` without transformers, whose `AutoConfig` imports torch."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from posbias.errors import InputError, first_line

Config: TypeAlias = Mapping[str, Any]

_CONFIG_LIMIT = 16_000_000
NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"),
    "heads": (
        "num_attention_heads",
        "n_head",
        "n_heads",
        "num_heads",
        "attention_heads",
        "decoder_attention_heads",
    ),
    "width": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "mlp": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "decoder_ffn_dim"),
    "context": ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions", "n_ctx"),
}


def model_file(model: str, name: str, revision: str | None) -> Path | None:
    """A file of a model folder or of a model on the Hugging Face Hub; None if the model lacks it."""
    if os.path.isdir(model):  # noqa: PTH112 - Path.is_dir raises on long names
        return Path(model, name) if Path(model, name).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client's errors share no base class
        at = f" at revision {revision!r}" if revision else ""
        raise InputError(
            f"Cannot find the model {model!r}{at}: it is not a folder, and the Hugging Face Hub gave "
            f"{type(error).__name__}. Check the name and the connection; for a gated or private model, "
            "run `hf auth login`."
        ) from error


def config_path(model: str, revision: str | None = None) -> Path:
    """The config file of a Hub name or a folder, or `model` itself if that is a file."""
    if os.path.isfile(model):  # noqa: PTH113
        return Path(model)
    if path := model_file(model, "config.json", revision):
        return path
    raise InputError(f"{model} has no config.json. Name a model saved by transformers' save_pretrained.")


def read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _CONFIG_LIMIT:
            raise ValueError("it is too large")
        config = json.loads(path.read_bytes())
        if not isinstance(config, dict):
            raise ValueError("it is not an object")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model's config.json ({first_line(error)}). Mend it.") from error
    return config


def text_config(config: Config) -> Config:
    """The language model's part of a multimodal config."""
    inner = config.get("text_config")
    return inner if isinstance(inner, Mapping) else config


def size(config: Config, what: str) -> int | None:
    """`layers`, `heads`, `width`, `mlp` or `context`, under whichever name the family uses."""
    values = (text_config(config).get(name) for name in NAMES[what])
    return next((value for value in values if type(value) is int and value > 0), None)


def context_length(config: Config) -> int | None:
    """The most tokens that the model is meant to take; None if it names no limit."""
    limit, text = size(config, "context"), text_config(config)
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    if limit and rope.get("rope_type", rope.get("type")) in ("yarn", "linear", "dynamic"):
        original = rope.get("original_max_position_embeddings") or limit
        return max(limit, int(original * (rope.get("factor") or 1)))
    return limit


def refuse_encoder(config: Config, name: str) -> None:
    classes = " ".join(config.get("architectures") or ())
    masked = "ForMaskedLM" in classes or ("bert" in classes.lower() and "LM" not in classes)
    if config.get("is_encoder_decoder") or "T5" in classes or (masked and not config.get("is_decoder")):
        raise not_causal(name)


def not_causal(name: str) -> InputError:
    return InputError(
        f"{name} is not a causal language model: it is an encoder, or its tokens can see later ones. "
        "Use a decoder-only model, such as openai-community/gpt2."
    )
