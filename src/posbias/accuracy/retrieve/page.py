"""The report of `posbias retrieve`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from posbias.accuracy import measures, slots, stopping
from posbias.accuracy.figures import GAP_WORTH_KNOWING
from posbias.accuracy.retrieve import page_limits as limits
from posbias.accuracy.retrieve import page_picks as picks
from posbias.accuracy.retrieve.page_replies import disagreement, reply_sections
from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.render import parts
from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Series, Table, Verbatim
from posbias.render.parts import inline, number, plan_sentence, points, with_bounds, with_interval
from posbias.render.tables import as_csv
from posbias.runs.storage.rows import plain_fields
from posbias.schema import Fields, Row

_METHOD = (
    "The relevant item moves through the slots among the same others, with the same trials at each slot "
    "(Lost in the Middle, arXiv 2307.03172). A depth of 0% is the first item, and 100% is the last. "
    "Brackets are 95% intervals, which allow for questions that share a context. The p-value comes from shuffling "
    "each trial's scores among the slots."
)
_FEWEST_SLOTS_TO_RANK = 8
_GAPS = ("u-shaped", "primacy", "recency", "uneven")
_HEADLINES = {
    "u-shaped": "U-shaped: the model finds the item better at both ends than in the middle.",
    "primacy": "Primacy: the model finds the item better at the start than at the end.",
    "recency": "Recency: the model finds the item better at the end than at the start.",
    "uneven": "Accuracy depends on position, without favouring one end or both.",
    "no difference": "These trials show no difference in accuracy between positions.",
    "fails everywhere": "The model fails everywhere, so accuracy says nothing about position.",
    "succeeds everywhere": "The model succeeds everywhere, so accuracy shows no bias at this size. Try longer prompts.",
    "unscored": "Too many requests failed or were filtered to say anything about position.",
}


def page(summary: RetrieveSummary) -> Page:
    settings = summary["settings"]
    has_letters = "labels" in summary
    title = f"{'Order bias' if has_letters else 'Retrieval by position'} in {settings['model']}"
    how = f"{picks.METHOD if has_letters else _METHOD}{stopping.method(summary)} {_decoding(settings)}"
    method = parts.method_section(summary, how.strip())
    if summary.get("dry_run"):
        return Page(title, "Dry run: nothing was sent", [plan_sentence(summary["plan"])], [method], summary["warnings"])
    sections = [picks.section(summary) if has_letters else _by_position(summary)]
    if len(summary.get("by_distance", ())) > 1:
        sections.append(_by_distance(summary))
    if "by_kind" in summary:
        sections.append(_by_kind(summary))
    if "influence" in summary:
        sections.append(_influence(summary))
    sections += [*reply_sections(summary), method]
    subtitle = f"Task {settings['task']}, {slots.trials(summary)}, {_size(summary)}"
    files = {"accuracy.csv": _csv(summary)}
    verdict = [*limits.length_sentences(summary), *_verdict(summary), *stopping.sentences(summary, "The run")]
    verdict += slots.labelling(summary)
    page = Page(title, subtitle, verdict, sections, summary["warnings"], None, files, _next_step(summary))
    return measures.reworded(page, summary)


def _decoding(settings: Fields) -> str:
    if "function" in settings:
        return ""
    return "Decoding is greedy." if settings.get("greedy", True) else "Decoding was not greedy."


def _next_step(summary: RetrieveSummary) -> Verbatim | None:
    entries = [summary, *summary["by_length"], *summary.get("by_distance", ()), *summary.get("by_kind", ())]
    has_gap = any(entry.get("verdict", {}).get("shape") in _GAPS for entry in entries)
    is_swayed = min(summary.get("picks_p_value", 1), summary.get("distance_p_value", 1)) <= stopping.level_of(summary)
    is_swayed |= (summary.get("changed_interval", [0])[0] or 0) > GAP_WORTH_KNOWING
    if "fix_command" not in summary or not (has_gap or is_swayed or limits.loses_to_context(summary)):
        return None
    return Verbatim("Run this to try corrections, and to prove one on separate trials:", summary["fix_command"])


def _size(summary: RetrieveSummary) -> str:
    size = f"on average {summary['prompt_tokens']:,.0f} tokens"
    size += " (estimated)" if summary["settings"].get("tokens_estimated") else ""
    served = summary.get("server_tokens")
    return size + (f"; the server counted {served['mean_prompt']:,.0f}" if served else "")


def _csv(summary: RetrieveSummary) -> str:
    """Accuracy by slot, and with several lengths also by length and slot."""
    entries = [("all", summary), *((entry["length"], entry) for entry in summary["by_length"])]
    rows = [
        [length, slot + 1, depth, entry["accuracy"][slot], *entry["accuracy_interval"][slot]]
        for length, entry in (entries if len(entries) > 2 else entries[:1])
        for slot, depth in enumerate(summary["positions"])
    ]
    return as_csv(["length", "slot", "depth", summary.get("measure", "accuracy"), "low", "high"], rows)


def _extremes(summary: Fields, name: str, form: str) -> str:
    values = np.array(summary[name], dtype=np.float64)
    ends = (int(values.argmax()), int(values.argmin()))
    best, worst = (f"{number(values[slot], form)} at {slots.slot_name(summary, slot)}" for slot in ends)
    return f"from {best} to {worst}"


def _verdict(summary: RetrieveSummary) -> list[str]:
    shape = summary["verdict"]["shape"]
    if "prompt_cut" in summary["counts"]:
        return ["No verdict: the server cut the prompts short, so the model never saw all of them."]
    if "labels" in summary:
        return picks.verdict(summary)
    sentences = [
        _HEADLINES[shape].replace(
            "the item", f"the {summary.get('noun', 'item')}{'s' if 'by_distance' in summary else ''}"
        )
    ]
    if (most := summary.get("gap_ruled_out")) is not None:
        ruled_out = f"The trials rule out a gap of more than {parts.most_points(most)} between the slots."
        sentences.append(ruled_out if most < 1 else "The trials are too few to rule out a gap of any size.")
    if shape != "unscored":
        if "overall" in summary:
            sentences.append(
                f"Overall accuracy is {inline(summary, 'overall', '.0%')}, "
                f"and in the worst slot {inline(summary, 'worst', '.0%')}."
            )
        if summary["gap"]:
            sentences += [
                f"Accuracy goes {_extremes(summary, 'accuracy', '.0%')}.",
                f"That is a gap of {points(summary, 'gap', '.0f')} (p = {summary['p_value']:.2g}).",
            ]
        sentences += limits.baseline_sentences(summary)
        if no_call := summary.get("no_call"):
            sentences.append(f"No tool is called in {no_call:.0%} of the replies.")
        distance = _distance_sentence(summary)
        is_the_finding = shape == "no difference" and summary.get("distance_p_value", 1) <= stopping.level_of(summary)
        sentences = [*distance, *sentences] if is_the_finding else [*sentences, *distance]
    if "log_probability" in summary:
        p = summary["log_probability_p_value"]
        finding = (
            f"depends on position, {_extremes(summary, 'log_probability', '.2f')}"
            if p <= stopping.level_of(summary)
            else "shows no difference"
        )
        sentences.append(f"The log-probability of the right answer {finding} (p = {p:.2g}).")
    return [*sentences, *_agreement(summary), *disagreement(summary)]


def _distance_sentence(summary: RetrieveSummary) -> list[str]:
    if len(entries := summary.get("by_distance", [])) < 2:
        return []
    near, far = (f"{number(e['overall'], '.0%')} with {e['between']:,.0f}" for e in (entries[0], entries[-1]))
    p = summary["distance_p_value"]
    finding = (
        "The distance between the facts matters"
        if p <= stopping.level_of(summary)
        else "These trials show no effect of the distance"
    )
    return [f"{finding}: accuracy is {near} other facts between them, and {far} (p = {p:.2g})."]


def _agreement(summary: RetrieveSummary) -> list[str]:
    found = summary.get("agreement", {})
    names = {"accuracy": "accuracy", "log_probability": "the log-probability"}
    known = [f"{inline(found, key, '.2f')} with {name}" for key, name in names.items() if found.get(key) is not None]
    if not known or len(summary["positions"]) < _FEWEST_SLOTS_TO_RANK:
        return []
    return [f"Across the slots, the rank correlation of influence is {', and '.join(known)}."]


def _by_position(summary: RetrieveSummary) -> Section:
    def cell(name: str, slot: int, form: str) -> str:
        return with_interval(slots.at_slot(summary, name, slot), name, form)

    local, counts, depths = "log_probability" in summary, summary["counts"], summary["positions"]
    apart = [name for name in counts if name not in ("correct", "wrong") and any(counts[name])]
    rows = [
        [
            slots.slot_name(summary, slot),
            f"{summary['token_positions'][slot]:,.0f}",
            cell("accuracy", slot, ".0%"),
            *([cell("log_probability", slot, ".2f")] if local else []),
            *(str(counts[name][slot]) for name in apart),
        ]
        for slot in range(len(depths))
    ]
    header = [
        "Slot",
        "At token",
        "Accuracy",
        *(["Log-probability"] if local else []),
        *(n.replace("_", " ").capitalize() for n in apart),
    ]
    curves = [slots.curve(summary, "accuracy", "accuracy", depths), *limits.baseline_lines(summary)]
    accuracy = Lines(curves, slots.DEPTH, "accuracy", y_range=slots.SHARES)
    blocks: list[Block] = [
        Figure("accuracy", f"Accuracy by position{with_bounds([accuracy], 'intervals')}.", [accuracy]),
        Table(header, rows, "By position", in_terminal=True),
    ]
    if served := summary.get("server_tokens"):
        blocks.append(
            f"By the server's own count, {served['requests']:,} requests took {served['prompt']:,} prompt tokens "
            f"and {served['reply']:,} new ones."
        )
    if local:
        lines = Lines(
            [slots.curve(summary, "log_probability", "log-probability", depths)], slots.DEPTH, "log-probability"
        )
        blocks.append(
            Figure("log_probability", "The log-probability of the right answer as the start of the reply.", [lines])
        )
    if len(by_length := summary["by_length"]) > 1:
        caption = "Accuracy by depth and length. The curves above pool the lengths."
        blocks += _by_depth(summary, {f"{e['length']:,}": e for e in by_length}, "length", "tokens", caption)
    return Section("By position", blocks)


def _by_distance(summary: RetrieveSummary) -> Section:
    entries = {f"{entry['between']:,.0f} ({entry['distance']:.0%})": entry for entry in summary["by_distance"]}
    caption = (
        "Accuracy by the depth of the chain and by the number of other facts inside it. At depth 0% its first fact "
        "opens the context, and at 100% its last fact ends it. The curves above pool the distances."
    )
    return Section("By distance", _by_depth(summary, entries, "distance", "facts in between", caption))


def _by_kind(summary: RetrieveSummary) -> Section:
    rows = [
        [entry["kind"].capitalize(), *(number(one, ".0%") for one in entry["accuracy"]), entry["verdict"]["shape"]]
        for entry in summary["by_kind"]
    ]
    header = ["", *(f"depth {depth:.0%}" for depth in summary["positions"]), "Verdict"]
    return Section("By kind", [Table(header, rows, "Accuracy by kind and depth", True)])


def _by_depth(
    summary: RetrieveSummary, entries: Mapping[str, Fields], name: str, unit: str, caption: str
) -> list[Block]:
    half, values = 50 / (len(summary["positions"]) - 1), [entry["accuracy"] for entry in entries.values()]
    heat = Heat(values, slots.DEPTH, unit, "accuracy", "", (-half, 100 + half), list(entries), value_range=(0, 1))
    rows = [
        [tick, *(number(a, ".0%") for a in entry["accuracy"]), entry.get("verdict", {}).get("shape", "")]
        for tick, entry in entries.items()
    ]
    header = [unit.capitalize(), *(f"depth {depth:.0%}" for depth in summary["positions"]), "Verdict"]
    return [Figure(f"depth_by_{name}", caption, [heat]), Table(header, rows, f"Accuracy by {name} and depth", True)]


def _influence(summary: RetrieveSummary) -> Section:
    profile, band = np.array(summary["profiles"]["gradient"], dtype=np.float64), summary["bands"].get("gradient")
    x, axis = 100 * (np.arange(len(profile)) + 0.5) / len(profile), "position in the final prompt (%)"
    low, high = (np.array(band[side], dtype=np.float64) * len(profile) if band else None for side in ("low", "high"))
    at_items = slots.curve(summary, "influence", "influence at the item's slots", summary["item_positions"])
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
            [slots.curve(summary, "accuracy", "accuracy", summary["item_positions"])],
            axis,
            "accuracy",
            y_range=slots.SHARES,
            x_range=(0, 100),
        ),
    ]
    of_answer = summary["settings"].get("influence_target") == "answer"
    target = "the right answer, in the model's own wording" if of_answer else "the reply's first token"
    caption = f"The influence on {target}, in the first {summary['influence_prompts']} prompts, above the accuracy."
    blocks: list[Block] = [Figure("influence", caption, panels), parts.NOT_ACCURACY]
    if not _agreement(summary):
        blocks.append("For a correlation of the two, pass at least 8 --influence-trials and 8 --positions.")
    return Section("Influence beside accuracy", blocks)


def table(summary: Fields, rows: Sequence[Row]) -> Iterator[Row]:
    for row in map(plain_fields, rows):
        yield {"trial": row.pop("document"), **{k: v for k, v in row.items() if k not in ("index", "span")}}
