"""The report of `posbias fix`."""

from collections.abc import Iterator, Sequence

from posbias.accuracy import measures, slots, stopping
from posbias.accuracy.columns import PLAIN, columns_in
from posbias.accuracy.retrieve import page as retrieval
from posbias.fixing import page_order as order
from posbias.fixing.choice import CHEAPER, MARGIN
from posbias.fixing.schema import SKILLS, FitPlan, FixSummary, Side
from posbias.registry import METHODS
from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Table, Verbatim
from posbias.render.parts import in_points, inline, number, plan_sentence, points, with_interval
from posbias.render.tables import as_csv
from posbias.runs.progress import duration
from posbias.schema import Fields, Row

_METHOD = (
    "Corrections are fitted or measured on one set of trials, and ranked on a second. The figures before and after "
    "come from a third, which was used for nothing else, and which alone decides. A correction is chosen if its paired "
    f"interval there shows a gain, or if it saves at least {1 - CHEAPER:.0%} of the tokens and is shown to lose less "
    f"than {100 * MARGIN:.0f} points. With the same margin, one is chosen if fewer picks change with the order. "
    "A reply without an answer counts as wrong. Brackets are 95% intervals. Changes are paired by trial, and allow for "
    "shared contexts and for picking the worst and the best slot. Cost is the "
    "prompt tokens for one question, as a multiple of those without a change."
)
_HARM = (
    "KL is how far its predictions of ordinary text move. The changes of skills are in points. "
    "Drift is the share of words that changed in its replies to reading questions."
)
_SKILL_TITLES = {"reading": "Reading", "instructions": "Following instructions", "missing": "Saying that it is missing"}
_OF_THE_REPLY = ("outcome", "reasoned", "right_by")
"""A row has these only for the reply of the unchanged model."""
_FIGURES = {"overall": "Mean", "worst": "Worst slot", "gap": "Best minus worst, points"}


def page(summary: FixSummary) -> Page:
    settings, is_dry = summary["settings"], summary.get("dry_run")
    is_of_prompt = "fit" not in summary if is_dry else summary.get("by_prompt")
    title = f"Fixing the {'prompt' if is_of_prompt else 'position bias'} of {settings['model']}"
    if is_dry:
        verdict = [*([fit_sentence(summary["fit"])] if "fit" in summary else []), plan_sentence(summary["plan"])]
        return Page(title, "Dry run: nothing was sent", verdict, [parts.method_section(summary)], summary["warnings"])
    trials = f"{summary['trials']:,} questions, each in its ranking" if "ranks" in summary else slots.trials(summary)
    subtitle = f"Proved on the task {settings['task']}: {trials}, on average {summary['prompt_tokens']:,.0f} tokens"
    sections = [
        proof_section(summary),
        _candidates(summary),
        parts.method_section(summary, _METHOD + stopping.method(summary)),
    ]
    page = Page(title, subtitle, _verdict(summary), sections, summary["warnings"], files=_files(summary))
    return measures.reworded(page, summary)


def fit_sentence(plan: FitPlan) -> str:
    recomputing = ", with its activations recomputed" if plan["checkpointing"] else ""
    text = (
        f"A fit on prompts of up to {plan['length']:,} tokens needs about {plan['memory_gb']:.1f} GB in each process, "
        f"in {plan['dtype']}{recomputing}."
    )
    if plan["seconds"] is None or plan["fit_seconds"] is None:
        return f"{text} The weights alone do not fit here, so nothing was timed."
    return (
        f"{text} It takes about {duration(plan['fit_seconds'])}, and the whole fix about {duration(plan['seconds'])} "
        "until the first look of the proof."
    )


def table(summary: FixSummary, rows: Sequence[Row]) -> Iterator[Row]:
    """Give one row for each prompt and each candidate that was judged on it."""
    for row in retrieval.table(summary, rows):
        shared = {key: value for key, value in PLAIN.read(row).items() if key != "candidates"}
        for column in columns_in(row):
            if {"score", "loss"} & (own := column.read(row)).keys():
                name = summary["settings"]["chosen"] if column.name == "after" else column.name
                has_own_reply = column.name != "none" and "reply" in own
                kept = {key: value for key, value in shared.items() if not (has_own_reply and key in _OF_THE_REPLY)}
                yield {"candidate": name, **kept, **own}


def _files(summary: FixSummary) -> dict[str, str]:
    def figures(one: Fields) -> list[float | None]:
        change = one.get("change", {})
        low, high = change.get("overall_interval", [None, None])
        return [one.get("overall"), change.get("overall"), low, high, one.get("cost", {}).get("ratio")]

    rows = [[name, *figures(one), one["ruled_out"]] for name, one in summary["candidates"].items()]
    files = {"candidates.csv": as_csv(["candidate", "accuracy", "gain", "low", "high", "cost", "ruled_out"], rows)}
    if depths := summary.get("positions"):
        columns = range(1, len(depths) + 1), depths, summary["before"]["accuracy"], summary["after"]["accuracy"]
        files["accuracy.csv"] = as_csv(["slot", "depth", "before", "after"], zip(*columns, strict=True))
    return files


def _verdict(summary: FixSummary) -> list[str]:
    chosen, before, after, harm = summary["chosen"], summary["before"], summary["after"], summary["harm"]
    caveats = (
        ["The ranking was simulated, so a real retriever's may give another result."]
        if summary.get("simulated")
        else []
    )
    ending = [*caveats, *slots.labelling(summary), *stopping.sentences(summary, "The proof")]
    if chosen == "none":
        accuracy = f"Accuracy on the test trials is {inline(before, 'overall', '.0%')}."
        return [
            f"No change: no correction was shown to help{' within the bounds on harm' if harm else ''}.",
            *([] if order.is_unlabelled(summary) else [accuracy]),
            *([f"{before['changed']:.0%} of the answers change with the order."] if before.get("changed") else []),
            *_rejections(summary),
            *(
                ["More --trials extend this run, and can show a smaller gain."]
                if summary.get("stopped") == "trials"
                else []
            ),
            *ending,
        ]
    low, high = summary["change"]["overall_interval"]
    effect = "raises accuracy on" if low > 0 else "lowers accuracy on" if high < 0 else "shows no clear gain on"
    headline = f"The correction {chosen} {effect} the test trials."
    if summary.get("as_good"):
        headline = (
            f"The correction {chosen} is as good and cheaper: it saves {1 - summary['cost']['ratio']:.0%} of the "
            f"prompt tokens, and the test trials rule out a loss of {100 * MARGIN:.0f} points or more."
        )
    if summary.get("steadier"):
        headline = f"With the correction {chosen}, fewer answers change with the order on the test trials."
    sentences = [
        headline,
        f"It {METHODS.get(chosen, 'is not known to this version')}.",
        f"Accuracy goes from {before['overall']:.0%} to {after['overall']:.0%}, a change of "
        f"{points(summary['change'], 'overall')}.",
    ]
    if "worst" in summary["change"] and not order.is_unlabelled(summary):
        sentences.append(f"In the worst slot it goes from {before['worst']:.0%} to {after['worst']:.0%}.")
    at = 2 if summary.get("steadier") else len(sentences)
    sentences[at:at] = order.sentences(summary)
    if harm:
        sentences += _harm_sentences(harm)
    else:
        sentences.append(f"A question then takes {summary['cost']['ratio']:.2f} times the prompt tokens.")
    checkpoint = " The corrected checkpoint is in the folder model." if summary["exported"] else ""
    return [*sentences, *ending, f"The correction is saved in the folder corrections/{chosen}.{checkpoint}"]


def _harm_sentences(harm: Fields) -> Iterator[str]:
    yield f"The loss on ordinary text changes by {number(harm['loss_change'], '+.2%')}."
    for skill, figure in SKILLS.items():
        if skill in harm:
            yield f"{figure.capitalize()} goes from {harm[f'{skill}_before']:.0%} to {harm[skill]:.0%}."


def _rejections(summary: FixSummary) -> Iterator[str]:
    candidates = {name: one for name, one in summary["candidates"].items() if name != "none"}
    for name, one in sorted(candidates.items(), key=lambda item: "proof" not in item[1]):
        sentence = f"{name} was not chosen: {one['ruled_out']}."
        if (proof := one.get("proof")) and order.is_unlabelled(summary):
            sentence += f" The share of answers that stay the same changes by {points(proof['change'], 'steady')}."
        elif proof:
            least, most = proof["change"]["overall_interval"]
            gain = f"a gain of more than {parts.most_points(most)}" if most > 0 else "any gain"
            sentence += (
                f" On {proof['trials']:,} test questions it changes accuracy by {points(proof['change'], 'overall')}"
                f"{'' if least > 0 else f', which rules out {gain}'}."
            )
        yield sentence


def proof_section(summary: FixSummary) -> Section:
    sides = {"before": summary["before"]}
    if is_changed := summary["chosen"] != "none":
        sides["after"] = summary["after"]
    lines, names = _curves(summary, sides)
    rows = [
        [
            name,
            *(with_interval(slots.at_slot(side, "accuracy", slot), "accuracy", ".0%") for side in sides.values()),
            "",
        ]
        for slot, name in enumerate(names)
    ]
    for name, title in _FIGURES.items():
        if name in summary["change"] and name in summary["before"]:
            rows.append(
                [title, *(slots.figure(side, name) for side in sides.values()), in_points(summary["change"], name)]
            )
    header, width = ["", *map(str.capitalize, sides), "Change, points"], None if is_changed else -1
    blocks: list[Block] = [
        Figure("accuracy", f"Accuracy on the test trials{parts.with_bounds([lines], 'intervals')}.", [lines]),
        Table(header[:width], [row[:width] for row in rows], "Accuracy on the test trials", in_terminal=True),
    ]
    if order.is_unlabelled(summary):
        blocks = order.blocks(summary, sides)
    if is_changed:
        blocks.append(_harm(summary["harm"]) if summary["harm"] else Verbatim("How to apply it", _usage(summary)))
    else:
        harms = {name: one.get("proof", one).get("harm") for name, one in summary["candidates"].items()}
        blocks += (_harm(harm, f" from {name}") for name, harm in harms.items() if harm and name != "none")
    return Section("Before and after", blocks)


def _curves(summary: FixSummary, sides: dict[str, Side]) -> tuple[Lines, list[str]]:
    """Give the figure, and a name for each of its points."""
    depths = summary.get("positions")
    series = [slots.curve(side, "accuracy", name, depths) for name, side in sides.items()]
    if depths:
        return Lines(series, slots.DEPTH, "accuracy", y_range=slots.SHARES), [f"Depth {depth:.0%}" for depth in depths]
    if ranks := summary.get("ranks"):
        axis, ticks = f"rank of the relevant {summary['noun']} before any change", [one["rank"] for one in ranks]
        names = [f"Ranked {one['rank']} ({one['trials']:,} trials)" for one in ranks]
        return Lines(series, axis, "accuracy", y_range=slots.SHARES, x_ticks=ticks), names
    return slots.by_letter(summary, series, "accuracy"), [f"Right at {label}" for label in summary["labels"]]


def _harm(harm: Fields, source: str = "") -> Table:
    rows = [
        ["Loss on text", number(harm["loss_before"]), number(harm["loss"]), with_interval(harm, "loss_change", "+.2%")],
        ["KL on text, nats", "", with_interval(harm, "kl", ".4f"), ""],
        *(
            [title, f"{harm[f'{skill}_before']:.0%}", f"{harm[skill]:.0%}", in_points(harm, f"{skill}_change")]
            for skill, title in _SKILL_TITLES.items()
            if skill in harm
        ),
        ["Drift of replies", "", f"{harm['drift']:.0%}", ""],
    ]
    return Table(["", "Before", "After", "Change"], rows, f"Harm to the model{source}. {_HARM}", in_terminal=True)


def _usage(summary: FixSummary) -> str:
    more = ", question=question, model=model, tokenizer=tokenizer" if summary["chosen"] == "attention" else ""
    use = f'context = "\\n".join(correction.arrange(documents{more}))\n'
    use += "context = correction.lead(question, context) + context"
    if summary["settings"]["task"] == "tools":
        use = "tools = correction.arrange(tools, question=request)"
    if summary["settings"]["task"] == "chat":
        use = 'message = correction.lead(message, "\\n".join(earlier_messages_of_the_user)) + message'
    if "labels" in summary:
        use = "index = correction.choose(options, ask)  # ask(options) shows them to the model in that order"
    return f'correction = posbias.corrections.load("FOLDER/corrections/{summary["chosen"]}")\n{use}'


def _candidates(summary: FixSummary) -> Section:
    def cells(name: str, one: Fields) -> dict[str, str]:
        row = {"Candidate": f"{name} (chosen)" if name == summary["chosen"] else name}
        row["Agreement" if order.is_unlabelled(summary) else "Mean"] = f"{one['overall']:.0%}"
        if len({other.get("trials") for other in summary["candidates"].values()} - {None}) > 1:
            row["Trials"] = f"{one['trials']:,}"
        if "ranks" not in summary and not order.is_unlabelled(summary):
            row["Worst"] = f"{one['worst']:.0%}"
        if name != "none":
            row["Gain, points"] = in_points(one["change"], "steady" if order.is_unlabelled(summary) else "overall")
        if "changed" in one:
            row["Changes with order"] = number(one["changed"], ".0%")
        if any(other.get("ties") for other in summary["candidates"].values()):
            row["Ties"] = number(one["ties"], ".0%")
        if name != "none" and (harm := one.get("harm")):
            row["Text loss"], row["Reading, points"] = (
                number(harm["loss_change"], "+.2%"),
                in_points(harm, "reading_change"),
            )
        elif name != "none":
            row["Cost"] = f"{one['cost']['ratio']:.2f}×"
        return row

    candidates = summary["candidates"]
    rows = [cells(name, one) for name, one in candidates.items() if "overall" in one]
    header = list(dict.fromkeys(title for row in reversed(rows) for title in row))
    caption = "The candidates on the validation trials, which are used only for ranking them"
    if not summary.get("has_validation", True):
        caption = "The candidates on the trials of the proof"
    blocks: list[Block] = [Table(header, [[row.get(title, "") for title in header] for row in rows], caption, True)]
    for name, one in candidates.items():
        if name in METHODS:
            blocks.append(f"{name} {METHODS[name]}." + (f" But {one['ruled_out']}." if one["ruled_out"] else ""))
    return Section("Candidates", blocks)
