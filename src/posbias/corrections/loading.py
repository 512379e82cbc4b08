"""Opening a saved correction of either kind."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posbias.corrections.files import CONFIG, FORMAT, VALUES
from posbias.corrections.prompts.correction import PromptCorrection
from posbias.errors import InputError, brief, first_line
from posbias.registry import PROMPT_METHODS

if TYPE_CHECKING:
    from posbias.corrections.weights.correction import Correction


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Correction` or a `PromptCorrection`. Nothing in its files is run or unpickled.

    Args:
        path: The folder of the correction, such as `results/fix/corrections/lora`.
    """
    folder = Path(path).expanduser()
    folder = folder.parent if folder.name in (CONFIG, VALUES) else folder
    if not os.path.isfile(folder / CONFIG):  # noqa: PTH113 - Path.is_file raises on long names
        raise InputError(f"{folder} is not a saved correction: it has no {CONFIG}. Name the folder that holds one.")
    newer = InputError(f"{folder} was saved by a newer posbias. Upgrade posbias to open it.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config["format"] > FORMAT:
            raise newer
        if config["method"] in PROMPT_METHODS:
            return PromptCorrection(config["method"], dict(config["options"]), str(config["model"]))
        from posbias.corrections.weights.correction import restored

        if correction := restored(config, folder / VALUES):
            return correction
        raise newer
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"The correction in {folder} is damaged ({first_line(error)}). Copy it again.") from error


def model_correction(given: Any) -> "Correction | None":
    """Give the correction that `--correction` names."""
    from posbias.corrections.weights.correction import Correction

    correction = load(given) if isinstance(given, str | os.PathLike) else given
    if isinstance(correction, PromptCorrection):
        raise InputError(
            f"The correction {correction.method} changes the prompt, and --correction takes one that changes the "
            "model. Apply it in your own code, as docs/fix-prompt.md shows."
        )
    if not isinstance(correction, Correction | None):
        raise InputError(f"correction must be a folder, or come from posbias.corrections.load, not {brief(given)}.")
    return correction
