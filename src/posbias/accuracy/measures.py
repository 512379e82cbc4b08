"""Data without answers has no accuracy. Its reports call their figures agreement, and say with what."""

import re
from dataclasses import replace

from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Table
from posbias.schema import Fields

_WITH_THE_VOTE = (
    "The rows have no labels, so no accuracy is known. Agreement is how often a verdict is among those that the "
    "unchanged model gives most often over all orders."
)
_WITH_THE_REFERENCE = (
    "The rows have no answers, so no accuracy is known. Agreement is how often a reply says what the model says with "
    "the relevant passage alone. That passage and that reply are model-labelled, and can be wrong."
)


def reworded(page: Page, summary: Fields) -> Page:
    """Only the product's own words change. The user's text is in the warnings and in `Verbatim` blocks, which stay."""
    if summary.get("measure") != "agreement":
        return page
    meaning = _WITH_THE_VOTE if "labels" in summary else _WITH_THE_REFERENCE
    verdict = list(map(_word, page.verdict))
    verdict.insert(next((at for at, said in enumerate(verdict) if at and "greement" in said), 1), meaning)
    sections = [Section(_word(section.title), list(map(_block, section.blocks))) for section in page.sections]
    return replace(page, verdict=verdict, sections=sections)


def _word(text: str) -> str:
    text = text.replace("the right answer", "the reference").replace("is less accurate", "has less agreement")
    return re.sub(r"\b([Aa])ccuracy\b", r"\1greement", text)


def _block(block: Block) -> Block:
    if isinstance(block, Figure):
        return replace(block, caption=_word(block.caption), panels=list(map(_panel, block.panels)))
    if isinstance(block, Table):
        return replace(block, caption=_word(block.caption), header=list(map(_word, block.header)))
    return _word(block) if isinstance(block, str) else block


def _panel(panel: Lines | Heat) -> Lines | Heat:
    if isinstance(panel, Heat):
        return replace(panel, value_label=_word(panel.value_label))
    series = [replace(one, label=_word(one.label)) for one in panel.series]
    return replace(panel, series=series, y_label=_word(panel.y_label))
