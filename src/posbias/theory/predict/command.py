"""`posbias.predict`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from posbias.corpus.settings_files import Given
from posbias.errors import InputError
from posbias.runs.load import load
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.runs.strict import strict
from posbias.theory import flatten as search
from posbias.theory.predict.measured import MeasuredModel
from posbias.theory.predict.options import design_of, schedule_of
from posbias.theory.predict.outlook import add_forecast
from posbias.theory.predict.sources import add_flattened, design_fingerprint, gathered
from posbias.theory.predict.summary import add_half_life, summarise
from posbias.values import check_count, check_numbers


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
    """Predict the bias of an architecture, without any weights.

    The prediction depends on the mixing, which is the share of each layer's output that comes through attention. The
    design comes from `mixing_from`, `model`, `config` and the other options, and each of these overrides those before
    it. This needs no torch.

    The other arguments are those of `profile`.

    Args:
        model: A name, a folder or a `config.json`. In Python it can be a loaded model or config.
        config: A design in a YAML file, as docs/design.md describes it.
        mixing_from: A result of `profile`, for its measured mixing and its architecture. The mixing is forecast to
            `length`, and stretched if the design has another number of layers. If only `length` is given besides, the
            measured profile is forecast too.
        layers: The number of layers.
        length: The number of tokens, such as `"128k"`, up to 10,000,000. The default is 256.
        heads: The number of attention heads in a layer.
        mixing: The share of a layer's output that comes through attention. Give one number, one for each layer, or
            `"power:0.5,1.2"` for `0.5 / (t + 1)**1.2` in layer `t`. The default is 0.1.
        alibi: Lower each score in proportion to distance, with the standard slopes of ALiBi.
        slopes: Your own slopes, as one number or one for each head. In Python they can be `[layer][head]`.
        head_weights: The weight of each head, in the same forms. By default they are equal.
        diagonal: The extra score that a token gives itself, in the same forms.
        temperature: All scores are divided by this.
        mask: What a token can see: `causal`, `sliding_window` or `full`.
        window: The size of a sliding window, in tokens.
        layer_types: A pattern that repeats over the layers. Its entries are `causal`, `window:W`, `chunk:C`, `conv:K`
            (uniform over the last K tokens), `decay:H` (a weight that halves every H tokens of distance) and `none`.
        half_life: The H of a hybrid's recurrent layers, and of a `decay` without a size. The default is 256.
        rope_strength: How strongly queries and keys are aligned before RoPE rotates them. At the default of 0, as in an
            untrained model, RoPE has no effect.
        rope_theta: The base of RoPE, by default 10,000.
        head_dim: The size of a head, for RoPE, by default 64.
        distance_scores: The scores at distances 0, 1 and so on. All greater distances get the last one. In Python it
            can be a function from an array of distances to their scores.
        flatten: Search for the mixing that gives the flattest profile.
        mixing_bounds: The lowest and the highest mixing that `flatten` may give a layer.
        slope_bounds: Also search the ALiBi slopes, within these bounds.

    Examples:
        posbias predict --layers 24 --heads 16 --alibi --length 32k
        posbias predict HuggingFaceTB/SmolLM2-135M --length 8k
    """
    arguments = {
        "layers": layers,
        "length": length,
        "heads": heads,
        "mixing": mixing,
        "alibi": alibi,
        "slopes": slopes,
        "head_weights": head_weights,
        "diagonal": diagonal,
        "temperature": temperature,
        "mask": mask,
        "window": window,
        "layer_types": layer_types,
        "half_life": half_life,
        "rope_strength": rope_strength,
        "rope_theta": rope_theta,
        "head_dim": head_dim,
        "distance_scores": distance_scores,
    }
    flags = {key: Given(value, "--" + key.replace("_", "-")) for key, value in arguments.items() if value is not None}
    bounds = (
        _bounds("--mixing-bounds", mixing_bounds, 0, 1),
        None if slope_bounds is None else _bounds("--slope-bounds", slope_bounds, 1e-9, 1e3),
    )
    if slope_bounds is not None and not flatten:
        raise InputError("--slope-bounds only bounds a search. Pass --flatten too.")
    if layer_types is not None and (mask is not None or window is not None):
        raise InputError("--layer-types sets every layer's mask. Leave out --mask and --window.")
    inputs = [model, config, mixing_from]
    with started("predict", {}, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, alone=True) as run:
        measured = None
        if mixing_from is not None:
            measured = MeasuredModel(mixing_from if isinstance(mixing_from, Result) else load(mixing_from))
        given = gathered(run, flags, measured, model, revision, config)
        design = design_of(given, run.warn)
        if flatten:
            check_count("With --flatten, --length", design.length, most=search.MOST_POSITIONS)
        run.require(
            **strict(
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
        summary = summarise(design, schedule_of(given.get("mixing")), assumed="mixing" not in given)
        if design.uses_half_life:
            add_half_life(summary, design, assumed=half_life is None)
        if measured and design.length > measured.length and (model, config, list(flags)) == (None, None, ["length"]):
            add_forecast(summary, measured, design)
        if flatten:
            add_flattened(summary, search.flattest(design, *bounds), measured, run, with_slopes=bool(slope_bounds))
        return run.finish(summary)


def _bounds(name: str, value: str | Sequence[float], least: float, most: float) -> tuple[float, float]:
    numbers = check_numbers(name, value, least, most)
    if len(numbers) != 2 or numbers[0] > numbers[1]:
        raise InputError(f"{name} takes the lowest and the highest value, as in 0.01,0.9.")
    return numbers[0], numbers[1]
