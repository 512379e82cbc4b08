"""`posbias.predict`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posbias.api.finish import finish
from posbias.api.load import load
from posbias.errors import InputError, check_count, check_numbers
from posbias.families.config import Config, config_path, read_config, size
from posbias.families.layers import NotUnderstood
from posbias.results.predict import by_half_life, exact_shape, summarise
from posbias.results.result import Result, strict
from posbias.runs.run import Run, started
from posbias.settings.architecture import from_model
from posbias.settings.design import design_of, override, schedule_of
from posbias.settings.fields import Given
from posbias.settings.rollout_yaml import read_rollout_yaml
from posbias.storage.rows import fingerprint
from posbias.theory import flatten as search
from posbias.theory.design import Design
from posbias.theory.mixing import TOKEN_ENERGY
from posbias.theory.schedules import Schedule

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
        given, measured = {}, None
        if mixing_from is not None:
            measured = mixing_from if isinstance(mixing_from, Result) else load(mixing_from)
            given = _from_result(measured, run, flags, architecture=model is None)
        if model is not None:
            raw, name = _model_config(model, revision)
            override(given, _architecture(raw, name, run, flags))
            run.require({"model": name, "revision": revision})
        if config is not None:
            in_file = read_rollout_yaml(Path(config).expanduser(), run.warn)
            override(given, {k: v for k, v in in_file.items() if k != "mixing" or measured is None})
        override(given, flags)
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
                    "fingerprint": _fingerprint(design),
                }
            )
        )
        findings = summarise(design, schedule_of(given.get("mixing")), assumed="mixing" not in given)
        findings.update(by_half_life(design, findings["profiles"]["predicted"], assumed=half_life is None))
        if flatten:
            _add_flattened(findings, search.flattest(design, *bounds), measured, run)
        return finish(run, findings)


def _bounds(name: str, value: str | Sequence[float], least: float, most: float) -> tuple[float, float]:
    numbers = check_numbers(name, value, least, most)
    if len(numbers) != 2 or numbers[0] > numbers[1]:
        raise InputError(f"{name} takes the lowest and the highest value, as in 0.01,0.9.")
    return numbers[0], numbers[1]


def _model_config(model: Any, revision: str | None) -> tuple[dict[str, Any], str]:
    if isinstance(model, str | os.PathLike):
        name = os.path.expanduser(model)  # noqa: PTH111 - a Hub name is no path
        if name.lower().endswith((".yaml", ".yml")):
            raise InputError(f"{name} is no model. Pass it as --config.")
        return read_config(config_path(name, revision)), name
    config = getattr(model, "config", model)
    raw = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(raw, dict):
        raise InputError("model must be a name, a folder, a config.json, or a loaded model or config.")
    return raw, raw.get("_name_or_path") or str(raw.get("model_type", "the model"))


def _fingerprint(design: Design) -> str:
    """Attention layers enter as their windows, so that folders saved by any release still match."""
    fields = {
        name: value for name, value in vars(design).items() if name not in ("kernels", "layer_types", "half_life")
    }
    windows = tuple(kind.size if kind.kind in ("causal", "window") else str(kind) for kind in design.layer_types)
    return fingerprint([{**fields, "windows": windows}])


def _architecture(config: Config, name: str, run: Run, flags: dict[str, Given]) -> dict[str, Given]:
    """What a config implies. One that is not understood can still be replaced by the user's own description."""
    try:
        return from_model(config, name, run.warn, with_rope=bool(flags.get("rope_strength", (0,))[0]))
    except NotUnderstood:
        if "layer_types" not in flags:
            raise
    run.warn(f"The config of {name} is not understood, so only its number of layers is used.")
    return {"layers": Given(layers, f"The number of layers of {name}")} if (layers := size(config, "layers")) else {}


def _from_result(measured: Result, run: Run, flags: dict[str, Given], *, architecture: bool) -> dict[str, Given]:
    summary = measured._summary
    if measured.kind != "profile" or not summary["mixing"]:
        raise InputError("--mixing-from needs a result of `posbias profile` that has rollouts. Make one with --out.")
    name = summary["settings"]["model"]
    given = {}
    if architecture:
        given = _architecture(summary["config"], name, run, flags)
        run.require({"model": name})
    schedule = Schedule("The measured mixing", values=tuple(summary["mixing"]), stretches=True)
    return {
        **given,
        "mixing": Given(schedule, "--mixing-from"),
        "length": Given(summary["settings"]["length"], "--length"),
    }


def _add_flattened(findings: dict[str, Any], flat: Design, measured: Result | None, run: Run) -> None:
    profile = flat.profile()
    findings["profiles"]["flattened"], findings["shape"]["flattened"] = profile, exact_shape(profile)
    findings["flatten"] = found = {
        "mixing": flat.mixing,
        "slopes": flat.slopes[0] if run.settings["flatten"][1] else None,
        "w1_before": findings["shape"]["predicted"]["w1_to_uniform"],
        "w1_after": findings["shape"]["flattened"]["w1_to_uniform"],
        "multipliers": None,
    }
    if found["w1_after"] > found["w1_before"] + 1e-4:
        run.warn("Nothing within the bounds is as flat as the present design. Widen them.")
    if measured is not None and measured._summary["settings"]["mixing_rule"] == TOKEN_ENERGY:
        run.warn(f"There are no multipliers for a schedule measured by {TOKEN_ENERGY}. Measure it by another rule.")
    elif measured is not None and len(measured._summary["mixing"]) == len(flat.mixing):
        moments = np.array([row["moments"] for row in measured.rows])
        found["multipliers"], reached = search.multipliers(
            moments, measured._summary["settings"]["mixing_rule"], flat.mixing
        )
        if short := int((np.abs(reached - flat.mixing) > 1e-6).sum()):
            run.warn(f"In {short} layer(s), no multiplier up to {search.LARGEST_MULTIPLIER:g} gives the mixing found.")
