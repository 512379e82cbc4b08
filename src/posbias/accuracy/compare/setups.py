"""How two results of `retrieve` differ, other than in their replies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from posbias.schema import Row

_OF_THE_TEST = {
    "task": "task",
    "positions": "number of slots",
    "lengths": "lengths",
    "hops": "hops",
    "distances": "distances",
    "distractors": "kind of distractors",
    "scorer": "scorer",
    "parser": "parser",
    "grader": "grader",
}
"""With another of these, a change of the figures says nothing about the pipeline."""
_OF_THE_PIPELINE = {
    "chat_template": "chat template",
    "chat_template_digest": "chat template",
    "template_options": "template options",
    "dtype": "dtype",
    "greedy": "decoding",
}
"""These can be the very change that is tested, but they can also differ without anyone's meaning them to."""


class Saved(NamedTuple):
    summary: Mapping[str, Any]
    rows: Sequence[Row]

    @property
    def settings(self) -> Mapping[str, Any]:
        settings: Mapping[str, Any] = self.summary["settings"]
        # These are as earlier releases, which left them out, had them.
        return {"distractors": "random", **settings, "scorer": settings.get("scorer") or "study"}

    def trials(self, *, by_digest: bool = False) -> list[tuple[Any, ...]]:
        """What tells each trial from the others."""
        seen: Counter[tuple[str, ...]] = Counter()
        trials = []
        for row in {row["document"]: row for row in self.rows}.values():
            seen[key := (row["digest"],) if by_digest else (row["question"], *row["answers"])] += 1
            trials.append((*key, seen[key]))
        return trials


def differences_of_the_test(base: Saved, other: Saved) -> list[str]:
    ours, theirs = base.settings, other.settings
    names = [name for key, name in _OF_THE_TEST.items() if ours.get(key) != theirs.get(key)]
    if "scorer" not in names and _has_other_scorer_code(ours, theirs):
        names.append("scorer function")
    if "task" in names:
        return names
    is_same_data = _has_same_data(base, other)
    if not ours["lengths"] and not theirs["lengths"] and _has_other_items(base, other, is_same_data):
        names.append("number of items")
    return names if is_same_data else [*names, "data"]


def differences_of_the_pipeline(base: Saved, other: Saved) -> list[str]:
    ours, theirs = base.settings, other.settings
    shared = ours.keys() & theirs.keys()
    return list(
        dict.fromkeys(name for key, name in _OF_THE_PIPELINE.items() if key in shared and ours[key] != theirs[key])
    )


def _has_other_scorer_code(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Each version of Python compiles the same function differently."""
    pythons = {settings["versions"]["python"].rpartition(".")[0] for settings in (ours, theirs)}
    return len(pythons) == 1 and len({settings.get("scorer_code") for settings in (ours, theirs)} - {None}) > 1


def _has_other_items(base: Saved, other: Saved, is_same_data: bool) -> bool:
    if not is_same_data:
        return bool(base.settings["items"] != other.settings["items"])
    ours, theirs = ([row["items"] for row in side.rows if not row["slot"]] for side in (base, other))
    count = min(len(ours), len(theirs))
    return set(ours[:count]) != set(theirs[:count])


def _has_same_data(base: Saved, other: Saved) -> bool:
    """Made-up trials are all alike. Of the user's, a run may have just the first, if it was asked for no more."""
    if base.settings["data"] is None and other.settings["data"] is None:
        return True
    by_digest = "digest" in base.rows[0] and "digest" in other.rows[0]
    ours, theirs = base.trials(by_digest=by_digest), other.trials(by_digest=by_digest)
    count = min(len(ours), len(theirs))
    ran_out = len(theirs) < min(len(ours), other.settings.get("trials_wanted", 0))
    return not ran_out and set(ours[:count]) == set(theirs[:count])
