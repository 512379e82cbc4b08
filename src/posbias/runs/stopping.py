"""Telling the user of a run that has stopped where its work is, and how to go on."""

import logging
from pathlib import Path

from posbias.errors import CannotResume, PosbiasError
from posbias.flags import for_caller, setting


def say_how_to_go_on(error: BaseException, folder: Path, *, is_out: bool, overwrite: bool, has_paid: bool) -> None:
    """Adds that to `error`, unless it is plain or the run must start afresh.

    `is_out` says that `folder` is the one that the user named.
    """
    changes = [] if is_out else [f"with {setting('out', str(folder))}"]
    if overwrite:
        changes.append("without --overwrite")
    if (not changes and not has_paid) or isinstance(error, CannotResume):
        return
    saved = "The replies so far are" if has_paid else "The work so far is"
    note = for_caller(f"{saved} saved in {folder}. To go on, run the same command {' and '.join(changes) or 'again'}")
    if isinstance(error, PosbiasError):
        error.args = (f"{error} {note}",)
    else:
        error.add_note(note)
    if isinstance(error, KeyboardInterrupt):  # whose notes the command line does not show
        logging.getLogger("posbias").warning(note)
