"""The report of `posbias train`."""

from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval
from posbias.schema import Fields
from posbias.training.train.schema import TrainSummary

_METHOD = (
    "All runs start from the same weights and see the same batches. Everything is measured on held-out text; the "
    "brackets resample that text, not the training seed. Imbalance is the mean of (m − 1)² for the influence density "
    "m, as in `posbias adjoint`. The remedy reweight aims at the imbalance under its weighted loss, and observe at "
    "that of the observability. A remedy can also flatten the density by raising the energy everywhere."
)
_ROWS = {
    "imbalance": ("Imbalance", ".3g"),
    "weighted_imbalance": ("Imbalance of the training loss", ".3g"),
    "observability_imbalance": ("Imbalance of observability", ".3g"),
    "index": ("Lost-in-the-middle index", ".2f"),
    "energy": ("Mean energy", ".3g"),
    "loss": ("Held-out loss", ".3f"),
    "seconds_per_step": ("Seconds a step", ".3f"),
}


def page(summary: TrainSummary) -> Page:
    runs, settings = summary["runs"], summary["settings"]
    rows = [[title, *(with_interval(run, key, form) for run in runs.values())] for key, (title, form) in _ROWS.items()]
    panels = [profile_lines(profile_series(summary, name) for name in runs)]
    blocks: list[Block] = [
        Figure("profile", f"Influence on held-out text{parts.with_bounds(panels)}.", panels),
        Table(["", *runs], rows, "On held-out text", in_terminal=True),
        parts.NOT_ACCURACY,
    ]
    if "reweight" in runs:
        lines = Lines([Series("weight", runs["reweight"]["weights"])], "token position", "weight of the loss", level=1)
        blocks.append(Figure("weights", "The final weights of reweight.", [lines]))
    baseline = runs["baseline"]
    verdict = [_sentence(name, run, baseline) for name, run in runs.items() if name != "baseline"]
    if (bound := settings.get("max_harm")) is not None and len(runs) > 1:
        verdict.append(f"Each remedy is the strongest one tried that raises the loss by at most {bound:.1%}.")
    verdict.append(
        f"The baseline has an imbalance of {number(baseline['imbalance'], '.3g')} "
        f"and a held-out loss of {number(baseline['loss'])}."
    )
    if baseline["model"]:
        verdict.append(f"The models are in the result folder, as {', '.join(run['model'] for run in runs.values())}.")
    return Page(
        title=f"Training {settings['model']}",
        subtitle=f"{settings['steps']:,} steps; held out: {parts.sample_line(summary)}",
        verdict=verdict,
        sections=[Section("Remedies beside the baseline", blocks), parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
    )


def _sentence(name: str, run: Fields, baseline: Fields) -> str:
    weight = f", at a weight of {run['weight']:g}," if "weight" in run else ""
    return (
        f"The remedy {name}{weight} takes the imbalance that it aims at from "
        f"{number(run['baseline_target'], '.3g')} to {number(run['target'], '.3g')}, where 0 is flat. It changes the "
        f"loss on held-out text by {number(run['loss_change'], '+.1%')}, and a step takes "
        f"{run['seconds_per_step'] / baseline['seconds_per_step']:.1f} times as long."
    )
