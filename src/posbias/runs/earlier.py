"""The settings of a saved run, with those that the version which made it did not record yet."""

from collections.abc import Mapping
from typing import Any


def completed(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {"correction": None} if "revision" in settings else {}
    if kind in ("profile", "intervene"):
        implied["drop_sink"] = False
        if settings.get("kernel"):
            implied["rollout_rows"] = "all"
    if kind == "intervene":
        implied["head_scales"] = []
    if kind != "retrieve":
        return {**implied, **settings}
    # The first release saved no name for the paper's rule, and a name only for a function.
    implied.update(prompt_rules=1, influence_target="first token", scorer_is_function=bool(settings.get("scorer")))
    implied.update(system=None, item_template=None, columns=None)
    if "base_url" in settings:
        implied["chat_template"] = True
    return {**implied, **settings, "scorer": settings.get("scorer") or "study"}
