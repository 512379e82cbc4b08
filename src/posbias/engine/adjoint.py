"""The measurements of `posbias adjoint`, in their order."""

from collections.abc import Callable, Sequence
from typing import Any

from posbias.engine.measuring import Measuring
from posbias.errors import InputError
from posbias.measure.adjoint import Adjoint, Rate, loss_mix
from posbias.measure.channels import why_no_channels
from posbias.measure.observability import Observability
from posbias.models.blocks import Untappable
from posbias.results.adjoint import rate_name
from posbias.results.precision import Precision
from posbias.runs.progress import progress
from posbias.storage.rows import Row


def measure_adjoint(
    ready: Measuring, windows: Sequence[Row], stopping: Precision, output: Callable[[Any], Any] | None
) -> None:
    settings = ready.run.settings
    subject, shares = ready.subject, loss_mix(settings["length"], settings["last_token_weight"])
    if settings["rate"] and any(
        weight.is_meta or not weight.is_floating_point() for weight in subject.model.parameters()
    ):
        raise InputError("--rate needs gradients of all weights: they cannot be quantised or offloaded.")
    refusal = why_no_channels(subject)
    try:
        rows = ready.measure(windows, Adjoint(subject, shares, not refusal), gives="influence", stopping=stopping)
    except Untappable as reason:
        refusal = str(reason)
        rows = ready.measure(windows, Adjoint(subject, shares), gives="influence", stopping=stopping)
    if refusal:
        ready.run.warn(f"There is no split into channels for this model, because {refusal}.")
    windows = windows[: len(rows)]
    if settings["rate"] and rate_name(len(rows)) not in rows[-1]:
        _measure_rate(ready, windows, Rate(subject, shares, rate_name(len(rows))))
    if settings["observability"]:
        probing = Observability(subject, settings["probes"], settings["seed"], output)
        ready.measure(windows, probing, gives="probes", label="Probing")


def _measure_rate(ready: Measuring, windows: Sequence[Row], rate: Rate) -> None:
    # The mean gradient is as large as the model, so it is recomputed on resuming and not saved.
    gather = ready.batched(rate.gather)
    with progress("Averaging gradients", len(windows), quiet=ready.run.quiet) as advance:
        for start in range(0, len(windows), ready.batch_size):
            advance(len(gather(windows[start : start + ready.batch_size]).rows))
    ready.measure(windows, rate, gives=rate.name, batch_size=1, label="Measuring the rate")
