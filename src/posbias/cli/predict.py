"""`posbias predict`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command

_DESIGN, _SEARCH = "Design (overrides the sources)", "Flattening"


def predict(
    model: Annotated[str | None, typer.Argument(help="A model name, a folder or a config.json.")] = None,
    config: Annotated[Path | None, o.flag("A file in the YAML of the structural paper's authors.")] = None,
    mixing_from: Annotated[Path | None, o.flag("A result of profile, for its measured mixing.", metavar="DIR")] = None,
    layers: Annotated[int | None, o.flag("Number of layers.", panel=_DESIGN)] = None,
    length: Annotated[
        int | None,
        o.flag("Tokens, such as 128k, up to 10,000,000. Default: 256.", panel=_DESIGN, parser=str, metavar="N"),
    ] = None,
    heads: Annotated[int | None, o.flag("Number of heads.", panel=_DESIGN)] = None,
    mixing: Annotated[
        str | None, o.flag("0.1, or one a layer, or power:0.5,1.2 for 0.5/(t+1)^1.2.", panel=_DESIGN)
    ] = None,
    alibi: Annotated[bool | None, o.flag("ALiBi's standard slopes.", panel=_DESIGN)] = None,
    slopes: Annotated[str | None, o.flag("Your own slopes, one a head.", panel=_DESIGN)] = None,
    head_weights: Annotated[str | None, o.flag("One a head. Default: equal.", panel=_DESIGN)] = None,
    diagonal: Annotated[
        str | None, o.flag("A token's extra score for itself: one, or one a head.", panel=_DESIGN)
    ] = None,
    temperature: Annotated[float | None, o.flag("Divides all scores.", panel=_DESIGN)] = None,
    mask: Annotated[str | None, o.flag("causal, sliding_window or full.", panel=_DESIGN)] = None,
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
        str | None, o.flag("The H of a hybrid's recurrent layers. Default: 256.", panel=_DESIGN, metavar="H")
    ] = None,
    rope_strength: Annotated[
        float | None, o.flag("Alignment of queries and keys under RoPE. Default: 0.", panel=_DESIGN)
    ] = None,
    rope_theta: Annotated[float | None, o.flag("RoPE's base. Default: 10000.", panel=_DESIGN)] = None,
    head_dim: Annotated[int | None, o.flag("Size of a head, for RoPE. Default: 64.", panel=_DESIGN)] = None,
    distance_scores: Annotated[
        str | None, o.flag("Scores at distances 0,1,…; the last holds on.", panel=_DESIGN)
    ] = None,
    flatten: Annotated[bool, o.flag("Search for the flattest mixing schedule.", "--flatten", panel=_SEARCH)] = False,
    mixing_bounds: Annotated[
        str, o.flag("Bounds on each layer's mixing.", panel=_SEARCH, metavar="LOW,HIGH")
    ] = "0.01,0.9",
    slope_bounds: Annotated[
        str | None, o.flag("Search the slopes too, within these.", panel=_SEARCH, metavar="LOW,HIGH")
    ] = None,
    revision: o.Revision = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Predict position bias from the architecture alone, without weights."""
    run_command("predict", locals())
