"""What mixes the tokens in each layer, from a config that has its family's defaults filled in."""

from typing import NamedTuple

from posbias.errors import InputError, brief
from posbias.models.families import known
from posbias.models.families.config import Config
from posbias.values import check_count

_RECURRENT_NAMES = ("linear_attention", "mamba", "recurrent")


class LayerType(NamedTuple):
    """`causal`, `window`, `chunk`, `conv`, `decay` or `none`. A decay without a size has the design's half-life."""

    kind: str
    size: int | None = None

    def __str__(self) -> str:
        return self.kind if self.size is None else f"{self.kind}:{self.size}"

    @property
    def attends(self) -> bool:
        return self.kind in ("causal", "window", "chunk")


class NotUnderstood(InputError):
    """The config may be valid, but its layers cannot be told from it."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{reason} Describe the design yourself with --layers and --layer-types, or measure the model with "
            "`posbias profile`."
        )


def layer_names(config: Config, layers: int) -> list[str]:
    """Each layer's type, as transformers calls it."""
    family = config.get("model_type")
    if family is not None and family not in known.UNDERSTOOD:
        raise NotUnderstood(f"posbias cannot tell from a config what the layers of the family {brief(family)} do.")
    if config.get("use_bidirectional_attention") in (True, "all") or config.get("is_causal") is False:
        raise NotUnderstood("This config lets tokens see later ones.")
    if family in known.RECURRENT:
        return ["recurrent"] * layers
    if family in known.CAUSAL:
        return ["full_attention"] * layers
    if family is None or family in known.ONE_WINDOW:
        return ["sliding_attention" if config.get("sliding_window") else "full_attention"] * layers
    names = config.get("attention_layers") or config.get("layer_types") or []
    if len(names) < layers:
        raise NotUnderstood(f"This config gives a type for only {len(names)} of its {layers} layers.")
    return list(names[:layers])


def layer_types(config: Config, layers: int) -> list[LayerType]:
    return [_layer_type(config, name) for name in layer_names(config, layers)]


def _layer_type(config: Config, name: str) -> LayerType:
    def sized(kind: str, field: str) -> LayerType:
        return LayerType(kind, check_count(f"The config's {field}", config.get(field)))

    if name in ("full_attention", "attention", "global"):
        return LayerType("causal")
    if name in ("sliding_attention", "local"):
        field = next((key for key in ("attention_window_size", "window_size") if key in config), "sliding_window")
        return sized("window", field) if config.get(field) else LayerType("causal")
    if name == "chunked_attention":
        return sized("chunk", "attention_chunk_size")
    if name == "conv":
        return sized("conv", "conv_L_cache")
    if name in _RECURRENT_NAMES:
        return LayerType("decay")
    if name in ("mlp", "moe"):
        return LayerType("none")
    raise NotUnderstood(f"This model has layers of the type {brief(name)}, which no kernel of posbias describes.")
