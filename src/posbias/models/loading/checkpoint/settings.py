"""The config and the tokenizer of a copied checkpoint. They are rewritten only where the caller's own differ."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, GenerationConfig

from posbias.models.dtypes import dtype_name
from posbias.models.families.config import read_config

_OF_THE_LOADING = ("dtype", "architectures", "model_type", "use_cache", "transformers_version", "quantization_config")
_OF_THE_TOKENIZER = ("chat_template.jinja", "added_tokens.json", "special_tokens_map.json")


def is_text_part(model: Any, source: Path) -> bool:
    return "text_config" in read_config(source / "config.json") and not hasattr(model.config, "text_config")


def write_settings(model: Any, source: Path, folder: Path, dtype: torch.dtype | None) -> None:
    original, config = read_config(source / "config.json"), read_config(source / "config.json")
    as_stored = type(model.config).from_pretrained(source)
    own = config["text_config"] if is_text_part(model, source) else config
    _update(own, as_stored.to_dict(), model.config.to_dict())
    if dtype:
        _set_dtype(config, dtype_name(dtype))
    if config != original:
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if not model.can_generate():
        return
    has_own = (source / "generation_config.json").exists()
    stored = GenerationConfig.from_pretrained(source) if has_own else GenerationConfig.from_model_config(as_stored)
    if _update({}, stored.to_dict(), model.generation_config.to_dict()):
        model.generation_config.to_json_file(folder / "generation_config.json")


def _update(config: dict[str, Any], stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Put into `config` what has changed from `stored` to `now`."""
    for key, value in now.items():
        if key.startswith("_") or key in _OF_THE_LOADING or value == stored.get(key):
            continue
        if key.endswith("_config") and isinstance(config.get(key), dict) and isinstance(value, dict):
            _update(config[key], stored.get(key) or {}, value)
        else:
            config[key] = value
    return config


def _set_dtype(config: dict[str, Any], name: str) -> None:
    config.update(dict.fromkeys([key for key in ("dtype", "torch_dtype") if key in config] or ["dtype"], name))
    for key, part in config.items():
        if key.endswith("_config") and isinstance(part, dict) and part.keys() & {"dtype", "torch_dtype"}:
            _set_dtype(part, name)


def write_tokenizer(tokenizer: Any, folder: Path) -> None:
    with suppress(Exception):  # the folder has no tokenizer, which each library says in its own way
        if _essence(AutoTokenizer.from_pretrained(folder, trust_remote_code=False)) == _essence(tokenizer):
            return
    for name in _OF_THE_TOKENIZER:
        (folder / name).unlink(missing_ok=True)
    tokenizer.save_pretrained(folder)


def _essence(tokenizer: Any) -> tuple[Any, ...]:
    return tokenizer.get_vocab(), tokenizer.chat_template, tokenizer.special_tokens_map, tokenizer.encode("A, b 12")
