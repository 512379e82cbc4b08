"""`posbias predict`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command

_DESIGN, _SEARCH = "Design (these override the model and the files)", "Flattening"

EXAMPLES = """\
Examples:
  posbias predict --layers 24 --heads 16 --alibi --length 32k
  posbias predict HuggingFaceTB/SmolLM2-135M --length 8k
"""


def predict(
    model: Annotated[str | None, typer.Argument(help="A model name, a folder or a config.json.")] = None,
    config: Annotated[Path | None, o.flag("A design in a YAML file. docs/predict.md has the format.")] = None,
    mixing_from: Annotated[
        Path | None, o.flag("Take the measured mixing from this result of profile.", metavar="DIR")
    ] = None,
    layers: Annotated[int | None, o.flag("The number of layers.", panel=_DESIGN)] = None,
    length: Annotated[
        int | None,
        o.flag(
            "The number of tokens, such as 128k, up to 10,000,000. The default is 256.",
            panel=_DESIGN,
            parser=str,
            metavar="N",
        ),
    ] = None,
    heads: Annotated[int | None, o.flag("The number of heads.", panel=_DESIGN)] = None,
    mixing: Annotated[
        str | None,
        o.flag(
            "One number for all layers, one for each, or power:0.5,1.2 for 0.5/(t+1)^1.2 in layer t. The default is "
            "0.1.",
            panel=_DESIGN,
        ),
    ] = None,
    alibi: Annotated[
        bool | None,
        o.flag("Lower each score in proportion to distance, with the standard slopes of ALiBi.", panel=_DESIGN),
    ] = None,
    slopes: Annotated[str | None, o.flag("Your own slope for each head.", panel=_DESIGN)] = None,
    head_weights: Annotated[
        str | None, o.flag("A weight for each head. By default they are equal.", panel=_DESIGN)
    ] = None,
    diagonal: Annotated[
        str | None, o.flag("The extra score that a token gives itself, for all heads or for each.", panel=_DESIGN)
    ] = None,
    temperature: Annotated[float | None, o.flag("All scores are divided by this.", panel=_DESIGN)] = None,
    mask: Annotated[str | None, o.flag("What a token can see: causal, sliding_window or full.", panel=_DESIGN)] = None,
    window: Annotated[int | None, o.flag("A sliding window of this many tokens.", panel=_DESIGN)] = None,
    layer_types: Annotated[
        str | None,
        o.flag(
            "A pattern that repeats over the layers, of causal, window:W, chunk:C, conv:K (uniform over the last K "
            "tokens), decay:H (a weight that halves every H tokens) and none.",
            panel=_DESIGN,
            metavar="TYPE,…",
        ),
    ] = None,
    half_life: Annotated[
        str | None,
        o.flag(
            "After how many tokens a recurrent layer halves a token's weight. The default is 256.",
            panel=_DESIGN,
            metavar="H",
        ),
    ] = None,
    rope_strength: Annotated[
        float | None,
        o.flag(
            "How strongly queries and keys are aligned before RoPE rotates them. At the default of 0, RoPE has no "
            "effect.",
            panel=_DESIGN,
        ),
    ] = None,
    rope_theta: Annotated[float | None, o.flag("The base of RoPE. The default is 10000.", panel=_DESIGN)] = None,
    head_dim: Annotated[int | None, o.flag("The size of a head, for RoPE. The default is 64.", panel=_DESIGN)] = None,
    distance_scores: Annotated[
        str | None,
        o.flag(
            "The attention scores at distances 0, 1 and so on. All greater distances get the last score.", panel=_DESIGN
        ),
    ] = None,
    flatten: Annotated[
        bool, o.flag("Search for the mixing that gives the flattest profile.", "--flatten", panel=_SEARCH)
    ] = False,
    mixing_bounds: Annotated[
        str, o.flag("The lowest and the highest mixing that a layer may get.", panel=_SEARCH, metavar="LOW,HIGH")
    ] = "0.01,0.9",
    slope_bounds: Annotated[
        str | None, o.flag("Also search the ALiBi slopes, within these bounds.", panel=_SEARCH, metavar="LOW,HIGH")
    ] = None,
    revision: o.Revision = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Predict the bias of an architecture, without any weights.

    The design comes from a model's config, from a file or from the flags below.
    The prediction depends on the mixing, which is the share of each layer's
    output that comes through attention.
    """
    run_command("predict", locals())
