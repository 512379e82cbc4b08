"""The part of a retrieval's report that says what the model can do at all, and up to which length."""

from posbias.accuracy.retrieve.lengths import KEPT_SHARE
from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.render.page import Series
from posbias.render.parts import inline, points

_HARDLY, _OFTEN = 0.2, 0.5
"""Accuracy under the first is too low to be of use. With no item, a model that keeps the second share needs none."""


def loses_to_context(summary: RetrieveSummary) -> bool:
    return (summary.get("lost_to_context_interval", [0])[0] or 0) > 0


def baseline_sentences(summary: RetrieveSummary) -> list[str]:
    if (alone := summary.get("alone")) is None:
        return ["Try shorter prompts."] if summary["verdict"]["shape"] == "fails everywhere" else []
    items, floor = summary["noun"] + ("s" if "by_distance" in summary else ""), summary.get("no_item")
    without = "" if floor is None else f", and with no {summary['noun']} {inline(summary, 'no_item', '.0%')}"
    sentences = [f"With the {items} alone, accuracy is {inline(summary, 'alone', '.0%')}{without}."]
    if (noise := summary.get("noise_floor")) is not None:
        sentences.append(f"That asks the reference's prompt again, so {noise:.0%} of disagreement is mere noise.")
    if (lost := summary.get("lost_to_context")) is not None:
        size = points(summary, "lost_to_context", ".0f")
        if loses_to_context(summary):
            sentences.append(f"So {size} are lost to the context, which is what fix can win back.")
        elif lost > 0:
            sentences.append(f"So about {size} are lost to the context, but these trials also allow that none are.")
        else:
            sentences.append(f"So nothing is seen to be lost to the context, which costs {size}.")
    if (summary["alone_interval"][1] or alone) < _HARDLY or not alone:
        sentences.append("The model can hardly do the task even so. Try another model or --template.")
    elif floor and floor >= _OFTEN * alone:
        sentences.append("Many of these questions need no context, and so cannot show an effect of the position.")
    return sentences


def baseline_lines(summary: RetrieveSummary) -> list[Series]:
    noun = summary.get("noun", "item")
    levels = {f"the {noun} alone": summary.get("alone"), f"no {noun}": summary.get("no_item")}
    return [Series(name, [value] * 2, [0, 100], style="dashed") for name, value in levels.items() if value is not None]


def length_sentences(summary: RetrieveSummary) -> list[str]:
    if "effective_length" not in summary:
        return []
    length, (low, high) = summary["effective_length"], summary["effective_length_interval"]
    entries = {entry["length"]: entry for entry in summary["by_length"]}
    shortest = min(entries)
    needed = f"{KEPT_SHARE:.0%} of the accuracy at {shortest:,} tokens, which is {entries[shortest]['overall']:.0%}"
    if length is None:
        said = f"The effective length is under {shortest:,} tokens: even there, the worst slot does not keep {needed}."
        if not high and entries[shortest]["verdict"]["shape"] == "fails everywhere":
            said = f"There is no effective length, since the model fails even at {shortest:,} tokens."
    else:
        is_last = not any(one > length and one not in summary["lengths_left_out"] for one in entries)
        size = f"at least {length:,} tokens, the longest that was scored" if is_last else f"{length:,} tokens"
        said = f"The effective length is {size}. Up to there, the worst slot keeps {needed}."
    least = f"{low:,}" if low else f"under {shortest:,}"
    return [said] if low == high else [said, f"These trials allow an effective length from {least} to {high:,} tokens."]
