"""The forecast of a measured profile in `posbias predict`, and where there can be none."""

from posbias.models.families.config import context_length
from posbias.stats.distances import rebin, w1
from posbias.theory.design import Design
from posbias.theory.forecast import ThreeParts
from posbias.theory.predict.measured import MeasuredModel
from posbias.theory.predict.schema import PredictSummary
from posbias.theory.predict.summary import exact_shape

SHORTEST, _WORST_FIT = 64, 0.05


def add_forecast(summary: PredictSummary, measured: MeasuredModel, design: Design) -> None:
    """The `design` must be the measured model's own, at a greater length."""
    summary["forecast"] = {"from_length": measured.length, "why_not": (why_not := _why_not(measured, design))}
    if why_not:
        return
    short = measured.result.profiles["gradient"]
    forecast = ThreeParts.fitted_to(short).profile(design.length)
    for name, profile in (("forecast", forecast), ("stretched", rebin(short, design.length))):
        summary["profiles"][name], summary["shape"][name] = profile.tolist(), exact_shape(profile)


def _why_not(measured: MeasuredModel, design: Design) -> str | None:
    limit, short = context_length(measured.summary["config"]), measured.result.profiles["gradient"]
    if measured.summary["settings"]["whole_prompts"] or measured.length < SHORTEST:
        return f"that takes prompts of one length, with at least {SHORTEST} tokens"
    if limit and design.length > limit:
        return f"the model's context ends at {limit:,} tokens"
    is_local = any(
        kind != "causal" and (kind != "window" or (size or 0) < design.length) for kind, size in design.layer_types
    )
    if is_local or design.slopes.any() or any(design.rope):
        return "that is known only for full attention with learnt positions"
    if w1(ThreeParts.fitted_to(short).profile(measured.length), short) > _WORST_FIT:
        return "it lacks the usual form of a trained model's profile"
    return None
