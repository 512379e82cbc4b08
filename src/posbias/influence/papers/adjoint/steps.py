"""The measurements of `posbias adjoint`, in their order."""

from collections.abc import Sequence

from posbias.errors import InputError
from posbias.influence.measuring import Measuring
from posbias.influence.papers.adjoint.channels import why_no_channels
from posbias.influence.papers.adjoint.measurement import Adjoint, Rate
from posbias.influence.papers.adjoint.observability import Observability
from posbias.influence.papers.adjoint.summary import rate_name
from posbias.influence.precision import Precision
from posbias.models.blocks import Untappable
from posbias.runs.progress import progress
from posbias.schema import Row
from posbias.stats.distances import Floats


def measure_adjoint(
    ready: Measuring,
    windows: Sequence[Row],
    shares: Floats,
    stopping: Precision,
    probing: Observability | None,
    *,
    rate: bool,
) -> None:
    """`shares` are those of each position in the loss."""
    subject = ready.subject
    if rate and any(weight.is_meta or not weight.is_floating_point() for weight in subject.model.parameters()):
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
    if rate and rate_name(len(rows)) not in rows[-1]:
        _measure_rate(ready, windows, Rate(subject, shares, rate_name(len(rows))))
    if probing:
        ready.measure(windows, probing, gives="probes", label="Probing")


def _measure_rate(ready: Measuring, windows: Sequence[Row], rate: Rate) -> None:
    # The mean gradient is as large as the model, so it is recomputed on resuming and not saved.
    gather = ready.batched(rate.gather)
    with progress("Averaging gradients", len(windows), quiet=ready.run.quiet) as advance:
        for start in range(0, len(windows), ready.batch_size):
            advance(len(gather(windows[start : start + ready.batch_size]).rows))
    ready.measure(windows, rate, gives=rate.name, batch_size=1, label="Measuring the rate")
