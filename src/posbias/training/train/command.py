"""`posbias.train`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from posbias.corpus.sources import Data
from posbias.errors import InputError
from posbias.influence.prompts import text_options
from posbias.models.loading.machine import machine_of
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.runs.storage.rows import fingerprint
from posbias.runs.storage.staging import Staging
from posbias.training.train.experiment import REMEDIES, Experiment, RemedyOptions, source_of, split
from posbias.training.train.fitting import Recipe
from posbias.training.train.summary import summarise
from posbias.values import check_choice, check_count, check_number, listed


def train(
    model: Any = None,
    *,
    remedy: str | Sequence[str] = "balance",
    weight: float | None = None,
    max_harm: float = 0.03,
    every: int | None = None,
    steps: int = 400,
    batch_size: int = 16,
    learning_rate: float | None = None,
    lora: int = 0,
    last_token_weight: float = 0.85,
    tokenizer: Any = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    length: int | str = 64,
    prompts: int = 256,
    dtype: Any = "auto",
    device: Any = "auto",
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Try remedies against position bias during training.

    This trains one model for each remedy and a baseline without any, on the same batches. It then compares how evenly
    they use their context, and their loss, on text that was held out.

    The other arguments are those of `profile`.

    Args:
        model: A model to fine-tune. An adapter is merged into its base. The default is to train a small byte-level
            Llama from scratch. In Python it can be a loaded model, which is copied.
        remedy: What to try. `balance` penalises uneven influence on the loss. `observe` penalises uneven influence on
            the output. `reweight` gives weak positions more of the loss. `none` trains only the baseline.
        weight: The weight of the penalties. Without it, each remedy is trained up to four times, in a search for the
            strongest one within `max_harm`.
        max_harm: By what share a remedy may raise the loss on held-out text, unless `weight` is given.
        every: How many steps lie between penalties (by default 1), and between updates of `reweight` (by default 10).
        steps: How many steps each model is trained for.
        batch_size: How many prompts each step takes, on each process.
        learning_rate: The default is 1e-3 from scratch, 5e-5 for fine-tuning, and 5e-4 with `lora`.
        lora: Train LoRA adapters of this rank, and merge them before saving.
        last_token_weight: The last token's share of the loss whose influence is measured and balanced.
        prompts: How many held-out prompts to measure, at most. Documents are always packed.
        dtype: `bfloat16` trains in mixed precision. The weights and the measurements stay in float32.
        out: A folder for the result and its report, and for each model. A stopped run in it is resumed.

    Examples:
        posbias train --remedy balance,observe --out results/train
    """
    names = [check_choice("--remedy", name, ("none", *REMEDIES)) for name in dict.fromkeys(listed(remedy))]
    machine = machine_of(dtype, device, None, "auto")
    default_rate = 1e-3 if model is None else 5e-4 if lora else 5e-5
    text = text_options(data, column, encoding, length, True, seed)
    settings = {
        **text.settings,
        "weight": None if weight is None else check_number("--weight", weight, least=0),
        "max_harm": check_number("--max-harm", max_harm, least=0) if weight is None else None,
        "every": None if every is None else check_count("--every", every),
        "steps": check_count("--steps", steps),
        "training_batch_size": check_count("--batch-size", batch_size),
        "learning_rate": check_number("--learning-rate", default_rate if learning_rate is None else learning_rate, 0),
        "lora": check_count("--lora", lora, least=0),
        "last_token_weight": check_number("--last-token-weight", last_token_weight, 0, 1),
        "dtype": check_choice("--dtype", machine.dtype.replace("auto", "float32"), ("float32", "bfloat16")),
    }
    if lora and model is None:
        raise InputError("--lora adapts a pretrained model. Name one, or leave out --lora.")
    recipe = Recipe(steps, batch_size, settings["learning_rate"], seed, machine.device, machine.dtype == "bfloat16")
    options = RemedyOptions(*(settings[name] for name in ("weight", "max_harm", "every", "last_token_weight", "lora")))
    inputs = [model, tokenizer, data]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = recipe.arguments(scratch).world_size  # joins a launcher's processes as the Trainer needs them
        run = stack.enter_context(
            started("train", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, joined=True)
        )
        source = source_of(run, text, model, tokenizer, revision, trust_remote_code)
        training, held_out = split(run, source, text, steps * batch_size * processes, check_count("--prompts", prompts))
        run.require(training_data=fingerprint(training), processes=processes)
        staging = run.staging if run.persistent else Staging(scratch)
        experiment = Experiment(run, source, machine, recipe, options, training, held_out, staging)
        trained = experiment([name for name in names if name != "none"])
        return run.finish(summarise(run.rows, seed, trained))
