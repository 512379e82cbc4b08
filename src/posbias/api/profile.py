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
