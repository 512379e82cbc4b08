"""Each layer's type, from `--layer-types`, a model's config, `--mask` and `--window`."""

from collections.abc import Mapping

from posbias.corpus.files import Warn
from posbias.corpus.settings_files import Given
from posbias.errors import InputError, brief
from posbias.models.families.layers import LayerType
from posbias.values import check_choice, check_count, check_length, listed

_TAKES_SIZE = {
    "causal": [False],
    "window": [True],
    "chunk": [True],
    "conv": [True],
    "decay": [True, False],
    "none": [False],
}
_FORMS = "causal, window:W, chunk:C, conv:K, decay:H or none, as in window:4k,window:4k,causal"
LARGEST_SIZE = 10**9


def types_of(given: Mapping[str, Given], layers: int, warn: Warn) -> tuple[bool, tuple[LayerType, ...]]:
    """Whether attention is causal, and the types. A mask or a window applies to the layers that attend."""
    pattern = _pattern(given["layer_types"], layers) if "layer_types" in given else [LayerType("causal")]
    causal = True
    if "mask" in given or "window" in given:
        causal, masked = _mask(given, warn)
        pattern = [masked if kind.attends else kind for kind in pattern]
    return causal, tuple(pattern[t % len(pattern)] for t in range(layers))


def _pattern(given: Given, layers: int) -> list[LayerType]:
    items = listed(given.value)
    if items and all(isinstance(item, LayerType) for item in items):
        return items
    if not 0 < len(items) <= layers:
        raise InputError(f"{given.name} has {len(items)} types for {layers} layers. Give from one to {layers}.")
    return [_parsed(str(item), given.name) for item in items]


def _parsed(text: str, name: str) -> LayerType:
    kind, colon, size = (part.strip().lower() for part in text.partition(":"))
    if bool(colon) not in _TAKES_SIZE.get(kind, ()):
        raise InputError(f"{name} has {brief(text)}. Each type must be {_FORMS}.")
    return LayerType(kind, check_length(f"The size of {kind} in {name}", size, LARGEST_SIZE, 1) if colon else None)


def _mask(given: Mapping[str, Given], warn: Warn) -> tuple[bool, LayerType]:
    window = check_count(given["window"].name, given["window"].value) if "window" in given else None
    value, name = given.get("mask", Given("sliding_window", "--mask"))
    mask = check_choice(name, str(value).strip().lower().replace("-", "_"), ("causal", "sliding_window", "full"))
    if mask == "sliding_window" and window is None:
        raise InputError(f"{name} is sliding_window, which needs a size. Pass --window, or set window_size.")
    if mask != "sliding_window" and window is not None:
        warn(f"{given['window'].name} is ignored, since {name} is {mask}.")
    return mask != "full", LayerType("window", window) if mask == "sliding_window" else LayerType("causal")
