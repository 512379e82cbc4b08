"""`posbias.report`."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from posbias.errors import InputError
from posbias.render.figures import as_bytes
from posbias.render.html import as_html
from posbias.render.page import page_of
from posbias.runs.load import load
from posbias.runs.result import Result, summary_of
from posbias.runs.storage.atomic import replacing, write_text
from posbias.runs.storage.folder import claimed
from posbias.runs.storage.names import FIGURES, REPORT
from posbias.runs.storage.ownership import read_record, write_record
from posbias.runs.storage.staging import Staging
from posbias.values import check_choice, listed


def report(
    folder: str | os.PathLike[str],
    *,
    figures: str | Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Draw the report and the figures of a saved result again.

    This needs neither the model nor torch.

    Args:
        folder: A result folder.
        figures: Any of `png`, `svg` and `pdf`. Each figure is also written in these formats, into the folder `figures`.
        out: Where to write, if not into `folder`.

    Examples:
        posbias report results/gpt2 --figures pdf
    """
    forms = [check_choice("--figures", form.lower(), ("png", "svg", "pdf")) for form in listed(figures)]
    result = load(folder)
    page = page_of(summary_of(result))
    own = Path(folder).expanduser()
    target = own if out is None else Path(out).expanduser()
    is_own = target.exists() and target.samefile(own)
    drawn = {f"{FIGURES}/{figure.name}.{form}": as_bytes(figure, form) for figure in page.figures for form in forms}
    if not is_own and (taken := [name for name in (REPORT, *drawn) if os.path.lexists(target / name)]):
        raise InputError(f"{target} already holds a {taken[0]}. Name another --out folder.")
    try:
        (target / FIGURES if forms else target).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {target}: {error.strerror}. Name another --out folder.") from error
    if is_own and drawn:
        with claimed(own):
            if "rules" in summary_of(result)["settings"]:  # earlier releases did not record their figures
                Staging(own).check_free(drawn)
            digests = {name: hashlib.sha256(content).hexdigest() for name, content in drawn.items()}
            write_record(own, {**read_record(own), **digests})
    write_text(target / REPORT, as_html(page))
    for name, content in drawn.items():
        with replacing(target / name) as file:
            file.write(content)
    return result
