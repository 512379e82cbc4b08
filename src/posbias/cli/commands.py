"""From a function's signature to a command that calls it and prints its result."""

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import posbias
from posbias.cli.help import for_shell, metavar_of, panel_of
from posbias.signatures import Option, signature_of
from posbias.values import listed

if TYPE_CHECKING:
    from posbias.runs.result import Result

_PRINTING = {
    "json": Option("json", {"bool"}, False, True, "Print only the summary, as JSON."),
    "quiet": Option("quiet", {"bool"}, False, True, "Print nothing but warnings and errors."),
}


def command_for(name: str) -> Callable[..., None]:
    """Give a function with the signature that Typer reads. An option that only Python can use gets no flag."""
    declared = signature_of(name).options
    options = {key: option for key, option in {**declared, **_PRINTING}.items() if for_shell(option.help, declared)}

    def command(context: typer.Context, **parsed: Any) -> None:
        values, keywords = [], {}
        for key, value in parsed.items():
            source = context.get_parameter_source(key)
            if key not in declared or (source and source.name == "DEFAULT"):
                continue
            if declared[key].is_keyword:
                keywords[key] = ",".join(value) if isinstance(value, list) else value
            else:
                values = value if isinstance(value, list) else [value]
        folder = None if parsed.get("dry_run") else parsed["out"] or parsed.get("folder")
        try:
            result = getattr(posbias, name)(*values, **keywords)
        except posbias.GateError as error:
            _show(error.result, folder, as_json=parsed["json"], quiet=parsed["quiet"])
            raise
        _show(result, folder, as_json=parsed["json"], quiet=parsed["quiet"])
        if result.kind == name == "study" and any("error" in cell for cell in result.to_dict()["cells"]):
            raise typer.Exit(1)

    parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(name, option, for_shell(option.help, declared)) for option in options.values()]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _parameter(command: str, option: Option, text: str) -> inspect.Parameter:
    """Only plain numbers are parsed here. The function checks all else, so that both callers get the same rules."""
    kind: Any = next((plain for plain in (bool, int, float) if option.types == {plain.__name__}), str)
    default = inspect.Parameter.empty if option.default is ... else option.default
    if any(member.startswith("Sequence") for member in option.types):
        kind = list[str]
        if option.default is not ...:
            default = [str(item) for item in listed(option.default)] or None
    if option.is_keyword:
        is_only_on = option.is_switch and option.default is False
        names = [f"--{option.flag}"] if is_only_on else []
        details = typer.Option(*names, help=text, metavar=metavar_of(option), rich_help_panel=panel_of(command, option))
    else:
        details = typer.Argument(help=text)
    annotation = Annotated[kind | None, details]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _show(result: "Result", folder: str | None, *, as_json: bool, quiet: bool) -> None:
    from rich.console import Console

    from posbias.render.page import page_of
    from posbias.render.tables import printable
    from posbias.render.terminal import show
    from posbias.runs.result import summary_of
    from posbias.runs.storage.names import REPORT
    from posbias.runs.team import is_first_process

    if not is_first_process():
        return
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif not quiet:
        show(page_of(summary_of(result)), Console(highlight=False))
        print()
    if folder and not quiet and (report := Path(folder).expanduser().resolve() / REPORT).exists():
        print(f"Report: {printable(str(report))}", file=sys.stderr if as_json else sys.stdout)
