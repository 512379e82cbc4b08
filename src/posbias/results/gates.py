"""Whether a result stays within the bounds that a build sets. What cannot be shown to do so fails."""

from collections.abc import Mapping
from typing import Any

_ROUNDING = 1e-9


def retrieval_misses(summary: Mapping[str, Any], under: float | None, gap: float | None) -> list[str]:
    """A sentence for each bound that is missed. With several lengths, each must pass."""
    if under is None and gap is None:
        return []
    entries = summary["by_length"] if len(summary["by_length"]) > 1 else [summary]
    found = []
    for entry in entries:
        where = f" at {entry['length']:,} tokens" if "length" in entry else ""
        if entry["verdict"]["shape"] == "unscored":
            found.append(f"Too few replies could be scored{where} to check the bounds.")
            continue
        if under is not None and entry["worst"] < under - _ROUNDING:
            found.append(
                f"The worst slot{where} has an accuracy of {entry['worst']:.3g}, below --fail-under {under:g}."
            )
        if gap is not None and entry["gap"] > gap + _ROUNDING:
            found.append(f"The gap between the slots{where} is {entry['gap']:.3g}, above --fail-gap {gap:g}.")
    return found


def comparison_misses(summary: Mapping[str, Any]) -> list[str]:
    first, found = next(iter(summary["accuracies"])), []
    for label, change in summary["changes"].items():
        if change["verdict"] == "undecidable":
            found.append(f"{label} cannot be checked against {first}: {change['reason']}.")
        elif change["falls"]:
            found.append(f"{label} is less accurate than {first} {' and '.join(change['falls'])}.")
    return found
