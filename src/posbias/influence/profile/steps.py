"""The measurements of `posbias profile`, in their order."""

import time
from collections.abc import Sequence

from posbias.influence.heads.steps import HeadMap
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.measuring import Measuring
from posbias.influence.precision import Precision
from posbias.influence.profile.blank_out import BlankOut
from posbias.influence.rollout import Rollout
from posbias.influence.rollout_options import RolloutOptions
from posbias.models.blocks import Untappable, why_not
from posbias.models.families.config import Config
from posbias.runs.progress import duration
from posbias.runs.run import Measurement, Run
from posbias.runs.storage.rows import Measured
from posbias.schema import Row

_LONG_RUN_SECONDS = 600


def measure_profiles(
    ready: Measuring,
    windows: Sequence[Row],
    options: RolloutOptions | None,
    config: Config,
    stopping: Precision,
    blank_out_prompts: int,
    *,
    heads: bool,
) -> list[int]:
    """Fill the rows. Returns each layer's number of heads, where that is known."""
    run = ready.run
    head_map = HeadMap(ready, len(windows[0]["tokens"]), "--heads") if heads else None
    longest = max(len(window["tokens"]) for window in windows)
    used = _rollout_or_warning(ready, options, config, longest) if options else None
    run.require(kernel=used and used.kernel)
    measurement = ProfileMeasurement(ready.subject, used, bool(options and options.ablations), by_depth=True)
    rows = ready.measure(windows, _advising(measurement, run, len(windows)), gives="gradient", stopping=stopping)
    if blank_out_prompts:
        if ready.subject.dtype.itemsize < 4:
            run.warn("Logits in 16 bits round away small blank-out effects. Prefer --dtype float32.")
        blanking = BlankOut(ready.subject, 2 * ready.batch_size * len(windows[0]["tokens"]))
        chosen = windows[: min(blank_out_prompts, len(rows))]
        ready.measure(chosen, blanking, gives="blank_out", batch_size=1, label="Blanking out")
    if head_map:
        head_map.measure(windows[: len(rows)])
    return head_map.counts if head_map else [layer.heads for layer in ready.subject.layers]


def _rollout_or_warning(ready: Measuring, options: RolloutOptions, config: Config, length: int) -> Rollout | None:
    run, subject = ready.run, ready.subject
    try:
        return options.chosen(run, subject, config, length)
    except Untappable as refusal:
        reason = str(refusal)
    if no_jacobian := why_not(subject.mixers):
        run.warn(f"There is no rollout for this model, because {no_jacobian}.")
    else:
        run.warn(f"There is no rollout from this model's attention, because {reason}. --kernel jacobian suits it.")
    return None


def _advising(measurement: ProfileMeasurement, run: Run, total: int) -> Measurement:
    """The measurement, which also says once if rollouts are most of a long run."""
    spent, done, said = 0.0, 0, False

    def measure(prompts: Sequence[Row]) -> Measured:
        nonlocal spent, done, said
        began = time.perf_counter()
        new = measurement(prompts)
        spent, done = spent + time.perf_counter() - began, done + len(prompts)
        expected, share = spent * total / done / run.team.size, measurement.rollout_seconds / spent
        # A first batch of under half a minute may have spent its time compiling.
        settled = done > len(prompts) or spent > 30
        if settled and not said and expected > _LONG_RUN_SECONDS and share > 0.5:
            said = True
            run.tell(
                f"Rollouts take {share:.0%} of a run of about {duration(expected)}. Cheaper: --no-rollout, "
                "--rollout-rows with few rows, --kernel attention or a shorter --length."
            )
        return new

    return measure
