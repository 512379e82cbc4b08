"""Where the design of `posbias predict` comes from, and what is recorded of it. This needs no torch."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from posbias.corpus.settings_files import Given
from posbias.errors import InputError
from posbias.models.families.config import Config, config_path, read_config, size
from posbias.models.families.layers import NotUnderstood
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.theory import flatten as search
from posbias.theory.design import Design
from posbias.theory.mixing import TOKEN_ENERGY
from posbias.theory.predict.architecture import from_model
from posbias.theory.predict.measured import MeasuredModel
from posbias.theory.predict.options import length_of, override
from posbias.theory.predict.rollout_yaml import read_rollout_yaml
from posbias.theory.predict.schema import PredictSummary
from posbias.theory.predict.summary import exact_shape
from posbias.theory.schedules import Schedule


def gathered(
    run: Run,
    flags: dict[str, Given],
    measured: MeasuredModel | None,
    model: Any,
    revision: str | None,
    config: str | os.PathLike[str] | None,
) -> dict[str, Given]:
    """The options of a design, from each of these sources. The `flags` win over all, and `measured` over none."""
    given = {} if measured is None else _from_result(measured, run, flags, architecture=model is None)
    if model is not None:
        raw, name = _model_config(model, revision)
        override(given, _architecture(raw, name, run, flags))
        run.require(model=name, revision=revision)
    if config is not None:
        in_file = read_rollout_yaml(Path(config).expanduser(), run.warn)
        override(given, {k: v for k, v in in_file.items() if k != "mixing" or measured is None})
    override(given, flags)
    if measured is not None and "mixing" not in given:
        values = measured.mixing(length_of(given["length"]))
        given["mixing"] = Given(Schedule("The measured mixing", values=tuple(values), stretches=True), "--mixing-from")
    return given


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


def design_fingerprint(design: Design) -> str:
    return fingerprint([{name: value for name, value in vars(design).items() if name != "kernels"}])


def _architecture(config: Config, name: str, run: Run, flags: dict[str, Given]) -> dict[str, Given]:
    """What a config implies. One that is not understood can still be replaced by the user's own description."""
    try:
        return from_model(config, name, run.warn, with_rope=bool(flags.get("rope_strength", (0,))[0]))
    except NotUnderstood:
        if "layer_types" not in flags:
            raise
    run.warn(f"The config of {name} is not understood, so only its number of layers is used.")
    return {"layers": Given(layers, f"The number of layers of {name}")} if (layers := size(config, "layers")) else {}


def _from_result(measured: MeasuredModel, run: Run, flags: dict[str, Given], *, architecture: bool) -> dict[str, Given]:
    name = measured.summary["settings"]["model"]
    given = {}
    if architecture:
        given = _architecture(measured.summary["config"], name, run, flags)
        run.require(model=name)
    return {**given, "length": Given(measured.length, "--length")}


def add_flattened(
    findings: PredictSummary, flat: Design, measured: MeasuredModel | None, run: Run, *, with_slopes: bool
) -> None:
    profile = flat.profile()
    findings["profiles"]["flattened"], findings["shape"]["flattened"] = profile.tolist(), exact_shape(profile)
    found: dict[str, Any] = {
        "mixing": flat.mixing,
        "slopes": flat.slopes[0] if with_slopes else None,
        "w1_before": findings["shape"]["predicted"]["w1_to_uniform"],
        "w1_after": findings["shape"]["flattened"]["w1_to_uniform"],
        "multipliers": None,
    }
    findings["flatten"] = found
    if found["w1_after"] > found["w1_before"] + 1e-4:
        run.warn("Nothing within the bounds is as flat as the present design. Widen them.")
    if measured is None:
        return
    if (rule := measured.rule) == TOKEN_ENERGY:
        run.warn(f"There are no multipliers for a schedule measured by {TOKEN_ENERGY}. Measure it by another rule.")
    elif len(measured.summary["mixing"]) == len(flat.mixing):
        found["multipliers"], reached = search.multipliers(measured.moments(flat.length), rule, flat.mixing)
        if short := int((np.abs(reached - flat.mixing) > 1e-6).sum()):
            run.warn(f"In {short} layer(s), no multiplier up to {search.LARGEST_MULTIPLIER:g} gives the mixing found.")
