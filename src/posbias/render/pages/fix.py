"""The report of `posbias fix`."""

from posbias.render import parts, prompt_fix, slots
from posbias.render.page import Block, Figure, Lines, Page, Section, Table
from posbias.render.parts import in_points, number, plan_sentence, with_interval
from posbias.render.tables import as_csv
from posbias.schema.fix import FixSummary
from posbias.schema.parts import Fields

_METHOD = (
    "Corrections are fitted on one set of trials and chosen on a second. The figures before and after come from a "
    "third, which was used for nothing else. Decoding is greedy. Brackets are 95% intervals. Changes are paired "
    "by trial, and allow for picking the worst and the best slot."
)
_ACCURACY = "Accuracy on the test trials. The gap is the accuracy of the best slot minus that of the worst."
_HARM = (
    "Harm to the model. KL is how far its predictions of ordinary text move. Drift is the share of words that changed "
    "in its replies to reading questions."
)
_FIGURES = {"worst": "Worst slot", "overall": "Mean", "gap": "Gap, points"}


def page(summary: FixSummary) -> Page:
    settings = summary["settings"]
    if summary.get("dry_run"):
        title, verdict = f"Fixing the prompt of {settings['model']}", [plan_sentence(summary["plan"])]
        return Page(title, "Dry run: nothing was sent", verdict, [parts.method_section(summary)], summary["warnings"])
    if summary.get("by_prompt"):
        return prompt_fix.page(summary)
    subtitle = (
        f"Proved on the task {settings['task']}: {slots.trials(summary)}, "
        f"on average {summary['prompt_tokens']:,.0f} tokens"
    )
    rows = zip(
        range(1, 1 + len(summary["positions"])),
        summary["positions"],
        *(summary[s]["accuracy"] for s in ("before", "after")),
        strict=True,
    )
    return Page(
        f"Fixing the position bias of {settings['model']}",
        subtitle,
        _verdict(summary),
        [_proof(summary), _candidates(summary), parts.method_section(summary, _METHOD)],
        summary["warnings"],
        files={"accuracy.csv": as_csv(["slot", "depth", "before", "after"], rows)},
    )


def _verdict(summary: FixSummary) -> list[str]:
    chosen, before, after, harm = summary["chosen"], summary["before"], summary["after"], summary["harm"]
    if chosen == "none" or harm is None:
        reasons = [
            f"{name} was not chosen: {c['ruled_out']}." for name, c in summary["candidates"].items() if c["ruled_out"]
        ]
        accuracy = f"The mean accuracy is {before['overall']:.0%}, and that of the worst slot {before['worst']:.0%}."
        return ["No change: no correction was shown to help within the bounds on harm.", accuracy, *reasons]
    checkpoint = " The corrected checkpoint is in the folder model." * summary["exported"]
    return [
        slots.finding(summary),
        f"Accuracy in the worst slot goes from {before['worst']:.0%} to {after['worst']:.0%}, and the mean of all "
        f"slots from {before['overall']:.0%} to {after['overall']:.0%}.",
        f"The loss on ordinary text changes by {number(harm['loss_change'], '+.2%')}. Accuracy on reading questions "
        f"goes from {harm['reading_before']:.0%} to {harm['reading']:.0%}.",
        f"The correction is saved in the folder corrections/{chosen}.{checkpoint}",
    ]


def _proof(summary: FixSummary) -> Section:
    sides = slots.sides(summary)
    series = [slots.curve(found, "accuracy", side, summary["positions"]) for side, found in sides.items()]
    lines = Lines(series, slots.DEPTH, "accuracy", y_range=slots.SHARES)
    blocks: list[Block] = [Figure("accuracy", "Accuracy by position on the test trials, with 95% intervals.", [lines])]
    if len(sides) > 1 and (harm := summary["harm"]):
        rows = [
            [title, *(slots.figure(sides[side], name) for side in sides), in_points(summary["change"], name)]
            for name, title in _FIGURES.items()
        ]
        costs = [
            [
                "Loss on text",
                number(harm["loss_before"]),
                number(harm["loss"]),
                with_interval(harm, "loss_change", "+.2%"),
            ],
            ["KL on text, nats", "", with_interval(harm, "kl", ".4f"), ""],
            [
                "Reading accuracy (change in points)",
                f"{harm['reading_before']:.0%}",
                f"{harm['reading']:.0%}",
                in_points(harm, "reading_change"),
            ],
            ["Drift of replies", "", f"{harm['drift']:.0%}", ""],
        ]
        blocks += [
            Table(["", "Before", "After", "Change, points"], rows, _ACCURACY, in_terminal=True),
            Table(["", "Before", "After", "Change"], costs, _HARM, in_terminal=True),
        ]
    return Section("Before and after", blocks)


def _candidates(summary: FixSummary) -> Section:
    def cells(found: Fields) -> list[str]:
        accuracy = [number(found.get(name), ".0%") for name in ("worst", "overall")]
        if "harm" not in found:
            return [*accuracy, "", "", ""]
        harm = found["harm"]
        return [
            *accuracy,
            in_points(found["change"], "overall"),
            number(harm["loss_change"], "+.2%"),
            in_points(harm, "reading_change"),
        ]

    candidates = summary["candidates"]
    rows = [[name + " (chosen)" * (name == summary["chosen"]), *cells(found)] for name, found in candidates.items()]
    header = ["Candidate", "Worst", "Mean", "Gain, points", "Text loss", "Reading, points"]
    reasons = [
        f"{name} is ruled out: {found['ruled_out']}." for name, found in candidates.items() if found["ruled_out"]
    ]
    return Section(
        "Candidates",
        [
            Table(header, rows, "The candidates on the validation trials, which are used only for choosing", True),
            *reasons,
        ],
    )
