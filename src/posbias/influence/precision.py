"""The stopping rule of `--precision`."""

from collections.abc import Sequence

from posbias.errors import InputError
from posbias.schema import Row
from posbias.stats.bootstrap import Bootstrap, noise
from posbias.stats.estimates import masses
from posbias.values import check_number

FEWEST_UNITS = 16
"""A smaller sample too often misses the rare prompts with large gradients, and looks more precise than it is."""
_RESAMPLES, _BINS = 200, 256


class Precision:
    """Whether rows fix the profile `name` to within a W1 of `wanted`, 95 times in 100."""

    def __init__(self, wanted: float | None, name: str, seed: int) -> None:
        if wanted is not None and check_number("--precision", wanted, 0, 1) == 0:
            raise InputError("--precision must be above 0. A typical value is 0.01.")
        self.wanted, self._name, self._seed = wanted, name, seed

    def reached(self, rows: Sequence[Row]) -> bool:
        bootstrap = Bootstrap([row["document"] for row in rows], self._seed, _RESAMPLES)
        if self.wanted is None or bootstrap.units < FEWEST_UNITS:
            return False
        return noise(bootstrap.profile(masses(rows, self._name, _BINS))) <= self.wanted
