"""Which model the reader of a fix has open: the user's, or the exported one. Memory need hold only one of them."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from posbias.accuracy.readers.base import Reader
from posbias.fixing.candidates import Candidate, WeightChange
from posbias.fixing.examiner import Examiner

if TYPE_CHECKING:
    from posbias.fixing.weights import Weights


class Models:
    def __init__(self, reader: Reader, weights: "Weights | None") -> None:
        self._reader, self._weights, self._stack = reader, weights, ExitStack()
        self._open: str | None = None
        self.exported: str | None = None
        """This names the candidate that is in the folder `model`."""

    def open(self, name: str = "") -> None:
        """Open the export of this name, or else the user's model."""
        if name != self._open:
            self.close()
            self._stack.enter_context(
                self._weights.checkpoint(name) if name and self._weights else self._reader.opened()
            )
            self._open = name

    def close(self) -> None:
        self._stack.close()
        self._open = None

    def export(self, examiner: Examiner, change: WeightChange) -> WeightChange:
        """Give the candidate to prove, which is the export if there can be one."""
        if not (self._weights and self._weights.export(examiner, change)):
            return change
        self.exported = change.name
        return WeightChange(change.name, None)

    def open_for(self, candidate: Candidate) -> None:
        self.open(candidate.name if candidate.name == self.exported else "")
