"""The measurements of `posbias profile`, in their order."""

import time
from collections.abc import Sequence

from posbias.engine.heads import HeadMap
from posbias.engine.measuring import Measuring
from posbias.engine.rollouts import RolloutOptions
from posbias.families.config import Config
from posbias.measure.blank_out import BlankOut
from posbias.measure.profile import ProfileMeasurement
from posbias.measure.rollout import Rollout
from posbias.models.blocks import Untappable, why_not
from posbias.results.precision import Precision
from posbias.runs.progress import duration
from posbias.runs.run import Measurement, Run
from posbias.storage.rows import Measured, Row

_LONG_RUN_SECONDS = 600


def measure_profiles(
    ready: Measuring, windows: Sequence[Row], options: RolloutOptions, config: Config, stopping: Precision
) -> list[int]:
    """Fill the rows. Returns each layer's number of heads, where that is known."""
    run = ready.run
    head_map = HeadMap(ready, len(windows[0]["tokens"]), "--heads") if run.settings["heads"] else None
    longest = max(len(window["tokens"]) for window in windows)
    used = _rollout_or_warning(ready, options, config, longest) if run.settings["rollout"] else None
    run.require({"kernel": used and used.kernel})
    measurement = ProfileMeasurement(ready.subject, used, run.settings["ablations"], by_depth=True)
    rows = ready.measure(windows, _advising(measurement, run, len(windows)), gives="gradient", stopping=stopping)
    if run.settings["blank_out"]:
        if ready.subject.dtype.itemsize < 4:
            run.warn("Logits in 16 bits round away small blank-out effects. Prefer --dtype float32.")
        blanking = BlankOut(ready.subject, 2 * ready.batch_size * len(windows[0]["tokens"]))
        chosen = windows[: min(run.settings["blank_out_prompts"], len(rows))]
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
