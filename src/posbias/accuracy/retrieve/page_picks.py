"""The part of a retrieval's report that is particular to multiple choice and judging."""

import numpy as np

from posbias.accuracy import slots
from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.render.page import Block, Figure, Section, Table
from posbias.render.parts import inline, points, with_interval

METHOD = (
    "Each question is asked once for each rotation of its options, so that every option takes every letter. "
    "Brackets are 95% intervals. The share that changes, and the picks by letter, count the questions whose "
    "replies could all be read. A model without order bias changes no answer, and picks each letter equally often."
)


def _even_share(summary: RetrieveSummary) -> float:
    return (1 - (summary.get("ties") or 0)) / len(summary["labels"])


def verdict(summary: RetrieveSummary) -> list[str]:
    noun, answers = summary["noun"], "verdicts" if summary["settings"]["task"] == "judge" else "answers"
    if summary["compared"]:
        favourite = int(np.argmax(np.array(summary["picks"], dtype=np.float64)))
        which = f"the first {noun}" if answers == "verdicts" else f"the letter {summary['labels'][favourite]}"
        picks = slots.at_slot(summary, "picks", 0 if answers == "verdicts" else favourite)
        sentences = [
            f"{inline(summary, 'changed', '.0%')} of the {answers} change with the order of the {noun}s.",
            f"The model picks {which} in {inline(picks, 'picks', '.0%')} of its replies. Without order bias, it would "
            f"do so in {_even_share(summary):.0%}.",
        ]
        if ties := summary.get("ties"):
            sentences.append(f"It calls a tie in {ties:.0%}, which is a verdict of its own and never a right one.")
        if summary["compared"] < summary["trials"]:
            sentences.append(
                f"That counts the {summary['compared']:,} of {summary['trials']:,} questions whose replies could "
                "all be read."
            )
    else:
        sentences = [
            "No verdict: no question got a readable reply in every order. Try another --template, or --parser."
        ]
    if summary["verdict"]["shape"] not in ("unscored", "unlabelled"):
        accuracy, names = np.array(summary["accuracy"], dtype=np.float64), slots.slot_names(summary)
        best, worst = accuracy.argmax(), accuracy.argmin()
        sentences.append(
            f"Overall accuracy is {inline(summary, 'overall', '.0%')}, where guessing would give {1 / len(names):.0%}."
        )
        if summary["gap"]:
            sentences += [
                f"It is {accuracy[best]:.0%} when the right one is {names[best]}, and {accuracy[worst]:.0%} when it is "
                f"{names[worst]}.",
                f"That is a gap of {points(summary, 'gap', '.0f')} (p = {summary['p_value']:.2g}).",
            ]
    if summary["verdict"]["shape"] == "unlabelled":
        sentences.append("The rows have no labels. If they should, name that column in --columns.")
    if (found := summary.get("by_probability")) and found["compared"]:
        then = "" if found["overall"] is None else f" Accuracy is then {inline(found, 'overall', '.0%')}."
        sentences.append(
            f"If the likeliest letter is taken in place of the reply, {inline(found, 'changed', '.0%')} of the "
            f"{answers} change.{then}"
        )
    return sentences


def section(summary: RetrieveSummary) -> Section:
    sources = {
        "replies": summary,
        **({"likeliest letter": summary["by_probability"]} if "by_probability" in summary else {}),
    }
    shown = (
        {"picks": "Picked"}
        if summary["verdict"]["shape"] == "unlabelled"
        else {"picks": "Picked", "accuracy": "Accuracy"}
    )
    apart = {n: c for n, c in summary["counts"].items() if n not in ("correct", "wrong", "unlabelled") and any(c)}
    columns = [
        (f"{title}, {source}" if len(sources) > 1 else title, found, name)
        for source, found in sources.items()
        for name, title in shown.items()
    ]
    rows = [
        [
            label,
            *(with_interval(slots.at_slot(found, name, slot), name, ".0%") for _, found, name in columns),
            *(str(counts[slot]) for counts in apart.values()),
        ]
        for slot, label in enumerate(summary["labels"])
    ]
    header = ["Letter", *(title for title, *_ in columns), *(name.replace("_", " ").capitalize() for name in apart)]
    curves = {name: [slots.curve(found, name, source) for source, found in sources.items()] for name in shown}
    picks = slots.by_letter(summary, curves["picks"], "share of picks", "letter", level=_even_share(summary))
    blocks: list[Block] = [
        Figure("picks", "How often each letter is picked. The dotted line is a model without order bias.", [picks]),
        Table(header, rows, "By letter: how often it is picked, and the accuracy when it is the right one", True),
    ]
    if "accuracy" in shown:
        lines = slots.by_letter(summary, curves["accuracy"], "accuracy")
        blocks.insert(0, Figure("accuracy", f"Accuracy by the letter of the right {summary['noun']}.", [lines]))
    return Section("By letter", blocks)
