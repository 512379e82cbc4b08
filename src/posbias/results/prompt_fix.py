"""The choice among changes to a prompt, and the summary of such a fix, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.results import picks, replies
from posbias.results.estimates import bounded
from posbias.results.retrieve import accuracy_figures
from posbias.results.scores import LOST, MOST_LOST
from posbias.stats import paired, slots
from posbias.stats.distances import Floats
from posbias.storage.rows import Row

SIMULATED_FIRST = 0.4
"""In a simulated ranking, the relevant document takes each rank with this chance, if it has no better one."""
_RANKS = {"1": (1, 1), "2 or 3": (2, 3), "4 or worse": (4, np.inf)}


def chosen_of(rows: Sequence[Row], settings: Mapping[str, Any]) -> str:
    """The most accurate of those that are not ruled out, and of equals the cheapest."""
    left = {name: c for name, c in _candidates(rows, settings).items() if name != "none" and not c["ruled_out"]}
    return max(left, key=lambda name: (left[name]["change"]["overall"], -left[name]["cost"]["tokens"]), default="none")


def summarise(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen, test = settings["chosen"], [row for row in rows if row["part"] == "test"]
    before, after = _pair(test, chosen)
    found = {
        "by_prompt": True,
        "chosen": chosen,
        "exported": False,
        "trials": len(before),
        "prompt_tokens": _cost(test, "none")["tokens"],
        "before": _figures(test, "none", chosen, settings["seed"]),
        "after": _figures(test, chosen, chosen, settings["seed"]),
        "change": bounded("overall", paired.overall_change(before, after)),
        "harm": None,
        "cost": _cost(test, chosen),
        "candidates": _candidates(rows, settings),
        "requests": len(rows),
        "warnings": replies.warnings([row for row in rows if row["part"] != "practice"], []),
    }
    if "labels" in test[0]:
        found["change"].update(bounded("worst", paired.worst_change(before, after)))
        return {**found, "labels": test[0]["labels"]}
    groups = _groups(test, chosen)
    ranks = [{"rank": name, "trials": int(members.sum())} for name, members in groups.items()]
    return {**found, "ranks": ranks, "simulated": any(row["simulated"] for row in test)}


def _candidates(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Several candidates share the chance of a false gain, so that trying more does not make one likelier."""
    own, tried = [row for row in rows if row.get("part") == "validation"], settings["tried"]
    level = slots.SIGNIFICANCE / sum(not isinstance(options, str) for options in tried.values())
    found: dict[str, dict[str, Any]] = {}
    for name, options in {"none": {}, **tried}.items():
        if isinstance(options, str):
            found[name] = {"ruled_out": f"it cannot be used, because {options}"}
            continue
        if name != "none" and (refusal := _refusal(own, name)):
            found[name] = {"ruled_out": refusal}
            continue
        before, after = _pair(own, name)
        helps = name == "none" or paired.overall_change(before, after, level)[1] > 0
        found[name] = {
            **_figures(own, name, name, settings["seed"]),
            "trials": len(after),
            "change": bounded("overall", paired.overall_change(before, after)),
            "cost": _cost(own, name),
            "ruled_out": None if helps else "it is not shown to raise the accuracy",
        }
    return found


def _refusal(rows: Sequence[Row], name: str) -> str | None:
    """Why a candidate cannot be judged, if the server would not take its prompts."""
    own = [row for row in rows if f"{name}/score" in row]
    lost = [row for row in own if row["outcome"] in LOST]
    if len(lost) <= MOST_LOST * len(own):
        return None
    return f"{len(lost):,} of its {len(own):,} requests failed ({lost[0]['error'] or lost[0]['outcome']})"


def _scores(rows: Sequence[Row], name: str) -> Floats:
    """`[trials, orders]`, where documents have one order."""
    values = [row[f"{name}/score"] for row in rows if f"{name}/score" in row]
    return np.array(values, dtype=np.float64).reshape(len({row["document"] for row in rows}), -1)


def _answered(rows: Sequence[Row], name: str) -> Any:
    """Which trials have no failed request, with the candidate `name` or without it."""
    return np.isfinite(_scores(rows, "none") + _scores(rows, name)).all(axis=1)


def _pair(rows: Sequence[Row], name: str) -> tuple[Floats, Floats]:
    kept = _answered(rows, name)
    return _scores(rows, "none")[kept], _scores(rows, name)[kept]


def _groups(rows: Sequence[Row], name: str) -> dict[str, Any]:
    """The answered trials, by the rank that the relevant document had before any change."""
    ranks = np.array([row["rank"] or np.inf for row in rows if "none/score" in row])[_answered(rows, name)]
    groups = {label: (ranks >= best) & (ranks <= worst) for label, (best, worst) in _RANKS.items()}
    return {label: members for label, members in groups.items() if members.any()}


def _figures(rows: Sequence[Row], name: str, beside: str, seed: int) -> dict[str, Any]:
    """`accuracy` is by letter, or by the groups of ranks. It counts the trials that `beside` has too."""
    scores = _scores(rows, name)[_answered(rows, beside)]
    if "labels" in rows[0]:
        return {**accuracy_figures(scores), **picks.pick_figures(rows, [row[f"{name}/pick"] for row in rows], seed)}
    by_rank = [picks.share("accuracy", scores[members, 0]) for members in _groups(rows, beside).values()]
    return {
        **{key: [entry[key] for entry in by_rank] for key in ("accuracy", "accuracy_interval")},
        **picks.share("overall", scores[:, 0]),
        "worst": min(entry["accuracy"] for entry in by_rank),
    }


def _cost(rows: Sequence[Row], name: str) -> dict[str, Any]:
    """Of answering one question: its `requests`, and its prompt `tokens`, also as a `ratio` to no change."""

    def tokens(name: str) -> float:
        return float(np.mean([row["token_count"] for row in rows if f"{name}/score" in row]))

    requests = {"vote": len(rows[0].get("labels", ())), "attention": 3}.get(name, 1)
    return {"requests": requests, "tokens": requests * tokens(name), "ratio": requests * tokens(name) / tokens("none")}
