"""From the options of `predict`, wherever each came from, to one checked design."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from posbias.corpus.files import Warn
from posbias.corpus.settings_files import Given
from posbias.errors import InputError, brief
from posbias.models.families.alibi import standard_slopes
from posbias.models.families.layers import LayerType
from posbias.models.families.rope import plain_frequencies
from posbias.stats.distances import Floats
from posbias.theory.closed_forms import MOST_LAYERS, MOST_POSITIONS
from posbias.theory.design import Design
from posbias.theory.predict.layer_types import LARGEST_SIZE, types_of
from posbias.theory.schedules import Schedule
from posbias.values import check_count, check_length, check_number, check_numbers, listed

ASSUMED_MIXING, ASSUMED_HALF_LIFE = 0.1, 256
MOST_HEADS, _LARGEST = 1024, 1e9
_DEFAULTS = {
    "length": 256,
    "heads": 1,
    "slopes": 0.0,
    "diagonal": 0.0,
    "base": 0.0,
    "head_weights": 1.0,
    "temperature": 1.0,
}


def override(given: dict[str, Given], newer: Mapping[str, Given]) -> None:
    """Let `newer` win, also over the older options that say the same in another way."""
    if "layer_types" in newer:
        given.pop("window", None)
    if "window" in newer or "layer_types" in newer:
        given.pop("mask", None)
    if "mask" in newer and not str(newer["mask"].value).startswith("sliding"):
        given.pop("window", None)
    if "alibi" in newer or "slopes" in newer:
        given.pop("slopes", None)
    if "heads" in newer and "base" in given and "heads" in given:
        del given["base"]  # it cancels, so its shape need not follow
    given.update(newer)


def schedule_of(mixing: Given | None) -> Schedule:
    if mixing is None:
        return Schedule("The assumed mixing", ASSUMED_MIXING)
    value, name = mixing
    if isinstance(value, Schedule):
        return value
    if isinstance(value, str) and (power := re.fullmatch(r"power(?:[_-]decay)?[:=](.*)", value.strip())):
        numbers = check_numbers(name, power[1].replace(":", ","))
        if len(numbers) != 2:
            raise InputError(f"{name} as a power decay takes the first value and the exponent, as in power:0.5,1.2.")
        return Schedule(name, numbers[0], numbers[1])
    try:
        numbers = check_numbers(name, value, 0, 1)
    except InputError as error:
        raise InputError(
            f"{error} Give a number, a list such as 0.5,0.2,0.1, or a decay such as power:0.5,1.2."
        ) from None
    if not numbers:
        raise InputError(f"{name} is empty. Give a number or a list.")
    return Schedule(name, numbers[0]) if len(numbers) == 1 else Schedule(name, values=tuple(numbers))


def length_of(given: Given) -> int:
    return check_length(given.name, given.value, MOST_POSITIONS)


def design_of(options: Mapping[str, Given], warn: Warn) -> Design:
    given = {**{key: Given(value, f"--{key}") for key, value in _DEFAULTS.items()}, **options}
    schedule = schedule_of(given.get("mixing"))
    if "layers" not in given and len(schedule.values) < 2:
        raise InputError("Nothing to predict from. Pass a model, --config FILE, --mixing-from RESULT or --layers N.")
    depth = given.get("layers", Given(len(schedule.values), schedule.name))
    layers = check_count(depth.name, depth.value, most=MOST_LAYERS)
    length = length_of(given["length"])
    if "heads" not in options and given.get("alibi", (False,))[0]:
        raise InputError("--alibi needs the number of heads, which sets the slopes. Pass --heads.")
    lists = (_rows(given[key].value)[0] for key in ("slopes", "diagonal", "head_weights"))
    count = given["heads"].value if "heads" in options else max(map(len, lists))
    heads = check_count(given["heads"].name, count, most=MOST_HEADS)
    if "slopes" not in options and given.get("alibi", given.get("model_slopes", (False,)))[0]:
        own = given.get("model_slopes", ((),))[0]
        given["slopes"] = Given(own if len(own) == heads else standard_slopes(heads), "--alibi")
    slopes, weights = (_by_head(given[key], layers, heads, least=0) for key in ("slopes", "head_weights"))
    _by_head(given["base"], layers, heads)  # checked, then dropped: it cancels in the softmax
    if not weights.any(axis=1).all():
        raise InputError(f"{given['head_weights'].name} is all zero in a layer. Give some head a weight.")
    causal, types = types_of(given, layers, warn)
    if "half_life" in given and LayerType("decay") not in types:
        warn("--half-life is ignored, since no layer is a decay without a size of its own.")
    scores = given.get("distance_scores")
    return Design(
        length=length,
        mixing=schedule.of_depth(layers, warn),
        layer_types=types,
        half_life=check_length("--half-life", given.get("half_life", (ASSUMED_HALF_LIFE,))[0], LARGEST_SIZE, 1),
        slopes=slopes,
        diagonal=_by_head(given["diagonal"], layers, heads),
        weights=weights,
        causal=causal,
        temperature=check_number(given["temperature"].name, given["temperature"].value, least=1e-9),
        rope=_rope(given, layers),
        rope_strength=check_number("--rope-strength", given.get("rope_strength", (0,))[0], 0, 75),
        distance_scores=None if scores is None else _distance_scores(scores, length),
    )


def _rows(value: Any) -> list[list[Any]]:
    items = listed(value)
    nested = bool(items) and all(isinstance(item, list | tuple | np.ndarray) for item in items)
    return [list(item) for item in items] if nested else [items]


def _by_head(given: Given, layers: int, heads: int, least: float = -_LARGEST) -> Floats:
    """`[layers, heads]` from a number, a list over heads, or `[layer][head]` with lists of one repeated."""
    rows = _rows(given.value)
    if len(rows) not in (1, layers):
        raise InputError(f"{given.name} has {len(rows)} lists for {layers} layers. Give one, or one for each layer.")
    for row in rows:
        if len(row) not in (1, heads):
            raise InputError(f"{given.name} has {len(row)} values for {heads} heads. Give one, or one for each head.")
    checked = [np.broadcast_to(check_numbers(given.name, row, least, _LARGEST), heads) for row in rows]
    return np.broadcast_to(checked, (layers, heads))


def _rope(given: Mapping[str, Given], layers: int) -> tuple[tuple[float, ...], ...]:
    own: list[tuple[float, ...]] = given["rope"].value if "rope" in given else [()]
    if "rope_theta" in given or "head_dim" in given or ("rope_strength" in given and not any(own)):
        theta = check_number("--rope-theta", given.get("rope_theta", (10_000,))[0], least=1)
        head = given.get("head_dim", (2 * max(map(len, own)) or 64,))[0]
        own = [plain_frequencies(theta, check_count("--head-dim", head, least=2, most=4096))]
    return tuple(own[t % len(own)] for t in range(layers))


def _distance_scores(given: Given, length: int) -> Floats:
    value = given.value(np.arange(length)) if callable(given.value) else given.value
    try:
        scores = np.array(listed(value) if isinstance(value, str) else value, dtype=np.float64)
    except (TypeError, ValueError):
        scores = np.empty(0)
    if scores.ndim != 1 or not len(scores) or not (np.abs(scores) < 1e300).all():
        raise InputError(f"{given.name} must be finite numbers, one a distance from 0 on, not {brief(value)}.")
    return scores
