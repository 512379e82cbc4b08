"""`posbias.profile`."""

import os
from typing import Any

from posbias.corpus.sources import Data
from posbias.engine.finish import finish
from posbias.engine.measuring import Machine, correction_from, identify, measuring
from posbias.engine.profile import measure_profiles
from posbias.engine.prompts import check_whole_prompts, data_settings, read_prompts
from posbias.engine.rollouts import RolloutOptions
from posbias.errors import InputError
from posbias.families.alibi import alibi_slopes
from posbias.families.config import size
from posbias.measure.ablations import check_room
from posbias.models.source import ModelSource
from posbias.results.examples import examples
from posbias.results.precision import Precision
from posbias.results.profile import summarise
from posbias.results.result import Result
from posbias.runs.run import started
from posbias.values import check_count, check_length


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
    """Measure how much each position influences a model's next token, and explain that by following its attention.

    Args:
        model: A name on the Hugging Face Hub, a folder, or a loaded model. A loaded one is left as it was.
        tokenizer: A name, a folder or a loaded tokenizer. A loaded model needs it, and others have their own.
        data: A file, a folder, `hf:DATASET`, a DataFrame, or an iterable of texts or rows. The default is built-in
            English text.
        column: The column that holds the text, if it is not clear.
        encoding: The encoding of a data file. By default it is detected.
        length: How many tokens each prompt has, such as 512 or `"4k"`. With `whole_prompts`, it is the most parts that
            a prompt is divided into.
        prompts: How many prompts to measure, if the data has that many.
        pack: Join short documents to fill prompts.
        whole_prompts: Take each document uncut as one prompt.
        target_column: With `whole_prompts`, explain the first token of the answer in this column, instead of the
            likeliest token.
        precision: Stop once sampling noise moves the profile by less than this W1 distance, such as 0.01.
        rollout: Whether to add the rollouts, which explain the measured profile.
        kernel: How the rollout decides what each token reads: `contribution`, `attention`, `positional` or `jacobian`.
            `auto` is positional for ALiBi models, contribution for other plain attention, and jacobian for the rest.
        mixing_rule: How it finds the share of a layer's output that comes through attention: `norm-shapley`,
            `relative-norm` or `token-energy`.
        rollout_rows: How many rows of each layer's kernel to sample, or `all`. `auto` samples 256 in prompts of over
            512 tokens, and always 8 with the jacobian kernel.
        drop_sink: Let the rollout ignore nearly all attention to the first token.
        heads: Also map how each attention head moves the influence on the first and on the last tenth.
        skip_first: Leave this many first tokens out of the verdict.
        blank_out: Also measure without gradients, by setting each token's embedding to zero in turn.
        blank_out_prompts: How many prompts that takes.
        ablations: Also try every kernel and mixing rule, and test the rollout's assumptions.
        batch_size: How many prompts to run at a time. With `auto`, that falls if memory runs out.
        dtype: `float32`, `bfloat16`, `float16` or `float64`. `auto` takes bfloat16 only if a trial shows it to be
            faster and as exact.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        device_map: `auto`, or a mapping, spreads a large model over several devices.
        correction: A saved correction, or its folder, to apply to the model.
        revision: A branch, tag or commit of the model.
        trust_remote_code: Allow the model's own Python code to run.
        seed: The seed of all that is drawn at random.
        out: A folder for the result and its report. A stopped run in it is resumed.
        overwrite: Start afresh, and replace the result in `out`.
        quiet: Show no progress. Warnings still go to the logger `posbias`.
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
    with started(
        "profile", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data, correction]
    ) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        correction = correction_from(correction)
        identify(run, source, machine, correction)
        if ablations:
            check_room(size(source.config, "layers") or 1, length)
        windows = read_prompts(run, source, data, prompts)
        check_whole_prompts(run, windows, skip_first)
        if blank_count < run.earlier.get("blank_out_prompts", 0):
            run.require({"blank_out_prompts": blank_count})
        run.settings.update(blank_out_prompts=blank_count)
        if run.earlier.get("heads"):  # a finished run can gain a map, but cannot lose it
            run.require({"heads": bool(heads)})
        run.settings["heads"] = bool(heads)
        with measuring(run, source, machine, windows, trial=not (blank_out or heads), correction=correction) as ready:
            counts = measure_profiles(ready, windows, options, source.config, stopping)
        findings = summarise(run.measured, run.settings, counts, alibi_slopes(source.config))
        findings["examples"] = examples(run.measured.rows, source.tokenizer)
        findings["config"] = source.config_summary()
        return finish(run, findings)


def _refuse_conflicts(pack: bool, whole: bool, target_column: str | None, ablations: bool, rollout: bool) -> None:
    if whole and pack:
        raise InputError("--whole-prompts keeps prompts apart and --pack joins them. Choose one.")
    if target_column and not whole:
        raise InputError("--target-column needs --whole-prompts: an answer follows its whole prompt.")
    if ablations and (whole or not rollout):
        raise InputError("--ablations needs rollouts of one length. Leave out --whole-prompts and --no-rollout.")
