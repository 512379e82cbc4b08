"""The summary of `posbias predict`, from a design."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from posbias.render.thinning import column_peaks, kept_points
from posbias.schema import Shape
from posbias.stats import estimates
from posbias.stats.distances import Floats, w1
from posbias.stats.regions import reach
from posbias.stats.verdict import verdict
from posbias.theory.design import Design
from posbias.theory.predict.schema import PredictSummary
from posbias.theory.rollout import last_position
from posbias.theory.schedules import Schedule

_OTHER_MIXINGS = (0.02, 0.05, 0.2, 0.4)
_OTHER_HALF_LIVES = (16, 4096, 65_536)
_HEAT_COLUMNS = 256


def summarise(design: Design, schedule: Schedule, *, assumed: bool) -> PredictSummary:
    depths, heat = [], []
    for depth, predicted in design.by_depth():  # the last is the whole model
        depths.append(depth)
        heat.append(column_peaks(predicted, _HEAT_COLUMNS))
    others = [{"mixing": share, **_curve(design.profile(share), predicted)} for share in _OTHER_MIXINGS if assumed]
    return {
        "kind": "predict",
        "warnings": [],
        "verdict": verdict(predicted[None]),
        "profiles": {"predicted": predicted.tolist()},
        "shape": {"predicted": exact_shape(predicted)},
        "mixing": design.mixing.tolist(),
        "mixing_assumed": assumed,
        "sensitivity": others,
        "forces": _forces(design, predicted),
        "by_depth": {"depths": depths, "peaks": heat},
        "infinite_depth": _infinite_depth(design, schedule),
        "design": {
            "layers": len(design.mixing),
            "heads": design.slopes.shape[1],
            "causal": design.causal,
            "windows": design.windows,
            "layer_types": [str(kind) for kind in design.layer_types],
            "alibi": bool(design.slopes.any()),
            "slopes": design.slopes[:1] if (design.slopes == design.slopes[0]).all() else design.slopes,
            "rope_strength": design.rope_strength if any(design.rope) else None,
        },
    }


def add_half_life(summary: PredictSummary, design: Design, *, assumed: bool) -> None:
    """Add the half-life of the recurrent layers, and if that was assumed, the profile under others."""
    lives = sorted({design.half_life, *_OTHER_HALF_LIVES}) if assumed else []
    predicted = np.array(summary["profiles"]["predicted"])
    curves = [{"half_life": life, **_curve(replace(design, half_life=life).profile(), predicted)} for life in lives]
    summary.update({"half_life": design.half_life, "half_life_assumed": assumed, "half_life_sensitivity": curves})


def exact_shape(profile: Floats) -> Shape:
    figures = {name: value for name, value in estimates.shape(profile[None]).items() if not name.endswith("_interval")}
    to_uniform = float(w1(profile, np.full(1, 1 / len(profile))))
    return {**cast(Shape, figures), "reach": reach(profile), "w1_to_uniform": to_uniform}


def _curve(profile: Floats, predicted: Floats) -> dict[str, Any]:
    """A side profile: whole if it is short, otherwise thinned to what a figure needs."""
    kept = kept_points(profile)
    return {
        "positions": kept + 1,
        "values": profile[kept],
        "w1": w1(profile, predicted),
        "verdict": verdict(profile[None])["shape"],
        **exact_shape(profile),
    }


def _forces(design: Design, predicted: Floats) -> dict[str, Any]:
    """Each force adds to those before it. One that the design lacks is left out."""
    bare = design.without_content().without_position()
    stages = {"with_residuals": bare}
    if design.has_position:
        stages["with_position"] = design.without_content()
    if design.diagonal.any():
        stages["with_content"] = design
    *earlier, last = stages
    forces = {"mask_alone": _curve(bare.profile(1.0), predicted)}
    forces.update({name: _curve(stages[name].profile(), predicted) for name in earlier})
    return {**forces, last: _curve(predicted, predicted)}


def _infinite_depth(design: Design, schedule: Schedule) -> dict[str, Any]:
    if not design.causal or any(
        kind in ("chunk", "none") or (kind != "decay" and size == 1) for kind, size in design.layer_types
    ):
        return {"outcome": "not applicable", "floor": None}
    distinct = {id(kernel): kernel for kernel in design.kernels}.values()
    own = 0.0 if schedule.values else min(kernel.product(last_position(design.length))[-1] for kernel in distinct)
    return schedule.limit(own)
