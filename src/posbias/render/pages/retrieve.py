"""The report of `posbias retrieve`."""

import numpy as np

from posbias.render import parts
from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Series, Summary, Table
from posbias.render.parts import number, with_interval
from posbias.render.replies import disagreement, reply_sections
from posbias.render.tables import as_csv

_METHOD = (
    "The relevant item moves through the slots while all else stays, with the same trials at each slot, and decoding "
    "is greedy (Lost in the Middle, arXiv 2307.03172). Depth runs from the first item to the last. Brackets are 95% "
    "intervals. The p-value comes from shuffling each trial's scores among the slots."
)
_FEWEST_SLOTS_TO_RANK = 8
_HEADLINES = {
    "u-shaped": "U-shaped: the model finds the item better at both ends than in the middle.",
    "primacy": "Primacy: the model finds the item better at the start than at the end.",
    "recency": "Recency: the model finds the item better at the end than at the start.",
    "uneven": "Accuracy depends on position, without favouring one end or both.",
    "no difference": "These trials show no difference in accuracy between positions. More trials could.",
    "fails everywhere": "The model fails everywhere, so accuracy says nothing about position. Try shorter prompts.",
    "succeeds everywhere": "The model succeeds everywhere, so accuracy shows no bias at this size. Try longer prompts.",
    "unscored": "Too many replies failed, were empty or were cut off to say anything about position.",
}
_DEPTH = "depth of the item (%)"


def plan_sentence(plan: Summary) -> str:
    tokens = f"an estimated {plan['prompt_tokens']:,}" if plan["estimated"] else f"{plan['prompt_tokens']:,}"
    return (
        f"{plan['requests']:,} requests, with {tokens} prompt tokens and at most {plan['most_new_tokens']:,} new ones."
    )


def page(summary: Summary) -> Page:
    settings = summary["settings"]
    title, method = f"Retrieval by position in {settings['model']}", parts.method_section(summary, _METHOD)
    if summary.get("dry_run"):
        return Page(title, "Dry run: nothing was sent", [plan_sentence(summary["plan"])], [method], summary["warnings"])
    sections = [_by_position(summary)]
    if "influence" in summary:
        sections.append(_influence(summary))
    sections += [*reply_sections(summary), method]
    subtitle = (
        f"Task {settings['task']}, {summary['trials']:,} trials at {settings['positions']} positions, {_size(summary)}"
    )
    return Page(
        title, subtitle, _verdict(summary), sections, summary["warnings"], files={"accuracy.csv": _csv(summary)}
    )


def _size(summary: Summary) -> str:
    size = f"on average {summary['prompt_tokens']:,.0f} tokens"
    size += " (estimated)" if summary["settings"].get("tokens_estimated") else ""
    served = summary.get("server_tokens")
    return size + (f"; the server counted {served['mean_prompt']:,.0f}" if served else "")


def _csv(summary: Summary) -> str:
    """Accuracy by slot, and with several lengths also by length and slot."""
    entries = [("all", summary), *((entry["length"], entry) for entry in summary["by_length"])]
    rows = [
        [length, slot + 1, depth, entry["accuracy"][slot], *entry["accuracy_interval"][slot]]
        for length, entry in (entries if len(entries) > 2 else entries[:1])
        for slot, depth in enumerate(summary["positions"])
    ]
    return as_csv(["length", "slot", "depth", "accuracy", "low", "high"], rows)


def _extremes(summary: Summary, name: str, form: str) -> str:
    values = np.array(summary[name], dtype=np.float64)
    best, worst = (
        f"{number(values[k], form)} at depth {summary['positions'][k]:.0%}" for k in (values.argmax(), values.argmin())
    )
    return f"from {best} to {worst}"


def _inline(values: Summary, name: str, form: str) -> str:
    return with_interval(values, name, form).replace("\n", " ")


def _verdict(summary: Summary) -> list[str]:
    shape = summary["verdict"]["shape"]
    if "prompt_cut" in summary["counts"]:
        return ["No verdict: the server cut the prompts short, so the model never saw all of them."]
    sentences = [_HEADLINES[shape]]
    if shape != "unscored":
        if "overall" in summary:
            sentences.append(
                f"Overall accuracy is {_inline(summary, 'overall', '.0%')}, "
                f"and in the worst slot {_inline(summary, 'worst', '.0%')}."
            )
        if summary["gap"]:
            sentences.append(
                f"Accuracy goes {_extremes(summary, 'accuracy', '.0%')}: "
                f"a gap of {_inline(summary, 'gap', '.0%')}, with p = {summary['p_value']:.2g}."
            )
    if "log_probability" in summary:
        p = summary["log_probability_p_value"]
        finding = (
            f"depends on position, {_extremes(summary, 'log_probability', '.2f')}"
            if p <= 0.05
            else "shows no difference"
        )
        sentences.append(f"The log-probability of the right answer {finding} (p = {p:.2g}).")
    return [*sentences, *_agreement(summary), *disagreement(summary)]


def _agreement(summary: Summary) -> list[str]:
    found = summary.get("agreement", {})
    names = {"accuracy": "accuracy", "log_probability": "the log-probability"}
    known = [f"{_inline(found, key, '.2f')} with {name}" for key, name in names.items() if found.get(key) is not None]
    if not known or len(summary["positions"]) < _FEWEST_SLOTS_TO_RANK:
        return []
    return [f"Across the slots, the rank correlation of influence is {', and '.join(known)}."]


def _curve(summary: Summary, name: str, label: str, x: list[float] | None = None) -> Series:
    low, high = np.array(summary[f"{name}_interval"], dtype=np.float64).T
    return Series(label, summary[name], 100 * np.array(x or summary["positions"]), low, high, "points")


def _by_position(summary: Summary) -> Section:
    def cell(name: str, slot: int, form: str) -> str:
        return with_interval({key: summary[key][slot] for key in (name, f"{name}_interval")}, name, form)

    local, counts = "log_probability" in summary, summary["counts"]
    apart = [name for name in counts if name not in ("correct", "wrong") and any(counts[name])]
    rows = [
        [
            f"{depth:.0%}",
            f"{summary['token_positions'][slot]:,.0f}",
            cell("accuracy", slot, ".0%"),
            *([cell("log_probability", slot, ".2f")] if local else []),
            *(str(counts[name][slot]) for name in apart),
        ]
        for slot, depth in enumerate(summary["positions"])
    ]
    header = [
        "Depth",
        "Token",
        "Accuracy",
        *["Log-probability"] * local,
        *(n.replace("_", " ").capitalize() for n in apart),
    ]
    accuracy = Lines([_curve(summary, "accuracy", "accuracy")], _DEPTH, "accuracy", y_range=(-0.03, 1.03))
    has_intervals = any(low is not None for low, _ in summary["accuracy_interval"])
    blocks: list[Block] = [
        Figure("accuracy", f"Accuracy by position{', with 95% intervals' * has_intervals}.", [accuracy]),
        Table(header, rows, "By position", in_terminal=True),
    ]
    if served := summary.get("server_tokens"):
        blocks.append(
            f"By the server's own count, {served['requests']:,} requests took {served['prompt']:,} prompt tokens "
            f"and {served['reply']:,} new ones."
        )
    if local:
        lines = Lines([_curve(summary, "log_probability", "log-probability")], _DEPTH, "log-probability")
        blocks.append(
            Figure("log_probability", "The log-probability of the right answer as the start of the reply.", [lines])
        )
    if len(by_length := summary["by_length"]) > 1:
        half = 50 / (len(summary["positions"]) - 1)
        ticks = [f"{entry['length']:,}" for entry in by_length]
        heat = Heat(
            [e["accuracy"] for e in by_length],
            _DEPTH,
            "tokens",
            "accuracy",
            "",
            (-half, 100 + half),
            ticks,
            value_range=(0, 1),
        )
        rows = [
            [tick, *(number(a, ".0%") for a in entry["accuracy"]), entry.get("verdict", {}).get("shape", "")]
            for tick, entry in zip(ticks, by_length, strict=True)
        ]
        blocks += [
            Figure("depth_by_length", "Accuracy by depth and length. The curves above pool the lengths.", [heat]),
            Table(
                ["Tokens", *(f"{depth:.0%}" for depth in summary["positions"]), "Verdict"],
                rows,
                "Accuracy by length and depth",
                True,
            ),
        ]
    return Section("By position", blocks)


def _influence(summary: Summary) -> Section:
    profile, band = np.array(summary["profiles"]["gradient"], dtype=np.float64), summary["bands"].get("gradient")
    x, axis = 100 * (np.arange(len(profile)) + 0.5) / len(profile), "position in the final prompt (%)"
    low, high = (np.array(band[side], dtype=np.float64) * len(profile) if band else None for side in ("low", "high"))
    at_items = _curve(summary, "influence", "influence at the item's slots", summary["item_positions"])
    panels = [
        Lines(
            [Series("influence", profile * len(profile), x, low, high), at_items],
            axis,
            "density",
            log_y=True,
            level=1,
            x_range=(0, 100),
        ),
        Lines(
            [_curve(summary, "accuracy", "accuracy", summary["item_positions"])],
            axis,
            "accuracy",
            y_range=(-0.03, 1.03),
            x_range=(0, 100),
        ),
    ]
    of_answer = summary["settings"].get("influence_target") == "answer"
    target = "the right answer, in the model's own wording" if of_answer else "the reply's first token"
    caption = f"The influence on {target}, in the first {summary['influence_prompts']} prompts, above the accuracy."
    blocks: list[Block] = [Figure("influence", caption, panels), parts.NOT_ACCURACY]
    if not _agreement(summary):
        blocks.append("A correlation of the two needs 8 --influence-trials and 8 --positions, and curves that vary.")
    return Section("Influence beside accuracy", blocks)
