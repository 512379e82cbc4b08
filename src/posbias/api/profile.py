"""`posbias.profile`."""

import os
import time
from collections.abc import Sequence
from typing import Any

from posbias.api.finish import finish
from posbias.corpus.sources import Data
from posbias.engine.heads import HeadMap
from posbias.engine.measuring import Machine, Measuring, correction_from, identify, measuring
from posbias.engine.prompts import data_settings, read_prompts
from posbias.engine.rollouts import RolloutOptions
from posbias.errors import InputError, check_count, check_length
from posbias.families.alibi import alibi_slopes
from posbias.families.config import Config, size
from posbias.measure.ablations import check_room
from posbias.measure.blank_out import BlankOut
from posbias.measure.profile import ProfileMeasurement
from posbias.measure.rollout import Rollout
from posbias.models.blocks import Untappable
from posbias.models.source import ModelSource
from posbias.models.subject import why_not
from posbias.results.examples import examples
from posbias.results.precision import Precision
from posbias.results.profile import summarise
from posbias.results.result import Result
from posbias.runs.progress import duration
from posbias.runs.run import Measurement, Run, started
from posbias.storage.rows import Measured, Row

_LONG_RUN_SECONDS = 600


def profile(
    model: Any = "openai-community/gpt2",
    *,
    tokenizer: Any = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    length: int | str = 256,
    prompts: int = 100,
    pack: bool = False,
    whole_prompts: bool = False,
    target_column: str | None = None,
    precision: float | None = None,
    rollout: bool = True,
    kernel: str = "auto",
    mixing_rule: str = "norm-shapley",
    rollout_rows: int | str = "auto",
    drop_sink: bool = False,
    heads: bool = False,
    skip_first: int = 0,
    blank_out: bool = False,
    blank_out_prompts: int = 4,
    ablations: bool = False,
    batch_size: int | str = "auto",
    dtype: Any = "auto",
    device: Any = "auto",
    device_map: Any = None,
    correction: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Measure how much each position influences a model's next token, and explain it by attention rollout.

    Args:
        model: A Hub name, a folder, or a loaded model, which needs `tokenizer` and is left as it was.
        data: A file, a folder, a dataset name or an iterable of strings. By default, built-in English text.
        length: Tokens in each prompt. With `whole_prompts`, the most bins of the relative axis.
        prompts: How many prompts to measure, if the data has that many.
        pack: Join short documents to fill prompts.
        whole_prompts: Take each document uncut as one prompt.
        target_column: With `whole_prompts`, the answer whose first token is explained, not the top token.
        precision: Stop once the gradient profile is known to this W1.
        rollout: Whether to add the rollouts to the gradient profile.
        kernel: `contribution`, `attention`, `positional` or `jacobian`. `auto` is contribution, or positional for
            ALiBi, or jacobian where the layers are not all plain attention.
        mixing_rule: `norm-shapley`, `relative-norm` or `token-energy`.
        rollout_rows: How many rows of each layer's kernel to sample, or `all`. `auto` samples 256 past 512
            tokens, and for jacobian always 8.
        drop_sink: Nearly remove the first token's column from each kernel.
        heads: Also map how each attention head moves the mass of the first and the last tenth.
        skip_first: Leave this many first tokens out of the regions and the verdict.
        blank_out: Also measure by zeroing each embedding in turn, on `blank_out_prompts` prompts.
        ablations: Also compare kernels and mixing rules, and test the theory's assumptions.
        correction: A saved correction, or its folder, to measure the model with.
        out: A folder to save into. A stopped run in it is resumed, unless `overwrite`.

    docs/commands.md describes the options that all commands share.
    """
    blank_count = check_count("--blank-out-prompts", blank_out_prompts) if blank_out else 0
    options = RolloutOptions(kernel, mixing_rule, rollout_rows, drop_sink)
    _refuse_conflicts(pack, whole_prompts, target_column, ablations, rollout)
    if heads and whole_prompts:
        raise InputError("--heads needs prompts of one length. Leave out --whole-prompts.")
    length = check_length("--length", length)
    settings = {
        **data_settings(data, column, encoding, length, pack, seed),
        "whole_prompts": bool(whole_prompts),
        "target_column": target_column,
        "rollout": bool(rollout),
        **options.settings,
        "skip_first": check_count("--skip-first", skip_first, least=0, most=length - 2),
        "blank_out": bool(blank_out),
        "ablations": bool(ablations),
    }
    stopping = Precision(precision, "gradient", seed)
    machine = Machine(dtype, device, device_map, batch_size)
    with started("profile", settings, out=out, overwrite=overwrite, quiet=quiet) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        correction = correction_from(correction)
        identify(run, source, machine, correction)
        if ablations:
            check_room(size(source.config, "layers") or 1, length)
        windows = read_prompts(run, source, data, prompts)
        _check_whole_prompts(run, windows, skip_first)
        if blank_count < run.earlier.get("blank_out_prompts", 0):
            run.require({"blank_out_prompts": blank_count})
        run.settings.update(blank_out_prompts=blank_count)
        if run.earlier.get("heads"):  # a finished run can gain a map, but cannot lose it
            run.require({"heads": bool(heads)})
        run.settings["heads"] = bool(heads)
        with measuring(run, source, machine, windows, trial=not (blank_out or heads), correction=correction) as ready:
            head_map = HeadMap(ready, len(windows[0]["tokens"]), "--heads") if heads else None
            longest = max(len(window["tokens"]) for window in windows)
            used = _rollout(ready, options, source.config, longest) if rollout else None
            run.require({"kernel": used and used.kernel})
            measurement = ProfileMeasurement(ready.subject, used, bool(ablations), by_depth=True)
            rows = ready.measure(
                windows, _advising(measurement, run, len(windows)), gives="gradient", stopping=stopping
            )
            if blank_out:
                if ready.subject.dtype.itemsize < 4:
                    run.warn("Logits in 16 bits round away small blank-out effects. Prefer --dtype float32.")
                blanking = BlankOut(ready.subject, 2 * ready.batch_size * len(windows[0]["tokens"]))
                chosen = windows[: min(blank_count, len(rows))]
                ready.measure(chosen, blanking, gives="blank_out", batch_size=1, label="Blanking out")
            if head_map:
                head_map.measure(windows[: len(rows)])
            counts = head_map.counts if head_map else [layer.heads for layer in ready.subject.layers]
        findings = summarise(run.measured, run.settings, counts, alibi_slopes(source.config))
        findings["examples"] = examples(rows, source.tokenizer)
        findings["config"] = source.config_summary()
        return finish(run, findings)


def _refuse_conflicts(pack: bool, whole: bool, target_column: str | None, ablations: bool, rollout: bool) -> None:
    if whole and pack:
        raise InputError("--whole-prompts keeps prompts apart and --pack joins them. Choose one.")
    if target_column and not whole:
        raise InputError("--target-column needs --whole-prompts: an answer follows its whole prompt.")
    if ablations and (whole or not rollout):
        raise InputError("--ablations needs rollouts of one length. Leave out --whole-prompts and --no-rollout.")


def _check_whole_prompts(run: Run, prompts: Sequence[Row], skip_first: int) -> None:
    shortest = min(len(prompt["tokens"]) for prompt in prompts)
    if skip_first > shortest - 2:
        raise InputError(f"The shortest prompt has {shortest} tokens. Lower --skip-first.")
    if longer := sum(prompt.get("target_tokens", 1) > 1 for prompt in prompts):
        run.warn(f"{longer:,} answers have several tokens. The first token of each is explained.")


def _rollout(ready: Measuring, options: RolloutOptions, config: Config, length: int) -> Rollout | None:
    run, subject = ready.run, ready.subject
    began_without = options.kernel == "auto" and run.earlier.get("kernel", "") is None
    try:
        if not began_without or subject.layers:
            return options.chosen(run, subject, config, length)
        reason, remedy = subject.why_no_layers, "This run began without one. --overwrite adds a jacobian rollout."
    except Untappable as refusal:
        reason, remedy = str(refusal), "--kernel jacobian suits it."
    if no_jacobian := why_not(subject.mixers):
        run.warn(f"There is no rollout for this model, because {no_jacobian}.")
    else:
        run.warn(f"There is no rollout from this model's attention, because {reason}. {remedy}")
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
