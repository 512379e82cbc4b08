"""The body of `posbias train`: a baseline and a model for each remedy, each trained, saved and measured in turn."""

import copy
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from transformers import LlamaForCausalLM

from posbias.errors import InputError
from posbias.influence.measuring import measuring_on
from posbias.influence.prompts import TextOptions, adopt, cut_prompts
from posbias.models.loading.adapters import merge_adapters
from posbias.models.loading.checkpoint import save_checkpoint
from posbias.models.loading.machine import Machine
from posbias.models.loading.source import ModelSource, no_progress_bars, weights_fingerprint
from posbias.models.loading.tiny import byte_tokenizer
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.runs.storage.atomic import writing
from posbias.runs.storage.names import MODELS
from posbias.runs.storage.staging import Staging
from posbias.schema import Row
from posbias.training.remedies.penalties import BALANCE_WEIGHT, OBSERVE_WEIGHT, balance, observe
from posbias.training.remedies.remedy import Remedy
from posbias.training.remedies.reweighting import ETA, UPDATE_EVERY, reweight
from posbias.training.train.fitting import Diverged, Recipe, fit, small_config
from posbias.training.train.held_out import HeldOut, mean_loss
from posbias.training.train.saving import saving_into
from posbias.training.train.search import DIVERGED, Search, Try

REMEDIES = ("balance", "reweight", "observe")
_STRENGTHS = {"balance": (BALANCE_WEIGHT, 0.01), "observe": (OBSERVE_WEIGHT, 0.01), "reweight": (ETA, ETA)}
"""The search begins and ends at these. A strength is a penalty's `weight`, or the `eta` of `reweight`."""
_FEWEST_SPARE = 1024  # windows read beyond those that training needs


def split(
    run: Run, source: ModelSource, text: TextOptions, needed: int, most_held_out: int
) -> tuple[list[Row], list[Row]]:
    """Every tenth document is held out; of a few long ones, the last tenth of the text."""
    windows = cut_prompts(run, source, text, needed + max(needed // 9, _FEWEST_SPARE), extra=1)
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
class RemedyOptions:
    weight: float | None
    max_harm: float | None
    """There is either a weight or this bound."""
    every: int | None
    last_token_weight: float
    lora: int


@dataclass(frozen=True)
class Experiment:
    run: Run
    source: ModelSource
    machine: Machine
    recipe: Recipe
    options: RemedyOptions
    training: list[Row]
    held_out: list[Row]
    staging: Staging
    _tried: dict[str, list[Try]] = field(default_factory=dict)

    def __call__(self, remedies: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The facts of each training. Those that an earlier call added stay in the result."""
        names = list(dict.fromkeys(["baseline", *self.run.recall("remedies", ()), *remedies]))
        trained = dict(self.run.recall("trained", {}))
        self._tried.update(self.run.recall("tried", {}))
        self.run.note(remedies=names, trained=dict(trained), tried=dict(self._tried))
        for name in names:
            self._train_and_measure(name, trained)
        return trained

    def _train_and_measure(self, name: str, trained: dict[str, dict[str, Any]]) -> None:
        run, source = self.run, self.source
        folder, rows, facts = f"{MODELS}/{name}", run.rows, trained.get(name)
        if facts:
            self._untrained()
            saved = self.staging.keep(folder)
            if len(rows) == len(self.held_out) and f"{name}/loss" in rows[-1]:
                return
            model = ModelSource(saved, trust_remote_code=source.trusted).load(torch.float32, self.machine.device)
        elif fitted := self._strongest(name):
            model, facts = fitted
            run.team.first(partial(self._save, model, folder))
        else:
            return
        trained[name] = facts
        run.note(trained=dict(trained))
        run.save(even_unchanged=True)
        run.team.first(lambda: shutil.rmtree(self._checkpoints, ignore_errors=True))
        with measuring_on(run, model, source, self.machine, [{"tokens": self.held_out[0]["tokens"][:-1]}]) as ready:
            last = self.options.last_token_weight
            measurement = HeldOut(ready.subject, name, last, facts.get("weights"), self.recipe.seed)
            ready.measure(self.held_out, measurement, gives=f"{name}/loss", label=f"Measuring ({name})")

    def _untrained(self) -> Any:
        """Load the model, and check that it is the one that the run began with."""
        source, device = self.source, self.machine.device
        model = source.load(torch.float32, device)
        if source.given is not None:
            model = copy.deepcopy(model).float().to(device)
            vars(model).pop("forward", None)  # one that a Trainer has set would go on calling the original
        self.run.require(weights=weights_fingerprint(model))
        return model

    def _strongest(self, name: str) -> tuple[Any, dict[str, Any]] | None:
        """Give the trained model and its facts, unless every try has done more harm than is allowed."""
        run, bound = self.run, self.options.max_harm
        if name == "baseline" or bound is None:
            return self._fit(name, ETA if name == "reweight" else self.options.weight)
        search, tried = Search(*_STRENGTHS[name], bound), list(self._tried.get(name, ()))
        baseline, kept = mean(row["baseline/loss"] for row in run.rows), None
        while (strength := search.next(tried)) is not None:
            model, facts, loss = None, dict[str, Any](), math.inf
            with suppress(Diverged):
                model, facts = self._fit(name, strength)
                loss = run.team.first(partial(mean_loss, model, self.held_out, self.recipe.batch_size))
            tried.append(
                {"strength": strength, "loss_change": loss / baseline - 1 if math.isfinite(loss) else DIVERGED}
            )
            run.tell(f"At a strength of {strength:g}, {name} changes the held-out loss by {loss / baseline - 1:+.1%}.")
            self._tried[name] = list(tried)
            run.note(tried=dict(self._tried))
            run.save(even_unchanged=True)
            if model is not None and search.best(tried) is tried[-1]:
                kept = model.cpu(), facts
        if not (best := search.best(tried)):
            run.warn(
                f"There is no model for {name}, since each of {len(tried)} tries raised the held-out loss by more than "
                f"{bound:.1%}. Raise --max-harm, or choose a --weight."
            )
            return None
        model, facts = kept or self._fit(name, best["strength"])  # a stopped run has not kept its best model
        return model.to(self.machine.device), facts

    @property
    def _checkpoints(self) -> Path:
        return self.staging.scratch / "checkpoints"

    def _save(self, model: Any, name: str) -> None:
        """In float32, since 16 bits would round much of a short training away."""
        tokenizer, revision = self.source.named_tokenizer, self.source.weights_revision
        with saving_into(folder := self.staging.new(name)):
            save_checkpoint(model, folder, tokenizer=tokenizer, dtype=torch.float32, revision=revision)

    def _fit(self, name: str, strength: float | None) -> tuple[Any, dict[str, Any]]:
        run, recipe, model = self.run, self.recipe, self._untrained()
        run.save(even_unchanged=True)
        merge_adapters(model, self.source.name)
        torch.manual_seed(recipe.seed)
        model.requires_grad_(True)
        if rank := self.options.lora:
            model = _with_lora(model, rank)
        remedy, facts = _remedy(name, model, strength, self.options, recipe.seed)
        checkpoints = self._checkpoints / name / str(strength)
        with (
            progress(f"Training ({name})", recipe.steps, quiet=run.quiet) as advance,
            no_progress_bars(),
            writing(self._checkpoints),
        ):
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


def _remedy(
    name: str, model: Any, strength: float | None, given: RemedyOptions, seed: int
) -> tuple[Remedy | None, dict[str, Any]]:
    if name == "baseline":
        return None, {}
    options: dict[str, Any] = {"every": given.every or (UPDATE_EVERY if name == "reweight" else 1)}
    if name == "reweight":
        options["eta"] = strength
        return reweight(model, **options), options
    options["weight"] = strength
    if name == "balance":
        return balance(model, last_token_weight=given.last_token_weight, **options), options
    return observe(model, seed=seed, **options), options


_SMALL = "a small byte-level Llama"


def source_of(
    run: Run, text: TextOptions, model: Any, tokenizer: Any, revision: str | None, trust: bool
) -> ModelSource:
    if model is not None:
        source = ModelSource(model, tokenizer, revision, trust)
    else:
        tokenizer = byte_tokenizer()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(text.seed)
            source = ModelSource(LlamaForCausalLM(small_config(tokenizer, text.length)), tokenizer)
        source.name = _SMALL
    run.require(model=source.name, revision=source.revision)
    return source
