"""The report of `posbias study`, with the tables numbered as in the structural paper."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

import numpy as np

from posbias.influence.papers.study.schema import StudySummary
from posbias.render import parts
from posbias.render.page import Figure, Lines, Page, Section, Series, Table
from posbias.render.parts import label, number, profile_lines, profile_series, with_interval
from posbias.render.tables import as_csv, as_latex, as_markdown
from posbias.schema import Fields, Row

_ROLLOUTS = ("attention_only", "fixed_residual", "adaptive")
_ROLLOUT_NAMES = ["Attention only", "Fixed residual", "Adaptive"]
_DISTANCES = [*_ROLLOUT_NAMES, "Noise", "Token energy"]
_RULES = {
    "relative-norm": "Relative norm",
    "norm-shapley": "Norm-Shapley",
    "token-energy": "Token energy",
    "norm-shapley, sink dropped": "Norm-Shapley, sink dropped",
    "token-energy, sink dropped": "Token energy, sink dropped",
}
_METHOD = (
    "The tables follow A Structural Theory of Position Bias in Transformers (arXiv 2602.16837), and keep its "
    "numbers. Each cell is a result with a report of its own, in the folder cells. Noise is the W1 between the "
    "adaptive rollout and the gradient profile that sampling alone stays under 95 times in 100."
)


def _to_gradient(cell: Fields) -> list[list[str]]:
    found = cell["distances"]["gradient"]
    distances = [found[name]["w1"] for name in _ROLLOUTS]
    return [list(map(number, [*distances, found["adaptive"]["noise"], found.get("token_energy", {}).get("w1")]))]


def _ladder(cell: Fields) -> list[list[str]]:
    if not cell["ladder"]:
        return [["needs all rows"] * 3]
    return [[number(1000 * cell["ladder"][name], ".2f") for name in ("cross_layer", "within_layer", "combined")]]


def _to_blank_out(cell: Fields) -> list[list[str]]:
    found = cell["distances"]["blank_out"]
    return [[number(found[name]["w1"] if name in found else None) for name in (*_ROLLOUTS, "gradient")]]


def _changes(cell: Fields) -> list[list[str]]:
    def pair(entry: Fields, name: str) -> list[str]:
        return [number(entry["predicted"][name], "+.2f"), with_interval(entry["measured"], name, "+.2f")]

    return [[f"{e['scale']:g}", *pair(e, "prefix_change"), *pair(e, "recency_change")] for e in cell["scales"]]


def _stability(cell: Fields) -> list[list[str]]:
    return [[f"{e['scale']:g}", number(e["kl"]), number(e["top1"], ".0%")] for e in cell["scales"]]


def _rules(cell: Fields) -> list[list[str]]:
    return [[*_to_gradient(cell)[0][:2], *(number(cell["rules"].get(rule)) for rule in _RULES)]]


_TABLES: dict[int, tuple[str, list[str], Callable[[Fields], list[list[str]]]]] = {
    3: ("W1 between each rollout and the gradient profile", _DISTANCES, _to_gradient),
    4: ("Error of rollouts from corpus means, as W1 × 1,000", ["Cross-layer", "Within-layer", "Combined"], _ladder),
    5: ("W1 to the gradient profile at other lengths", _DISTANCES, _to_gradient),
    6: ("W1 to the blank-out profile", [*_ROLLOUT_NAMES, "Gradient"], _to_blank_out),
    7: (
        "Change of mass when attention is scaled, in percentage points, with paired 95% intervals",
        ["Scale", "Prefix, predicted", "Prefix, measured", "Recency, predicted", "Recency, measured"],
        _changes,
    ),
    8: ("Stability of the next token when attention is scaled", ["Scale", "KL", "Top-1 kept"], _stability),
    9: ("W1 to the gradient profile by mixing rule", [*_ROLLOUT_NAMES[:2], *_RULES.values()], _rules),
}


def page(summary: StudySummary) -> Page:
    cells = _named(summary["cells"])
    tables = {n: _table(n, members) for n in _TABLES if (members := [c for c in cells if n in c["tables"]])}
    files = {}
    for n, table in tables.items():
        plain = [[cell.replace("−", "-") for cell in row] for row in table.rows]
        files[f"table{n}.csv"] = as_csv(table.header, plain)
        files[f"table{n}.md"], files[f"table{n}.tex"] = as_markdown(table), as_latex(table)
    failed = sum("error" in cell for cell in cells)
    return Page(
        title="Position bias study",
        subtitle=f"{len(cells) - failed} of {len(cells)} cells finished",
        verdict=_verdict(summary, failed),
        sections=[
            Section("Tables", list(tables.values())),
            Section("Figures", [*_figures(cells), parts.NOT_ACCURACY]),
            parts.method_section(summary, _METHOD),
        ],
        warnings=summary["warnings"],
        files=files,
    )


def _named(cells: Sequence[Fields]) -> list[Fields]:
    models = parts.short_names([cell["model"] for cell in cells])
    corpora = parts.short_names([str(PurePath(cell["data"] or "built-in")) for cell in cells])
    stems = [PurePath(name).stem for name in corpora]
    corpora = stems if len(set(stems)) == len(set(corpora)) else corpora
    return [{**cell, "model": m, "data": d} for cell, m, d in zip(cells, models, corpora, strict=True)]


def _table(n: int, cells: Sequence[Fields]) -> Table:
    caption, columns, rows_of = _TABLES[n]
    rows = []
    for cell in cells:
        count = cell.get("sample", {}).get("blank_out_prompts" if n == 6 else "prompts", 0)
        missing = "failed" if "error" in cell else None if n in (6, 7, 8) or cell["mixing"] else "no rollout"
        values = [[missing] * len(columns)] if missing else rows_of(cell)
        rows += [[cell["model"], cell["data"], str(cell["length"]), str(count), *row] for row in values]
    return Table(["Model", "Data", "Length", "Prompts", *columns], rows, f"Table {n}. {caption}", n in (3, 5))


def _verdict(summary: StudySummary, failed: int) -> list[str]:
    sentences = ["The tables follow."]
    if summary["compared"]:
        means, cuts = summary["mean_w1"], summary["reduction"]
        sentences = [
            f"Over {summary['compared']} setting(s), the adaptive rollout misplaces the measured influence by "
            f"{means['adaptive']:.1%} of the context on average (a W1 distance of {number(means['adaptive'])}).",
            f"That is {number(cuts['attention_only'], '.0%')} less than the rollout of attention only "
            f"({number(means['attention_only'])}), and {number(cuts['fixed_residual'], '.0%')} less than the one with "
            f"a fixed residual ({number(means['fixed_residual'])}).",
        ]
        if "token_energy" in means:
            sentences.append(f"The token-energy rollout has a mean W1 distance of {number(means['token_energy'])}.")
    return [*sentences, f"{failed} of the cells failed. The same command tries them again."] if failed else sentences


def _figures(cells: Sequence[Fields]) -> list[Figure]:
    drawn = [cell for cell in cells if cell.get("mixing")]
    figures = []
    for place, (data, length) in enumerate(dict.fromkeys((cell["data"], cell["length"]) for cell in drawn), 1):
        panels = [
            profile_lines([profile_series(cell, name)], title=f"{cell['model']}: {label(name)}")
            for cell in drawn
            if (cell["data"], cell["length"]) == (data, length)
            for name in (*_ROLLOUTS, "gradient")
        ]
        figures.append(Figure(f"profiles{place}", f"Profiles on {data} at {length:,} tokens.", panels, columns=4))
    by_model = [
        Lines([_mixing(c) for c in drawn if c["model"] == model], "layer", "mixing coefficient λ", title=model)
        for model in dict.fromkeys(cell["model"] for cell in drawn)
    ]
    mixing = Figure("mixing", f"Mixing by depth{parts.with_bounds(by_model)}.", by_model, columns=2)
    return [*figures, mixing] if by_model else figures


def _mixing(cell: Fields) -> Series:
    low, high = np.array(cell["mixing_interval"], dtype=np.float64).T
    return Series(f"{cell['data']}, {cell['length']}", cell["mixing"], low=low, high=high)


def table(summary: StudySummary, rows: Sequence[Row]) -> Iterator[Row]:
    for place, cell in enumerate(summary["cells"]):
        yield from parts.profile_rows(cell, cell=place, **{key: cell[key] for key in ("model", "data", "length")})
