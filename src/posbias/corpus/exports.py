"""The layouts in which DeepEval and LlamaIndex save their data sets, as plain rows."""

import re
from collections.abc import Mapping
from typing import Any

from posbias.corpus.cells import folded, is_blank, structured

_COLUMNS = {
    name.replace("_", ""): name
    for name in ("input", "context", "retrieval_context", "actual_output", "expected_output")
}
_SOURCE = re.compile(r"\Adeepeval_source=.*?,deepeval_context=", re.DOTALL)


def exported_rows(value: Mapping[str, Any]) -> list[Any] | None:
    """Give the rows of a test run of DeepEval, or of the questions that LlamaIndex makes for a retriever."""
    run = value.get("testRunData", value)
    if isinstance(run, dict) and isinstance(cases := run.get("testCases"), list):
        return cases
    parts = [value.get(name) for name in ("queries", "corpus", "relevant_docs")]
    if len(tables := [part for part in parts if isinstance(part, dict)]) < len(parts):
        return None
    queries, corpus, relevant = tables
    return [
        {"query": query, "reference_contexts": [corpus.get(str(one)) for one in relevant.get(key) or ()]}
        for key, query in queries.items()
    ]


def from_deepeval(row: dict[str, Any]) -> dict[str, Any]:
    """Its `context` has what should have been retrieved. In CSV and JSON Lines, it joins each list with bars."""
    named = {_COLUMNS.get(re.sub(r"[\s_]", "", folded(key)), key): value for key, value in row.items()}
    if "input" not in named or not named.keys() & {"retrieval_context", "actual_output"}:
        return row
    retrieved, ideal = (_listed(named.pop(name, None)) for name in ("retrieval_context", "context"))
    return {**named, "retrieval_context": retrieved or ideal, "context": ideal, "reference_contexts": ideal}


def _listed(cell: Any) -> Any:
    if is_blank(cell):
        return None
    value = structured(cell)
    value = cell.split("|") if isinstance(cell, str) and not isinstance(value, list) else value
    return [_SOURCE.sub("", one) if isinstance(one, str) else one for one in value] if isinstance(value, list) else cell
