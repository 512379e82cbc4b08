"""The report of `posbias check`."""

from posbias.render import parts
from posbias.render.page import Page, Section, Summary, Table

_VERDICTS = {
    "full": "Fully supported: a tiny copy passes every self-check.",
    "gradient only": "Gradient and blank-out profiles only. There is no rollout, because {reason}.",
    "not built": "Unknown: no tiny copy could be built and run ({reason}). A real run makes the same checks.",
}
_METHOD = (
    "The checks ran on a copy with a few layers and random weights; a run repeats them on the real model. Memory "
    "is a rough estimate from the config, for one prompt at a time. Checkpointing is turned on when it is needed."
)


def page(summary: Summary) -> Page:
    found, support = summary["architecture"], summary["support"]
    unknown, full = support == "not built", support == "full"
    features = {
        "Gradient, blank-out and adjoint density": True,
        f"Rollouts ({found['kernel']} kernel), ablations and intervention": full,
        "Adjoint channels": summary["channels"],
    }
    supported = [[name, "unknown" if unknown else "yes" if works else "no"] for name, works in features.items()]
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
