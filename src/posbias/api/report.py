"""`posbias.report`."""

import os
from collections.abc import Sequence
from pathlib import Path

from posbias.api.load import load
from posbias.errors import InputError
from posbias.render.figures import as_bytes
from posbias.render.html import as_html
from posbias.render.page import page_of
from posbias.results.result import Result, summary_of
from posbias.storage.atomic import replacing, write_text
from posbias.storage.folder import REPORT
from posbias.values import check_choice, listed


def report(
    folder: str | os.PathLike[str],
    *,
    figures: str | Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Draw the report of a saved result again. This needs no torch.

    Args:
        folder: A result folder.
        figures: Any of `png`, `svg` and `pdf`. Each figure is also written in these formats, into the folder `figures`.
        out: Where to write, if not into `folder`.
    """
    forms = [check_choice("--figures", form.lower(), ("png", "svg", "pdf")) for form in listed(figures)]
    result = load(folder)
    page = page_of(summary_of(result))
    target = Path(folder if out is None else out).expanduser()
    if (target / REPORT).exists() and not target.samefile(Path(folder).expanduser()):
        raise InputError(f"{target} already holds a {REPORT}. Name another --out folder.")
    try:
        (target / "figures" if forms else target).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {target}: {error.strerror}. Name another --out folder.") from error
    write_text(target / REPORT, as_html(page))
    for figure in page.figures:
        for form in forms:
            with replacing(target / "figures" / f"{figure.name}.{form}") as file:
                file.write(as_bytes(figure, form))
    return result
