"""The measurements of `posbias birth`: fresh weights, their first steps of training, and the trained ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.corpus.sources import Data
from posbias.engine.measuring import Machine, Measuring, measuring, measuring_on
from posbias.engine.prompts import adopt, read_prompts
from posbias.errors import InputError
from posbias.families.config import size, text_config
from posbias.families.rope import mentions_rope
from posbias.measure import first_steps
from posbias.measure.birth import BirthGradient, without_rope
from posbias.models.blocks import why_not
from posbias.models.calling import rotary_modules
from posbias.models.dtypes import DTYPES
from posbias.models.source import ModelSource, NoTokenizer
from posbias.models.subject import Subject
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.storage.rows import Row, fingerprint


def measure_birth(
    run: Run, source: ModelSource, machine: Machine, data: Data, count: int, *, may_invent: bool
) -> tuple[int, dict[int, float | None]]:
    """Fill the rows. Returns the number of layers, and the training loss at each step that was measured.

    If it `may_invent` them, a model without a tokenizer gets random prompts.
    """
    steps = run.settings["steps"]
    try:
        pool = read_prompts(run, source, data, count, spare=steps * first_steps.BATCH)
    except NoTokenizer:
        if not may_invent:
            raise
        pool = _random_prompts(run, source, count)
    windows = pool[:count]
    fresh = source.build(DTYPES[machine.dtype], machine.device, run.settings["seed"])
    with measuring_on(run, fresh, source, machine, windows) as ready:
        layers = len(ready.subject.blocks) or size(source.config, "layers") or 1
        pathways = _has_pathways(run, ready.subject) if steps else False
        if reason := ready.subject.why_no_layers:
            run.warn(f"The theory is that of plain attention layers. It may not apply here, because {reason}.")
        _measure(ready, windows, "untrained")
        if mentions_rope(source.config):
            if rotary_modules(fresh):
                with without_rope(fresh):
                    _measure(ready, windows, "without_rope")
            else:
                run.warn("RoPE cannot be turned off in this family, so there is no profile without it.")
    losses = _train(run, fresh, source, machine, windows, pool[: steps * first_steps.BATCH], pathways) if steps else {}
    del fresh, ready
    if run.settings["pretrained"]:
        with measuring(run, source, machine, windows) as ready:
            _measure(ready, windows, "pretrained")
    return layers, losses


def _measure(ready: Measuring, windows: Sequence[Row], name: str, *, pathways: bool = False) -> None:
    ready.measure(windows, BirthGradient(ready.subject, name, pathways), gives=name, label=f"Measuring ({name})")


def _has_pathways(run: Run, subject: Subject) -> bool:
    if subject.layers:
        return True
    if reason := why_not(subject.attention_route):
        run.warn(f"There are no pathways, because {reason}.")
    else:
        run.warn("The score pathway is that of the attention layers. Other token mixers count as the value pathway.")
    return not reason


def _random_prompts(run: Run, source: ModelSource, count: int) -> list[Row]:
    run.warn("There is no tokenizer, so the prompts are random token ids. --tokenizer borrows another model's.")
    vocabulary = text_config(source.config).get("vocab_size")
    if not vocabulary:
        raise InputError(f"The config of {source.name} has no vocab_size. Add it.")
    tokens = np.random.default_rng(run.settings["seed"]).integers(vocabulary, size=(count, run.settings["length"]))
    prompts = [{"document": number, "tokens": row} for number, row in enumerate(tokens)]
    adopt(run, prompts)
    run.settings["text"] = False
    return prompts


def _train(
    run: Run,
    model: Any,
    source: ModelSource,
    machine: Machine,
    windows: Sequence[Row],
    pool: Sequence[Row],
    pathways: bool,
) -> dict[int, float | None]:
    steps = run.settings["steps"]
    run.require({"training_data": fingerprint(pool)})
    training = first_steps.train(model, pool, steps, run.settings["seed"])
    losses: dict[int, float | None] = {}
    done, loss = 0, None
    for stop in first_steps.snapshot_steps(steps):
        with progress("Training", steps, done, quiet=run.quiet) as advance:
            for _ in range(stop - done):
                loss = next(training)
                advance(1)
        done, losses[stop] = stop, loss
        with measuring_on(run, model, source, machine, windows) as ready:
            _measure(ready, windows, f"step{stop}", pathways=pathways)
    return losses
