"""The measurements of `posbias birth`: fresh weights, their first steps of training, and the trained ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from posbias.errors import InputError
from posbias.influence.measuring import Measuring, measuring, measuring_on
from posbias.influence.papers.birth import first_steps
from posbias.influence.papers.birth.measurement import BirthGradient, without_rope
from posbias.influence.prompts import TextOptions, adopt, read_prompts
from posbias.models.blocks import why_not
from posbias.models.calling import rotary_modules
from posbias.models.dtypes import DTYPES
from posbias.models.families.config import size, text_config
from posbias.models.families.rope import mentions_rope
from posbias.models.loading.machine import Machine
from posbias.models.loading.source import ModelSource, NoTokenizer
from posbias.models.subject import Subject
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row


def measure_birth(
    run: Run,
    source: ModelSource,
    machine: Machine,
    text: TextOptions,
    count: int,
    steps: int,
    *,
    pretrained: bool,
    may_invent: bool,
) -> tuple[int, dict[int, float | None]]:
    """Fill the rows. Returns the number of layers, and the training loss at each step that was measured.

    If it `may_invent` them, a model without a tokenizer gets random prompts.
    """
    try:
        pool = read_prompts(run, source, text, count, spare=steps * first_steps.BATCH)
    except NoTokenizer:
        if not may_invent:
            raise
        pool = _random_prompts(run, source, text, count)
    windows = pool[:count]
    fresh = source.build(DTYPES[machine.dtype], machine.device, text.seed)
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
    losses: dict[int, float | None] = {}
    for step, loss in _training(run, fresh, pool[: steps * first_steps.BATCH], steps, text.seed) if steps else ():
        losses[step] = loss
        with measuring_on(run, fresh, source, machine, windows) as ready:
            _measure(ready, windows, f"step{step}", pathways=pathways)
    del fresh, ready
    if pretrained:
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


def _random_prompts(run: Run, source: ModelSource, text: TextOptions, count: int) -> list[Row]:
    run.warn("There is no tokenizer, so the prompts are random token ids. --tokenizer borrows another model's.")
    vocabulary = text_config(source.config).get("vocab_size")
    if not vocabulary:
        raise InputError(f"The config of {source.name} has no vocab_size. Add it.")
    tokens = np.random.default_rng(text.seed).integers(vocabulary, size=(count, text.length))
    prompts = [{"document": number, "tokens": row} for number, row in enumerate(tokens)]
    adopt(run, prompts)
    run.note(text=False)
    return prompts


def _training(run: Run, model: Any, pool: Sequence[Row], steps: int, seed: int) -> Iterator[tuple[int, float | None]]:
    """Train the model, and pause with its loss at each step that is to be measured."""
    run.require(training_data=fingerprint(pool))
    training = first_steps.train(model, pool, steps, seed)
    done, loss = 0, None
    for stop in first_steps.snapshot_steps(steps):
        with progress("Training", steps, done, quiet=run.quiet) as advance:
            for _ in range(stop - done):
                loss = next(training)
                advance(1)
        done = stop
        yield stop, loss
