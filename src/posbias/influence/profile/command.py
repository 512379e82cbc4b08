"""`posbias.profile`."""

import os
from dataclasses import replace
from typing import Any

from posbias.corpus.sources import Data
from posbias.corrections.loading import model_correction
from posbias.errors import InputError
from posbias.influence.ablations.measurement import check_room
from posbias.influence.measuring import measuring
from posbias.influence.precision import Precision
from posbias.influence.profile.examples import examples
from posbias.influence.profile.steps import measure_profiles
from posbias.influence.profile.summary import summarise
from posbias.influence.prompts import check_whole_prompts, read_prompts, text_options
from posbias.influence.rollout_options import rollout_options
from posbias.models.families.config import size
from posbias.models.loading.machine import identify, machine_of
from posbias.models.loading.source import ModelSource
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.values import check_count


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
    """Measure how much each position of a text influences a model.

    The result is a profile, which gives each position its share of the influence on the next token. Beside it stands a
    rollout, which explains the profile by following the attention through the layers.

    Args:
        model: A name on the Hugging Face Hub, or a folder. In Python it can be a loaded model, which is left as it was.
        tokenizer: Use the tokenizer of this model or folder. In Python it can be a loaded one, as a loaded model needs.
        data: The text, as a file, a folder, `-` for standard input, or `hf:DATASET`. The default is built-in English
            text. In Python it can be a DataFrame, or an iterable of texts or rows.
        column: The column that holds the text, if it is not clear.
        encoding: The encoding of a data file, such as `cp1250`. By default it is detected.
        length: How many tokens each prompt has, such as 512 or `"4k"`. With `whole_prompts`, it is the most parts that
            a prompt is divided into.
        prompts: How many prompts to measure, if the data has that many.
        pack: Join short documents to fill prompts.
        whole_prompts: Take each document uncut as one prompt.
        target_column: With `whole_prompts`, explain the first token of the answer in this column, instead of the
            likeliest token.
        precision: Stop once sampling noise moves the profile by less than this W1 distance, such as 0.01.
        rollout: Whether to add the rollouts, which explain the measured profile.
        kernel: How the rollout decides what each token reads. `auto` is positional for ALiBi models, contribution for
            other plain attention, and jacobian for the rest.
        mixing_rule: How the rollout finds the share of a layer's output that comes through attention: `norm-shapley`,
            `relative-norm` or `token-energy`.
        rollout_rows: How many rows of each layer's kernel to sample, or `all`. `auto` samples 256 in prompts of over
            512 tokens, and always 8 with the jacobian kernel.
        drop_sink: Let the rollout ignore nearly all attention to the first token.
        heads: Also map how each attention head moves the influence on the first and on the last tenth.
        skip_first: Leave this many first tokens out of the verdict. Many models park their spare attention there.
        blank_out: Also measure without gradients, by setting each token's embedding to zero in turn.
        blank_out_prompts: How many prompts `blank_out` takes.
        ablations: Also try every kernel and mixing rule, and test the rollout's assumptions.
        batch_size: How many prompts to run at a time. With `auto`, that falls if memory runs out.
        dtype: The number type: `float32`, `bfloat16`, `float16` or `float64`. `auto` takes bfloat16 only if a trial
            shows it to be faster and as exact.
        device: Where to run: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        device_map: `auto` spreads a large model over several devices. In Python it can be a mapping.
        correction: The folder of a saved correction to apply to the model. In Python it can be a loaded one.
        revision: A branch, tag or commit of the model.
        trust_remote_code: Allow the model's own Python code to run.
        seed: The seed of all that is drawn at random.
        out: A folder for the result and its report. A stopped run in it is resumed.
        overwrite: Start afresh, and replace the result in `out`.
        quiet: Show no progress. Warnings still go to the logger `posbias`.

    Examples:
        posbias profile openai-community/gpt2 --prompts 32 --out results/gpt2
        posbias profile MODEL --data corpus.jsonl --length 128
    """
    _refuse_conflicts(pack, whole_prompts, target_column, ablations, rollout)
    if heads and whole_prompts:
        raise InputError("--heads needs prompts of one length. Leave out --whole-prompts.")
    text = text_options(data, column, encoding, length, pack, seed)
    text = replace(text, whole_prompts=bool(whole_prompts), target_column=target_column)
    options = rollout_options(kernel, mixing_rule, rollout_rows, drop_sink, ablations)
    blank_count = check_count("--blank-out-prompts", blank_out_prompts) if blank_out else 0
    skip_first = check_count("--skip-first", skip_first, least=0, most=text.length - 2)
    settings = {
        **text.settings,
        "whole_prompts": text.whole_prompts,
        "target_column": target_column,
        "rollout": bool(rollout),
        **options.settings,
        "skip_first": skip_first,
        "blank_out": bool(blank_out),
        "ablations": options.ablations,
    }
    stopping, machine = Precision(precision, "gradient", seed), machine_of(dtype, device, device_map, batch_size)
    inputs = [model, tokenizer, data, correction]
    with started("profile", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs) as run:
        source, correction = ModelSource(model, tokenizer, revision, trust_remote_code), model_correction(correction)
        identify(run, source, machine, correction)
        if ablations:
            check_room(size(source.config, "layers") or 1, text.length)
        windows = read_prompts(run, source, text, prompts)
        check_whole_prompts(run, windows, skip_first)
        run.require_no_less(blank_out_prompts=blank_count, heads=bool(heads))
        with measuring(run, source, machine, windows, trial=not (blank_out or heads), correction=correction) as ready:
            used = options if rollout else None
            counts = measure_profiles(ready, windows, used, source.config, stopping, blank_count, heads=heads)
        summary = summarise(run.measured, text.length, seed, skip_first, counts, source.config, relative=whole_prompts)
        summary["examples"], summary["config"] = examples(run.rows, source.tokenizer), source.config_summary()
        return run.finish(summary)


def _refuse_conflicts(pack: bool, whole: bool, target_column: str | None, ablations: bool, rollout: bool) -> None:
    if whole and pack:
        raise InputError("--whole-prompts keeps prompts apart and --pack joins them. Choose one.")
    if target_column and not whole:
        raise InputError("--target-column needs --whole-prompts: an answer follows its whole prompt.")
    if ablations and (whole or not rollout):
        raise InputError("--ablations needs rollouts of one length. Leave out --whole-prompts and --no-rollout.")
