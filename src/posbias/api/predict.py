"""`posbias.predict`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from posbias.api.load import load
from posbias.engine.designs import add_flattened, design_fingerprint, gathered
from posbias.engine.finish import finish
from posbias.errors import InputError
from posbias.results.predict import by_half_life, summarise
from posbias.results.result import Result, strict
from posbias.runs.run import started
from posbias.settings.design import design_of, schedule_of
from posbias.settings.fields import Given
from posbias.theory import flatten as search
from posbias.values import check_count, check_numbers

_DESIGN_FLAGS = (
    "layers length heads mixing alibi slopes head_weights diagonal temperature mask window layer_types half_life "
    "rope_strength rope_theta head_dim distance_scores"
)


def predict(
    model: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    mixing_from: Result | str | os.PathLike[str] | None = None,
    layers: int | None = None,
    length: int | str | None = None,
    heads: int | None = None,
    mixing: float | str | Sequence[float] | None = None,
    alibi: bool | None = None,
    slopes: ArrayLike | None = None,
    head_weights: ArrayLike | None = None,
    diagonal: ArrayLike | None = None,
    temperature: float | None = None,
    mask: str | None = None,
    window: int | None = None,
    layer_types: str | Sequence[str] | None = None,
    half_life: int | str | None = None,
    rope_strength: float | None = None,
    rope_theta: float | None = None,
    head_dim: int | None = None,
    distance_scores: ArrayLike | Callable[[Any], ArrayLike] | None = None,
    flatten: bool = False,
    mixing_bounds: str | Sequence[float] = (0.01, 0.9),
    slope_bounds: str | Sequence[float] | None = None,
    revision: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Predict a design's profile from its architecture alone, without weights and without torch.

    Later sources override earlier ones: `mixing_from`, `model`, `config`, then the other arguments.

    Args:
        model: A Hub name, a folder, a `config.json`, or a loaded model or config.
        config: A file in the YAML of the structural paper's authors.
        mixing_from: A result of `profile`, for its measured mixing and its architecture. The mixing is stretched if
            the design has another number of layers.
        mixing: A number, one a layer, or `"power:0.5,1.2"` for `0.5 / (t + 1)**1.2`. Assumed to be 0.1 if absent.
        slopes: Like `head_weights` and `diagonal`: a number, one a head, or `[layer][head]`.
        mask: `causal`, `sliding_window` or `full`.
        layer_types: A pattern that repeats over the layers, of `causal`, `window:W`, `chunk:C`, `conv:K` (uniform
            over the last K tokens), `decay:H` (a weight that halves every H tokens of distance) and `none`.
        half_life: The H of a hybrid's recurrent layers, and of `decay` without a size. Assumed to be 256 if absent.
        rope_strength: How strongly queries and keys are aligned. At 0, as at initialisation, RoPE has no effect.
        distance_scores: The score at distances 0, 1, …, or a function from an array of distances to them.
        flatten: Search for the flattest profile within `mixing_bounds`, and within `slope_bounds` if given.
    """
    arguments = locals()
    flags = {k: Given(v, "--" + k.replace("_", "-")) for k in _DESIGN_FLAGS.split() if (v := arguments[k]) is not None}
    bounds = (
        _bounds("--mixing-bounds", mixing_bounds, 0, 1),
        None if slope_bounds is None else _bounds("--slope-bounds", slope_bounds, 1e-9, 1e3),
    )
    if slope_bounds is not None and not flatten:
        raise InputError("--slope-bounds only bounds a search. Pass --flatten too.")
    if layer_types is not None and (mask is not None or window is not None):
        raise InputError("--layer-types sets every layer's mask. Leave out --mask and --window.")
    with started("predict", {}, out=out, overwrite=overwrite, quiet=quiet, alone=True) as run:
        measured = mixing_from if mixing_from is None or isinstance(mixing_from, Result) else load(mixing_from)
        given = gathered(run, flags, measured, model, revision, config)
        design = design_of(given, run.warn)
        if flatten:
            check_count("With --flatten, --length", design.length, most=search.MOST_POSITIONS)
        run.require(
            strict(
                {
                    "config": config,
                    "mixing_from": "a result given in Python" if isinstance(mixing_from, Result) else mixing_from,
                    **{key: "a function" if callable(flag.value) else flag.value for key, flag in flags.items()},
                    "length": design.length,
                    "flatten": bounds if flatten else None,
                    "fingerprint": design_fingerprint(design),
                }
            )
        )
        findings = summarise(design, schedule_of(given.get("mixing")), assumed="mixing" not in given)
        findings.update(by_half_life(design, findings["profiles"]["predicted"], assumed=half_life is None))
        if flatten:
            add_flattened(findings, search.flattest(design, *bounds), measured, run)
        return finish(run, findings)


def _bounds(name: str, value: str | Sequence[float], least: float, most: float) -> tuple[float, float]:
    numbers = check_numbers(name, value, least, most)
    if len(numbers) != 2 or numbers[0] > numbers[1]:
        raise InputError(f"{name} takes the lowest and the highest value, as in 0.01,0.9.")
    return numbers[0], numbers[1]
