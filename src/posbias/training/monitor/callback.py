"""Watching the gradient profile during anyone's training."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from posbias.corpus.documents import Tokenised
from posbias.corpus.sources import Data
from posbias.errors import InputError
from posbias.influence.measurement import ProfileMeasurement
from posbias.influence.measuring import measuring_on
from posbias.influence.prompts import read_prompts, text_options
from posbias.models.calling import input_device
from posbias.models.devices import keeping_random_state, plain_layers
from posbias.models.dtypes import dtype_name
from posbias.models.loading.machine import machine_of
from posbias.models.loading.source import ModelSource
from posbias.models.patching import patched
from posbias.runs.result import Result, summary_of
from posbias.runs.run import started
from posbias.runs.storage.rows import Measured
from posbias.schema import Row
from posbias.stats.distances import rebin
from posbias.training.monitor.summary import steps_of, summarise, until
from posbias.training.remedies.setups import refuse_sharding
from posbias.values import check_count


class ProfileCallback(TrainerCallback):
    """Measures the gradient profile while a `transformers.Trainer` trains, without changing the training.

    It logs `posbias/index`, `posbias/prefix_mass`, `posbias/recency_mass` and the influence on each tenth through the
    Trainer's loggers. The latest result is its attribute `result`. The other arguments are those of `profile`.

    Args:
        trainer: The Trainer that it will be added to.
        every: How many steps lie between measurements. It also measures at the start and at the end.
        tokenizer: The default is the Trainer's `processing_class`.
        evaluation_set: Measure the Trainer's `eval_dataset`, instead of `data`.
        out: The default is the folder `posbias` in the Trainer's output folder.
        quiet: Do not say which text is measured when training begins.
    """

    def __init__(
        self,
        trainer: Any,
        *,
        every: int = 100,
        tokenizer: Any = None,
        data: Data = None,
        evaluation_set: bool = False,
        column: str | None = None,
        encoding: str | None = None,
        length: int = 256,
        prompts: int = 16,
        pack: bool = False,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        quiet: bool = False,
    ) -> None:
        refuse_sharding(trainer)
        self.result: Result | None = None
        self._trainer, self._every = trainer, check_count("every", every)
        self._tokenizer = tokenizer if tokenizer is not None else trainer.processing_class
        self._count, self._overwrite = check_count("prompts", prompts), overwrite
        self._text = text_options(data, column, encoding, length, pack, seed)
        self._settings = self._text.settings
        if evaluation_set:
            if data is not None:
                raise InputError("data and evaluation_set both name the text to measure. Leave out one of them.")
            self._text = replace(self._text, data=_evaluation_set(trainer))
            self._settings["data"] = "the Trainer's evaluation set"
        self._quiet = quiet
        self._out = Path(trainer.args.output_dir, "posbias") if out is None else out
        self._prompts: list[Row] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._measure(state, control, first=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            self._measure(state, control)

    def _measure(self, state: Any, control: Any, *, first: bool = False) -> None:
        if not state.is_world_process_zero:
            return
        source, step = ModelSource(self._trainer.model, self._tokenizer), state.global_step
        overwrite = first and self._overwrite and step == 0
        with ExitStack() as stack:
            run = stack.enter_context(
                started(
                    "monitor",
                    self._settings,
                    out=self._out,
                    overwrite=overwrite,
                    quiet=True,
                    inputs=[self._text.data],
                    alone=True,
                )
            )
            if first and step == 0 and any(steps_of(run.rows)):
                raise InputError(f"{self._out} holds the profiles of another training. Pass out= or overwrite=True.")
            if first:
                self._prompts = read_prompts(run, source, self._text, self._count)
                with patched(run, "quiet", self._quiet):
                    run.tell(
                        f"posbias measures position bias every {self._every:,} steps, on {len(self._prompts):,} "
                        f"prompts of {self._text.length:,} tokens from {self._settings['data']}."
                    )
            else:
                run.note(prompts=run.recall("prompts"), fingerprint=run.recall("fingerprint"))
                run.warnings += summary_of(self.result)["warnings"] if self.result else []
            # Steps after a checkpoint that training has gone back to are about to be taken again.
            run.rewrite(until(run.rows, step))
            run.note(model=source.name, dtype=dtype_name(source.given.dtype))
            stack.enter_context(keeping_random_state(input_device(source.given)))
            stack.enter_context(plain_layers(source.given))
            machine = machine_of("auto", "cpu", None, "auto")
            with measuring_on(run, source.given, source, machine, self._prompts) as ready:
                gradient = ProfileMeasurement(ready.subject)

                def measurement(prompts: Any) -> Measured:
                    return Measured([{f"step{step}": row["gradient"]} for row in gradient(prompts).rows])

                rows = ready.measure(self._prompts, measurement, gives=f"step{step}")
            self.result = run.finish(summarise(rows, self._text.seed))
        self._log(self.result, control)

    def _log(self, result: Result, control: Any) -> None:
        shape = result.to_dict()["shape"]["gradient"]
        values = {name: shape[name] for name in ("index", "prefix_mass", "recency_mass") if shape[name] is not None}
        values.update(
            {f"tenth_{k:02}": float(mass) for k, mass in enumerate(rebin(result.profiles["gradient"], 10), 1)}
        )
        due = control.should_log  # logging clears it, which would drop the Trainer's own entry of this step
        self._trainer.log({f"posbias/{name}": value for name, value in values.items()})
        control.should_log = due


def _evaluation_set(trainer: Any) -> Any:
    """Its rows as they are if they hold text, or else their tokens. Several sets count as one."""
    sets = list(found.values()) if isinstance(found := trainer.eval_dataset, dict) else [found]
    if (first := None if found is None else next(chain(*sets), None)) is None:
        raise InputError("The Trainer has no eval_dataset, or an empty one. Give it one, or pass data= instead.")
    rows = _Chained(sets)
    return Tokenised(rows) if isinstance(first, Mapping) and "input_ids" in first else rows


@dataclass(frozen=True)
class _Chained:
    """Unlike a chain, it can be read again when training is started again."""

    sets: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return chain(*self.sets)
