"""The body of `posbias train`: a baseline and a model for each remedy, each trained, saved and measured in turn."""

import copy
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaForCausalLM

from posbias.corpus.sources import Data
from posbias.engine.measuring import Machine, measuring_on
from posbias.engine.prompts import adopt, cut_prompts
from posbias.errors import InputError
from posbias.measure.held_out import HeldOut
from posbias.models.adapters import merge_adapters
from posbias.models.checkpoint import save_checkpoint
from posbias.models.source import ModelSource, no_progress_bars, weights_fingerprint
from posbias.models.tiny import byte_tokenizer
from posbias.remedies.fitting import Recipe, fit, small_config
from posbias.remedies.penalties import BALANCE_WEIGHT, OBSERVE_WEIGHT, balance, observe
from posbias.remedies.remedy import Remedy
from posbias.remedies.reweighting import UPDATE_EVERY, reweight
from posbias.remedies.saving import saving_into
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.storage.atomic import writing
from posbias.storage.names import MODELS
from posbias.storage.rows import Row
from posbias.storage.staging import Staging

REMEDIES = ("balance", "reweight", "observe")
_FEWEST_SPARE = 1024  # windows read beyond those that training needs


def split(run: Run, source: ModelSource, data: Data, needed: int, most_held_out: int) -> tuple[list[Row], list[Row]]:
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


@dataclass(frozen=True)
class Experiment:
    run: Run
    source: ModelSource
    machine: Machine
    recipe: Recipe
    training: list[Row]
    held_out: list[Row]
    staging: Staging

    def __call__(self, remedies: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The facts of each training. Those that an earlier call added stay in the result."""
        run = self.run
        run.settings["remedies"] = names = list(
            dict.fromkeys(["baseline", *run.earlier.get("remedies", ()), *remedies])
        )
        for name in names:
            self._train_and_measure(name)
        return {name: run.settings.pop(f"run/{name}") for name in names}

    def _train_and_measure(self, name: str) -> None:
        run, source, device = self.run, self.source, self.machine.device
        key, folder, rows = f"run/{name}", f"{MODELS}/{name}", run.measured.rows
        facts = run.earlier.get(key) or run.earlier.get("trained", {}).get(name)
        model = source.load(torch.float32, device)
        if source.given is not None:
            model = copy.deepcopy(model).float().to(device)
            vars(model).pop("forward", None)  # one that a Trainer has set would go on calling the original
        run.require({"weights": weights_fingerprint(model)})
        if facts and len(rows) == len(self.held_out) and f"{name}/loss" in rows[-1]:
            run.settings[key] = facts
            self.staging.keep(folder)
            return
        run.save(even_unchanged=True)
        if facts:
            model = ModelSource(self.staging.keep(folder), trust_remote_code=source.trusted).load(torch.float32, device)
        else:
            merge_adapters(model, source.name)
            with writing(self._checkpoints):
                model, facts = self._fit(name, model)
            run.team.first(partial(self._save, model, folder))
        run.settings[key] = facts
        run.save(even_unchanged=True)
        run.team.first(lambda: shutil.rmtree(self._checkpoints, ignore_errors=True))
        with measuring_on(run, model, source, self.machine, [{"tokens": self.held_out[0]["tokens"][:-1]}]) as ready:
            last = run.settings["last_token_weight"]
            measurement = HeldOut(ready.subject, name, last, facts.get("weights"), self.recipe.seed)
            ready.measure(self.held_out, measurement, gives=f"{name}/loss", label=f"Measuring ({name})")

    @property
    def _checkpoints(self) -> Path:
        return self.staging.scratch / "checkpoints"

    def _save(self, model: Any, name: str) -> None:
        """In float32, since 16 bits would round much of a short training away."""
        tokenizer, revision = self.source.named_tokenizer, self.source.weights_revision
        with saving_into(folder := self.staging.new(name)):
            save_checkpoint(model, folder, tokenizer=tokenizer, dtype=torch.float32, revision=revision)

    def _fit(self, name: str, model: Any) -> tuple[Any, dict[str, Any]]:
        run, recipe = self.run, self.recipe
        torch.manual_seed(recipe.seed)
        model.requires_grad_(True)
        if rank := run.settings["lora"]:
            model = _with_lora(model, rank)
        remedy, facts = _remedy(name, model, run.settings)
        with progress(f"Training ({name})", recipe.steps, quiet=run.quiet) as advance, no_progress_bars():
            checkpoints = self._checkpoints / name
            seconds = fit(model, self.training, recipe, remedy, checkpoints, advance, saving=run.persistent)
        facts["seconds_per_step"] = seconds
        if remedy and name == "reweight":
            facts["weights"] = remedy.state_dict()["weights"]
        facts["model"] = f"models/{name}" if run.persistent else None
        return model.merge_and_unload() if rank else model, facts


def _with_lora(model: Any, rank: int) -> Any:
    import peft

    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=transposed)
    return peft.get_peft_model(model, config)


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


_SMALL = "a small byte-level Llama"


def source_of(run: Run, model: Any, tokenizer: Any, revision: str | None, trust: bool) -> ModelSource:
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
