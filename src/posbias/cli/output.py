"""Calling a command's function and printing its result."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import posbias

if TYPE_CHECKING:
    from posbias.results.result import Result


def run_command(name: str, arguments: Mapping[str, Any], *values: object) -> "Result":
    """Call `posbias.<name>` with a command's `locals()`, which are its options and `json`, after any `values`."""
    options = dict(arguments)
    as_json = options.pop("json")
    out = None if options.get("dry_run") else options.get("out")
    try:
        result: Result = getattr(posbias, name)(*values, **options)
    except posbias.GateError as error:
        show_result(error.result, out, as_json=as_json, quiet=options["quiet"])
        raise
    show_result(result, out, as_json=as_json, quiet=options["quiet"])
    return result


def show_result(result: "Result", out: Path | None, *, as_json: bool, quiet: bool) -> None:
    from rich.console import Console

    from posbias.render.page import page_of
    from posbias.render.tables import printable
    from posbias.render.terminal import show
    from posbias.results.result import summary_of
    from posbias.runs.team import is_first_process
    from posbias.storage.names import REPORT

    if not is_first_process():
        return
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif not quiet:
        show(page_of(summary_of(result)), Console(highlight=False))
        print()
    if out and not quiet and (out.expanduser() / REPORT).exists():
        place = printable(str(out.expanduser().resolve() / REPORT))
        print(f"Report: {place}", file=sys.stderr if as_json else sys.stdout)
