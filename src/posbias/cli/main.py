"""The `posbias` program: its commands, its messages and its exit codes."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from posbias.cli.commands import command_for
from posbias.cli.help import Command, Program, epilog_of, for_shell
from posbias.errors import GateError, InputError, PosbiasError
from posbias.flags import in_shell
from posbias.signatures import signature_of
from posbias.version import VERSION

_GROUPS = {
    "Measure": ("retrieve", "profile", "check"),
    "Fix": ("fix", "train"),
    "Prove": ("compare", "report"),
    "Explain and predict": ("intervene", "adjoint", "predict", "birth", "study"),
}
_START = """\
Examples:
  posbias retrieve --out results/kv
  posbias fix --out results/fix

The first finds where a small model misses facts. The second wins them back.
Run posbias COMMAND --help for a command's options and examples.
"""

app = typer.Typer(
    cls=Program,
    epilog=_START,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
)
for group, names in _GROUPS.items():
    for name in names:
        signature = signature_of(name)
        description, epilog = for_shell(signature.description, signature.options), epilog_of(signature)
        app.command(name, cls=Command, help=description, epilog=epilog, rich_help_panel=group)(command_for(name))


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
    """Language models use the start and the end of their context, and lose the middle. posbias measures that bias,
    fixes it, and proves the fix.
    """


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
