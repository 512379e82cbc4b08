"""What a run says about itself: its settings, its decisions and its warnings."""

import json
import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from posbias.errors import CannotResume, brief
from posbias.flags import for_caller
from posbias.runs.team import Team
from posbias.version import RULES

T = TypeVar("T")

_log = logging.getLogger("posbias")


class Logbook:
    """Code writes settings here for the summary and for a later run, and cannot read back what this run wrote.

    Values that one part needs from another are therefore passed as arguments.
    """

    def __init__(self, team: Team, *, quiet: bool, is_dry: bool = False) -> None:
        self.team, self.quiet = team, quiet or team.rank > 0
        self.is_dry = is_dry
        """Whether the run may neither write nor ask anything."""
        self.warnings: list[str] = []
        self._settings: dict[str, Any] = {"rules": RULES}
        self._earlier: dict[str, Any] = {}
        self._decisions: dict[str, Any] = {}

    @property
    def is_resumed(self) -> bool:
        return bool(self._earlier)

    def require(self, **settings: Any) -> None:
        """Record settings that the rows depend on, and refuse to resume rows that were made with others."""
        settings = json.loads(json.dumps(settings, default=lambda value: value.item()))  # as they will be stored
        changes = [
            f"{name} was {_shown(self._earlier[name])} and is now {_shown(value)}"
            for name, value in settings.items()
            if name in self._earlier and self._earlier[name] != value
        ]
        if changes:
            raise CannotResume.because(f"The output folder holds another run: {'; '.join(changes)}")
        self._settings.update(settings)

    def require_no_less(self, **settings: int) -> None:
        """Record settings that may rise when a run is extended, and cannot fall."""
        self.require(**{name: value for name, value in settings.items() if value < self.recall(name, value)})
        self.note(**settings)

    def note(self, **settings: Any) -> None:
        """Record settings that may differ from those of the run which this one resumes."""
        self._settings.update(settings)

    def recall(self, name: str, default: Any = None) -> Any:
        """Give a setting of the run that this one resumes."""
        return self._earlier.get(name, default)

    def choose(self, name: str, decide: Callable[[], T]) -> T:
        """Make an automatic choice once. Every process, every later call and every resumed run gets the same."""
        if name not in self._decisions:
            self._decisions[name] = self._earlier[name] if name in self._earlier else self.team.first(decide)
        choice: T = self._decisions[name]
        self._settings[name] = choice
        return choice

    def tell(self, message: str) -> None:
        if self.quiet:
            return
        message = for_caller(message)
        if _log.isEnabledFor(logging.INFO):
            _log.info(message)
        else:  # like the progress bar, this is shown without any set-up of logging
            print(message, file=sys.stderr)

    def warn(self, message: str) -> None:
        """Say something now, and keep it for the summary."""
        if (message := for_caller(message)) not in self.warnings:
            self.warnings.append(message)
            if self.team.rank == 0:
                _log.warning(message)

    def _resume_settings(self, earlier: Mapping[str, Any]) -> None:
        if earlier.get("rules") != RULES:
            raise CannotResume.because(
                "The output folder holds a run of another version of posbias, which made its prompts or rows by other "
                "rules. A finished one still opens, but it cannot be extended"
            )
        self._earlier = dict(earlier)


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else brief(value)
