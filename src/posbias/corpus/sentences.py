"""Cutting a text of any script into sentences, between which something can be put."""

import textwrap

_LONGEST = 400
"""Characters. A longer stretch without a full stop, such as a table or a log, is cut at its lines or its spaces."""


def sentences_of(text: str) -> list[str]:
    import sentencex

    found: list[str] = []
    for sentence in sentencex.segment("en", text):  # the language only chooses the abbreviations
        for line in sentence.splitlines() if len(sentence) > _LONGEST else [sentence]:
            line = " ".join(line.split())
            found += textwrap.wrap(line, _LONGEST // 2) if len(line) > _LONGEST else [line]
    return [sentence for sentence in found if sentence]
