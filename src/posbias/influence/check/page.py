"""The report of `posbias check`."""

from collections.abc import Iterator, Sequence

from posbias.influence.check.schema import CheckSummary
from posbias.render import parts
from posbias.render.page import Page, Section, Table
from posbias.schema import Row

_VERDICTS = {
    "full": "Every kind of rollout works on this model: a tiny copy of it passes their self-checks.",
    "jacobian rollout": "This model gets a jacobian rollout. The other kernels do not apply, because {reason}.",
    "gradient only": "This model can be measured, but there is no rollout to explain it, because {reason}.",
    "not built": "No tiny copy of this model could be built and run ({reason}). The real model may still work.",
}
_ROLLOUT = "A rollout explains a measured profile by following each layer's mixing of tokens through the model."
_CAPABILITIES = {
    "depth": "Influence by depth",
    "attention_kernels": "Rollouts from attention: contribution, attention and positional kernels",
    "jacobian": "Rollout with the jacobian kernel",
    "intervene": "intervene --scales and --layer-scales",
    "heads": "profile --heads and intervene --head-scales",
    "pathways": "The pathways of birth --steps",
    "channels": "The channels of adjoint",
    "gains": "fix --method gains",
}
_METHOD = (
    "The checks ran on a copy with a few layers and random weights; a run repeats them on the real model. Memory "
    "is a rough estimate from the config, for one prompt at a time. Checkpointing is turned on when it is needed."
)


def _answers(summary: CheckSummary) -> dict[str, str]:
    if summary["support"] == "not built":
        return dict.fromkeys(_CAPABILITIES, "unknown")
    if "refusals" not in summary:  # as the first release saved it
        works = {"attention_kernels": summary["support"] == "full", "channels": summary["channels"]}
        return {name: "yes" if yes else "no" for name, yes in works.items()}
    return {name: f"no, because {why}" if (why := summary["refusals"][name]) else "yes" for name in _CAPABILITIES}


def page(summary: CheckSummary) -> Page:
    found, support = summary["architecture"], summary["support"]
    supported = [["Gradient, blank-out and adjoint density", "unknown" if support == "not built" else "yes"]]
    supported += [[_CAPABILITIES[name], answer] for name, answer in _answers(summary).items()]
    memory = [
        [dtype + purpose, *(f"{gb:,.1f}" for gb in sizes.values())]
        for by_dtype, purpose in ((summary["memory_gb"], ""), (summary.get("fix_memory_gb", {}), ", for fix"))
        for dtype, sizes in by_dtype.items()
    ]
    caption = f"Rough memory in GB at {summary['settings']['length']:,} tokens"
    tables = [
        Table(["Measurement", "Supported"], supported, "What works", in_terminal=True, prose=True),
        Table(["dtype", "Weights", "Run", "With checkpointing"], memory, caption, in_terminal=True),
    ]
    sizes = [f"{what} {found[what]:,}" for what in ("parameters", "layers", "heads", "context") if found[what]]
    return Page(
        title=f"Support for {summary['settings']['model']}",
        subtitle=", ".join([f"family {found['family']}", *sizes]),
        verdict=[_VERDICTS[support].format(reason=summary["reason"]), _ROLLOUT],
        sections=[Section("Support and memory", tables), parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
    )


def table(summary: CheckSummary, rows: Sequence[Row]) -> Iterator[Row]:
    about = {"model": summary["settings"]["model"], "support": summary["support"], **summary["architecture"]}
    for dtype, sizes in summary["memory_gb"].items():
        yield {**about, "dtype": dtype, **{f"{name}_gb": size for name, size in sizes.items()}}
