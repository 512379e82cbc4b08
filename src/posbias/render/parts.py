"""Pieces that the pages of several commands share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from posbias.errors import counted
from posbias.render.page import Lines, Section, Series, Table
from posbias.schema import Fields, Row
from posbias.stats.regions import NEGLIGIBLE, Regions

NOT_ACCURACY = (
    "Influence says how strongly the output reacts to each position. It is not task accuracy: "
    "a model can still find a fact at a position of low influence."
)

_DISTANCES = (
    "W1 is how far influence must be moved, on average, to turn one profile into the other, as a share of the context. "
    "A W1 below the noise could come from sampling alone. Spearman is the rank correlation of the two profiles."
)
_LABELS = {
    "gradient": "gradient (measured)",
    "blank_out": "blank-out (measured)",
    "adaptive": "adaptive rollout",
    "token_energy": "token-energy rollout",
    "attention_only": "attention only",
    "fixed_residual": "fixed residual",
    "without_rope": "without RoPE",
}


def label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def number(value: float | None, form: str = ".3f") -> str:
    if value is None:
        return "n/a"
    text = format(value, ".1e" if abs(value) >= 1e4 and form.endswith("f") else form).replace("-", "−")
    return text if text.strip("+−0.%") else text.lstrip("+−")  # what rounds to zero has no sign


def with_interval(values: Mapping[str, Any], name: str, form: str = ".3f") -> str:
    """The estimate `name`, and on a second line its `name_interval` where it has one."""
    low, high = values.get(f"{name}_interval") or (None, None)
    bounds = "" if low is None or high is None else f"\n[{number(low, form)}, {number(high, form)}]"
    return number(values[name], form) + bounds


def inline(values: Mapping[str, Any], name: str, form: str = ".3f") -> str:
    return with_interval(values, name, form).replace("\n", " ")


def in_points(values: Mapping[str, Any], name: str, form: str = "+.0f") -> str:
    """A difference of shares as a number of percentage points, with its interval."""
    low, high = values.get(f"{name}_interval") or (None, None)
    value, *bounds = (None if share is None else 100 * share for share in (values[name], low, high))
    return with_interval({name: value, f"{name}_interval": bounds}, name, form)


def points(values: Mapping[str, Any], name: str, form: str = "+.0f") -> str:
    """The same within a sentence."""
    value, _, bounds = in_points(values, name, form).partition("\n")
    return f"{value} {'point' if value.lstrip('+−') == '1' else 'points'} {bounds}".rstrip()


def most_points(share: float) -> str:
    """An upper bound in points, rounded up."""
    return f"{np.ceil(1000 * share - 1e-6) / 10:g} points"


def with_bounds(panels: Iterable[Lines], noun: str = "bands") -> str:
    """The words of a caption for the 95% bounds that the panels show, which are none if they show none."""
    bounds = [np.array(series.low, dtype=np.float64) for panel in panels for series in panel.series]
    return f", with 95% {noun}" if any(np.isfinite(low).any() for low in bounds) else ""


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else np.format_float_positional(amount, 2, fractional=False, trim="-")


def plan_sentence(plan: Fields) -> str:
    tokens = f"an estimated {plan['prompt_tokens']:,}" if plan["estimated"] else f"{plan['prompt_tokens']:,}"
    requests = f"{'At most ' if plan.get('at_most') else ''}{plan['requests']:,} requests"
    text = f"{requests}, with {tokens} prompt tokens and at most {plan['most_new_tokens']:,} new ones"
    if "cost" in plan:
        text += f", which cost at most {money(plan['cost'])} at --price"
    if "most_room" in plan:
        text += (
            f", unless replies need more room to answer. They then get up to {plan['most_room']:,} tokens each, "
            "or what you set with --max-new-tokens"
        )
    if "max_cost" in plan:
        text += f". The run stops before it costs more than {money(plan['max_cost'])}"
    if "token_budget" in plan:
        subject = "After its first look, the run" if plan.get("is_budget_default") else "The run"
        text += f". {subject} stops before it has used {plan['token_budget']:,} tokens in all (--token-budget)"
    return f"{text}."


def profile_series(summary: Fields, name: str, title: str | None = None) -> Series:
    band = summary.get("bands", {}).get(name, {})
    return Series(title or label(name), summary["profiles"][name], low=band.get("low"), high=band.get("high"))


def profile_lines(series: Iterable[Series], *, relative: bool = False, length: int = 0, **options: Any) -> Lines:
    """Profiles on a log scale, with the level of a uniform one. Thinned ones need their `length`."""
    series = list(series)
    x_label = "position (equal parts of each prompt)" if relative else "token position"
    level = 1 / (length or len(series[0].y))  # type: ignore[arg-type]
    return Lines(series, x_label, "share of influence", log_y=True, level=level, **options)


def distance_table(distances: Mapping[str, Any], caption: str, *, in_terminal: bool = False) -> Table:
    rows = [
        [label(name), with_interval(d, "w1"), number(d["noise"]), with_interval(d, "spearman", ".2f")]
        for name, d in distances.items()
    ]
    return Table(["Profile", "W1", "Noise", "Spearman"], rows, f"{caption}. {_DISTANCES}", in_terminal)


def shape_table(shapes: Mapping[str, Any], *, in_terminal: bool = False) -> Table:
    rows = [
        [
            label(name),
            with_interval(shape, "prefix_mass", ".1%"),
            with_interval(shape, "recency_mass", ".1%"),
            index_or_reason(shape),
        ]
        for name, shape in shapes.items()
    ]
    caption = (
        "The prefix mass is the share of the influence on the first tenth of the prompt, and the recency mass that on "
        "the last tenth. The index is positive if the middle is below both ends, and near 1 if it is far below."
    )
    return Table(["Profile", "Prefix mass", "Recency mass", "Index"], rows, caption, in_terminal)


def index_or_reason(shape: Mapping[str, Any]) -> str:
    masses = Regions(*np.array([shape[name] for name in Regions._fields], dtype=np.float64)).masses
    if masses.edge < NEGLIGIBLE:
        return f"{'start' if masses.left < NEGLIGIBLE else 'end'} out of reach"
    return with_interval(shape, "index", ".2f")


def reach_table(shapes: Mapping[str, Any], heading: str, *, in_terminal: bool) -> Table:
    rows = [
        [name, percent(shape["middle_mass"]), number(shape["reach"], ","), index_or_reason(shape)]
        for name, shape in shapes.items()
    ]
    caption = (
        "The middle mass is the share of the influence on the middle three fifths of the context. The reach is how "
        "many of the last tokens hold all but a millionth of it."
    )
    return Table([heading, "Middle mass", "Reach, tokens", "Index"], rows, caption, in_terminal)


def percent(share: float) -> str:
    """Keeps a small share apart from none."""
    return "out of reach" if share < NEGLIGIBLE else f"{share:.1%}" if share >= 0.001 else f"{100 * share:.2g}%"


def sample_line(summary: Fields) -> str:
    settings, sample = summary["settings"], summary["sample"]
    size = "whole prompts" if settings.get("whole_prompts") else f"prompts of {settings['length']:,} tokens"
    documents = counted(sample["documents"], "document")
    return f"{sample['prompts']:,} {size} from {documents} of {settings['data']}, {settings['dtype']}"


def method_section(summary: Fields, *paragraphs: str) -> Section:
    rows = [[name, _setting(value)] for name, value in summary["settings"].items() if value is not None]
    return Section("Method and settings", [*paragraphs, Table(["Setting", "Value"], rows, prose=True)])


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_setting(item)}" for name, item in value.items() if item is not None)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 400 else text[:400] + "… (in full in summary.json)"


def excludes_zero(values: Mapping[str, Any], name: str) -> bool:
    """Whether the interval of the estimate `name` lies on one side of zero."""
    low, high = values.get(f"{name}_interval") or (None, None)
    return low is not None and high is not None and (low > 0 or high < 0)


def short_names(paths: Sequence[str]) -> list[str]:
    """The last part of each name or path, unless that would make two different ones alike."""
    last = [path.rstrip("/").rpartition("/")[2] for path in paths]
    return last if len(set(last)) == len(set(paths)) else list(paths)


def profile_rows(summary: Fields, **shared: Any) -> Iterator[Row]:
    """Give a table row for each profile and position."""
    for name, shares in summary.get("profiles", {}).items():
        band = summary.get("bands", {}).get(name)
        for place, share in enumerate(shares):
            bounds = {side: band[side][place] if band else float("nan") for side in ("low", "high")}
            yield {**shared, "profile": name, "position": place + 1, "share": share, **bounds}
