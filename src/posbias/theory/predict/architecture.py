"""From a model's config to the options of `predict` that it implies. A config is understood or refused."""

from posbias.corpus.files import Warn
from posbias.corpus.settings_files import Given
from posbias.errors import InputError, brief
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import NAMES, Config, refuse_encoder, size, text_config
from posbias.models.families.layers import NotUnderstood, layer_types
from posbias.models.families.rope import rope_frequencies
from posbias.models.loading.defaults import with_defaults
from posbias.theory.closed_forms import MOST_LAYERS
from posbias.theory.predict.options import MOST_HEADS
from posbias.values import check_count

_MEANT_ALIKE_EVERYWHERE = {"sliding_window", "rope_theta", "head_dim", "vocab_size"}.union(*NAMES.values())


def from_model(raw: Config, name: str, warn: Warn, *, with_rope: bool) -> dict[str, Given]:
    """A model's own values. Warnings about RoPE are given only `with_rope`, since it has no effect without."""
    try:
        refuse_encoder(raw, name)
        check_count(f"The number of layers of {name}", size(raw, "layers") or 1, most=MOST_LAYERS)
        check_count(f"The number of heads of {name}", size(raw, "heads") or 1, most=MOST_HEADS)
        config = _completed(raw, name)
        if not (layers := size(config, "layers") or len(config.get("layer_types") or ())):
            raise NotUnderstood(f"The config of {name} gives no number of layers.")
        values = {
            "layers": layers,
            "heads": size(config, "heads"),
            "model_slopes": alibi_slopes(config),
            "layer_types": layer_types(config, layers),
            "rope": rope_frequencies(config, layers, warn if with_rope else lambda _: None),
        }
    except (TypeError, LookupError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"The config of {name} has a field of an unexpected form ({error}). Mend it.") from error
    return {key: Given(value, f"{key} of {name}") for key, value in values.items() if value is not None}


def _completed(raw: Config, name: str) -> Config:
    config = text_config(raw) if "model_type" in text_config(raw) else raw
    if "model_type" not in config:
        if other := sorted(set(config) - _MEANT_ALIKE_EVERYWHERE):
            raise NotUnderstood(f"The config of {name} has no model_type, which decides what {brief(other[0])} means.")
        return config
    if config["model_type"] in ("RefinedWeb", "RefinedWebModel"):  # Falcon, as it was first published
        sizes = {"num_hidden_layers": size(config, "layers"), "num_attention_heads": size(config, "heads")}
        config = {**config, **sizes, "model_type": "falcon"}
    try:
        return with_defaults(config)
    except ValueError as error:
        reason = str(error).partition(". ")[0].rstrip(".")[:300]
        raise NotUnderstood(f"The installed transformers cannot read the config of {name}: {reason}.") from error
