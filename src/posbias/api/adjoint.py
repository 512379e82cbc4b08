"""`posbias.adjoint`."""

import os
from collections.abc import Callable
from typing import Any

from posbias.corpus.sources import Data
from posbias.engine.adjoint import measure_adjoint
from posbias.engine.finish import finish
from posbias.engine.measuring import Machine, correction_from, identify, measuring
from posbias.engine.prompts import data_settings, read_prompts
from posbias.errors import InputError, function_name
from posbias.models.source import ModelSource
from posbias.results.adjoint import summarise
from posbias.results.precision import Precision
from posbias.results.result import Result
from posbias.runs.run import started
from posbias.values import check_count, check_length, check_number


def adjoint(
    model: Any = "openai-community/gpt2",
    *,
    last_token_weight: float = 0.85,
    rate: bool = False,
    observability: bool = False,
    probes: int = 4,
    output: Callable[[Any], Any] | None = None,
    skip_first: int = 0,
    tokenizer: Any = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    length: int | str = 256,
    prompts: int = 100,
    pack: bool = False,
    precision: float | None = None,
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
    """Measure how strongly the loss reacts to each position, and split that by the path that it takes.

    The other arguments are those of `profile`.

    Args:
        last_token_weight: The share of the loss that is the last token's. The rest is the mean over all tokens.
        rate: Also measure how gradient descent on these prompts would change the profile.
        observability: Also estimate how far each position can move the whole output, and not just the loss.
        probes: How many random directions that estimate tries on each prompt.
        output: For observability, a function from the last logits, `[batch, vocabulary]`, to the output that matters.
            The default output is the final hidden state of the last position.
        dtype: `auto` is float32 here, where that fits.
    """
    if output is not None and not observability:
        raise InputError("output is only used for observability. Pass observability=True too.")
    length = check_length("--length", length)
    settings = {
        **data_settings(data, column, encoding, length, pack, seed),
        "last_token_weight": check_number("--last-token-weight", last_token_weight, 0, 1),
        "skip_first": check_count("--skip-first", skip_first, least=0, most=length - 2),
        "rate": bool(rate),
        "observability": bool(observability),
        "probes": check_count("--probes", probes, least=2) if observability else None,
        "output": function_name(output),
    }
    stopping = Precision(precision, "influence", seed)
    machine = Machine(dtype, device, device_map, batch_size)
    with started(
        "adjoint", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data, correction]
    ) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        correction = correction_from(correction)
        identify(run, source, machine, correction)
        windows = read_prompts(run, source, data, prompts, extra=1)
        fed = [{"tokens": windows[0]["tokens"][:-1]}]
        with measuring(run, source, machine, fed, trial=False, correction=correction) as ready:
            measure_adjoint(ready, windows, stopping, output)
        return finish(run, summarise(run.measured.rows, run.settings))
