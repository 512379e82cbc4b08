"""`posbias.train`."""

import copy
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import LlamaForCausalLM

from posbias.api.finish import finish
from posbias.corpus.sources import Data
from posbias.engine.measuring import Machine, measuring_on
from posbias.engine.prompts import adopt, cut_prompts, data_settings
from posbias.errors import (
    InputError,
    PosbiasError,
    check_choice,
    check_count,
    check_number,
    first_line,
    listed,
)
from posbias.measure.held_out import HeldOut
from posbias.models.source import ModelSource, no_progress_bars, weights_fingerprint
from posbias.models.tiny import byte_tokenizer
from posbias.remedies.fitting import Recipe, fit, small_config
from posbias.remedies.penalties import BALANCE_WEIGHT, OBSERVE_WEIGHT, balance, observe
from posbias.remedies.remedy import Remedy
from posbias.remedies.reweighting import UPDATE_EVERY, reweight
from posbias.results.result import Result
from posbias.results.train import summarise
from posbias.runs.progress import progress
from posbias.runs.run import Run, started
from posbias.storage.rows import Row, fingerprint

_REMEDIES = ("none", "balance", "reweight", "observe")
_FEWEST_SPARE = 1024  # windows read beyond those that training needs
_SMALL = "a small byte-level Llama"


def train(
    model: Any = None,
    *,
    remedy: str | Sequence[str] = "balance",
    weight: float | None = None,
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
    """Train a baseline and a model for each remedy, from one seed and the same data, and compare them.

    Args:
        model: A model to fine-tune; a loaded one is copied. By default, a small byte-level Llama from scratch.
        remedy: Any of `none`, `balance`, `reweight` and `observe`.
        weight: Of the penalties. By default each remedy's own.
        every: Steps between penalties (default 1), and between updates of `reweight` (default 10).
        lora: Train LoRA adapters of this rank, and merge them before saving.
        prompts: The most held-out windows to measure. Documents are always packed.
        dtype: `bfloat16` trains in mixed precision. Weights and measurements are float32.
        out: Also receives each model, under `models/`.
    """
    names = [check_choice("--remedy", name, _REMEDIES) for name in dict.fromkeys(listed(remedy))]
    machine = Machine(dtype, device, None, "auto")
    default_rate = 1e-3 if model is None else 5e-4 if lora else 5e-5
    settings = {
        **data_settings(data, column, encoding, length, True, seed),
        "weight": None if weight is None else check_number("--weight", weight, least=0),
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
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = recipe.arguments(scratch).world_size  # joins a launcher's processes as the Trainer needs them
        run = stack.enter_context(started("train", settings, out=out, overwrite=overwrite, quiet=quiet, joined=True))
        source = _source(run, model, tokenizer, revision, trust_remote_code)
        training, held_out = _split(
            run, source, data, steps * batch_size * processes, check_count("--prompts", prompts)
        )
        run.require({"training_data": fingerprint(training), "processes": processes})
        root = scratch if out is None else Path(out).expanduser()
        if overwrite:
            run.team.first(lambda: shutil.rmtree(root / "checkpoints", ignore_errors=True))
        # Runs that an earlier call added stay in the result.
        wanted = ["baseline", *run.earlier.get("remedies", ()), *names]
        run.settings["remedies"] = runs = [name for name in dict.fromkeys(wanted) if name != "none"]
        for name in runs:
            _train_and_measure(run, name, source, machine, recipe, training, held_out, root)
        trained = {name: run.settings.pop(f"run/{name}") for name in runs}
        run.settings["trained"] = trained
        return finish(run, summarise(run.measured.rows, run.settings, trained))


def _source(run: Run, model: Any, tokenizer: Any, revision: str | None, trust: bool) -> ModelSource:
    if model is not None:
        source = ModelSource(model, tokenizer, revision, trust)
    else:
        tokenizer = byte_tokenizer()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(run.settings["seed"])
            source = ModelSource(LlamaForCausalLM(small_config(tokenizer, run.settings["length"])), tokenizer)
        source.name = _SMALL
    run.require({"model": source.name, "revision": source.revision})
    return source


def _split(run: Run, source: ModelSource, data: Data, needed: int, most_held_out: int) -> tuple[list[Row], list[Row]]:
    """Every tenth document is held out; of a few long ones, the last tenth of the text."""
    windows = cut_prompts(run, source, data, needed + max(needed // 9, _FEWEST_SPARE), extra=1)
    held = [window["document"] % 10 == 9 for window in windows]
    if not len(windows) / 50 <= sum(held) <= len(windows) / 3:
        held = [place >= len(windows) - max(len(windows) // 10, 1) for place in range(len(windows))]
    training = [window for window, out in zip(windows, held, strict=True) if not out]
    held_out = [window for window, out in zip(windows, held, strict=True) if out]
    if not training:
        raise InputError("The data gives a single window, and one must be held out. Add data, or lower --length.")
    if needed > 4 * len(training):
        run.warn(f"Training passes {needed / len(training):.0f} times over {len(training):,} windows, and may overfit.")
    held_out = held_out[:most_held_out]
    adopt(run, held_out)
    return training, held_out


def _train_and_measure(
    run: Run,
    name: str,
    source: ModelSource,
    machine: Machine,
    recipe: Recipe,
    training: list[Row],
    held_out: list[Row],
    root: Path,
) -> None:
    key, rows = f"run/{name}", run.measured.rows
    facts = run.earlier.get(key) or run.earlier.get("trained", {}).get(name)
    model = source.load(torch.float32, machine.device)
    model = copy.deepcopy(model).float().to(machine.device) if source.given is not None else model
    run.require({"weights": weights_fingerprint(model)})
    saved, checkpoints = root / "models" / name, root / "checkpoints" / name
    if facts and len(rows) == len(held_out) and f"{name}/loss" in rows[-1]:
        run.settings[key] = facts
        return
    run.save(even_unchanged=True)
    try:
        if facts:
            model = ModelSource(saved, trust_remote_code=source.trusted).load(torch.float32, machine.device)
        else:
            model, facts = _fit(run, name, model, recipe, training, checkpoints)
            with no_progress_bars():
                run.team.first(lambda: [bool(part.save_pretrained(saved)) for part in (model, source.tokenizer)])
    except (OSError, SafetensorError) as error:
        raise PosbiasError(
            f"Cannot write under {root} ({first_line(error)}). Fix that and run the command again."
        ) from error
    run.settings[key] = facts
    run.save(even_unchanged=True)
    run.team.first(lambda: shutil.rmtree(checkpoints.parent, ignore_errors=True))
    with measuring_on(run, model, source, machine, [{"tokens": held_out[0]["tokens"][:-1]}]) as ready:
        measurement = HeldOut(ready.subject, name, run.settings["last_token_weight"], facts.get("weights"), recipe.seed)
        ready.measure(held_out, measurement, gives=f"{name}/loss", label=f"Measuring ({name})")


def _fit(
    run: Run, name: str, model: Any, recipe: Recipe, training: list[Row], folder: Path
) -> tuple[Any, dict[str, Any]]:
    torch.manual_seed(recipe.seed)
    model.requires_grad_(True)
    if rank := run.settings["lora"]:
        import peft

        transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=transposed)
        model = peft.get_peft_model(model, config)
    remedy, facts = _remedy(name, model, run.settings)
    with progress(f"Training ({name})", recipe.steps, quiet=run.quiet) as advance, no_progress_bars():
        facts["seconds_per_step"] = fit(model, training, recipe, remedy, folder, advance, saving=run.persistent)
    if remedy and name == "reweight":
        facts["weights"] = remedy.state_dict()["weights"]
    return model.merge_and_unload() if rank else model, {**facts, "model": f"models/{name}" if run.persistent else None}


def _remedy(name: str, model: Any, settings: dict[str, Any]) -> tuple[Remedy | None, dict[str, Any]]:
    if name == "baseline":
        return None, {}
    options: dict[str, Any] = {"every": settings["every"] or (UPDATE_EVERY if name == "reweight" else 1)}
    if name == "reweight":
        return reweight(model, **options), options
    default = BALANCE_WEIGHT if name == "balance" else OBSERVE_WEIGHT
    options["weight"] = default if settings["weight"] is None else settings["weight"]
    if name == "balance":
        return balance(model, last_token_weight=settings["last_token_weight"], **options), options
    return observe(model, seed=settings["seed"], **options), options
