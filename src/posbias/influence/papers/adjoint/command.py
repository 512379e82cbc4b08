"""`posbias.adjoint`."""

import os
from collections.abc import Callable
from typing import Any

from posbias.corpus.sources import Data
from posbias.corrections.loading import model_correction
from posbias.errors import InputError, function_name
from posbias.influence.measuring import measuring
from posbias.influence.papers.adjoint.measurement import loss_mix
from posbias.influence.papers.adjoint.observability import Observability
from posbias.influence.papers.adjoint.steps import measure_adjoint
from posbias.influence.papers.adjoint.summary import summarise
from posbias.influence.precision import Precision
from posbias.influence.prompts import read_prompts, text_options
from posbias.models.loading.machine import identify, machine_of
from posbias.models.loading.source import ModelSource
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.values import check_count, check_number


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
    """Find which paths through the model make the bias.

    The adjoint is the gradient of the loss at each input token. This splits it into the part that takes the skip
    connections, the part from later tokens that attend to the token, and the part from the token's own layers.

    The other arguments are those of `profile`.

    Args:
        last_token_weight: The share of the loss that is the last token's. The rest is the mean over all tokens.
        rate: Also measure how gradient descent on these prompts would change the profile.
        observability: Also estimate how far each position can move the whole output, and not just the loss.
        probes: How many random directions `observability` tries on each prompt.
        output: In Python, a function from the last logits, `[batch, vocabulary]`, can give the output that matters for
            observability, in place of the final hidden state of the last position.
        dtype: The number type. `auto` is float32 here, where that fits.

    Examples:
        posbias adjoint EleutherAI/pythia-70m --prompts 16 --rate
    """
    if output is not None and not observability:
        raise InputError("output is only used for observability. Pass observability=True too.")
    text = text_options(data, column, encoding, length, pack, seed)
    weight = check_number("--last-token-weight", last_token_weight, 0, 1)
    probe_count = check_count("--probes", probes, least=2) if observability else None
    settings = {
        **text.settings,
        "last_token_weight": weight,
        "skip_first": check_count("--skip-first", skip_first, least=0, most=text.length - 2),
        "rate": bool(rate),
        "observability": bool(observability),
        "probes": probe_count,
        "output": function_name(output),
    }
    stopping = Precision(precision, "influence", seed)
    machine = machine_of(dtype, device, device_map, batch_size)
    with started(
        "adjoint", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data, correction]
    ) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        correction = model_correction(correction)
        identify(run, source, machine, correction)
        windows = read_prompts(run, source, text, prompts, extra=1)
        fed = [{"tokens": windows[0]["tokens"][:-1]}]
        with measuring(run, source, machine, fed, trial=False, correction=correction) as ready:
            probing = Observability(ready.subject, probe_count, seed, output) if probe_count else None
            measure_adjoint(ready, windows, loss_mix(text.length, weight), stopping, probing, rate=rate)
        return run.finish(summarise(run.rows, seed, skip_first))
