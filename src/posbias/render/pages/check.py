"""The report of `posbias check`."""

from posbias.render import parts
from posbias.render.page import Page, Section, Summary, Table

_VERDICTS = {
    "full": "Fully supported: a tiny copy passes every self-check.",
    "jacobian rollout": "Supported, with a jacobian rollout. The other kernels do not apply, because {reason}.",
    "gradient only": "Gradient and blank-out profiles only. There is no rollout, because {reason}.",
    "not built": "Unknown: no tiny copy could be built and run ({reason}). A real run makes the same checks.",
}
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


def _answers(summary: Summary) -> dict[str, str]:
    if summary["support"] == "not built":
        return dict.fromkeys(_CAPABILITIES, "unknown")
    if "refusals" not in summary:  # as the first release saved it
        works = {"attention_kernels": summary["support"] == "full", "channels": summary["channels"]}
        return {name: "yes" if yes else "no" for name, yes in works.items()}
    return {name: f"no, because {why}" if (why := summary["refusals"][name]) else "yes" for name in _CAPABILITIES}


def page(summary: Summary) -> Page:
    found, support = summary["architecture"], summary["support"]
    supported = [["Gradient, blank-out and adjoint density", "unknown" if support == "not built" else "yes"]]
    supported += [[_CAPABILITIES[name], answer] for name, answer in _answers(summary).items()]
    memory = [
        [dtype + purpose, *(f"{gb:,.1f}" for gb in sizes.values())]
        for key, purpose in (("memory_gb", ""), ("fix_memory_gb", ", for fix"))
        for dtype, sizes in summary.get(key, {}).items()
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
        verdict=[_VERDICTS[support].format(reason=summary["reason"])],
        sections=[Section("Support and memory", tables), parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
    )
