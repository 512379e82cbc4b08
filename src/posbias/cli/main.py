"""The `posbias` program: its commands, its messages and its exit codes."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from posbias.cli.adjoint import adjoint
from posbias.cli.birth import birth
from posbias.cli.check import check
from posbias.cli.compare import compare
from posbias.cli.fix import fix
from posbias.cli.intervene import intervene
from posbias.cli.predict import predict
from posbias.cli.profile import profile
from posbias.cli.report import report
from posbias.cli.retrieve import retrieve
from posbias.cli.study import study
from posbias.cli.train import train
from posbias.errors import GateError, InputError, PosbiasError
from posbias.flags import in_shell
from posbias.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    profile,
    intervene,
    study,
    check,
    compare,
    predict,
    birth,
    adjoint,
    train,
    retrieve,
    fix,
    report,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"posbias {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measure, predict, explain and reduce position bias in Transformers."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from posbias.render.tables import printable

        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    """Exit with 2 for the user's mistakes, 3 for a failed gate, 1 for other failures and 130 on Ctrl-C."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log = logging.getLogger("posbias")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    with in_shell():
        try:
            app(prog_name="posbias")
        except PosbiasError as error:
            log.error(str(error))
            sys.exit(2 if isinstance(error, InputError) else 3 if isinstance(error, GateError) else 1)
