"""The stopping rule of `--precision`."""

from collections.abc import Callable

from posbias.errors import InputError, check_number
from posbias.results.estimates import masses
from posbias.stats.bootstrap import Bootstrap, noise
from posbias.storage.rows import Row

FEWEST_UNITS = 16
"""A smaller sample too often misses the rare prompts with large gradients, and looks more precise than it is."""
_RESAMPLES, _BINS = 200, 256


def precise_to(precision: float | None, name: str, seed: int) -> Callable[[list[Row]], bool] | None:
    """A test of whether rows fix the profile `name` to within a W1 of `precision`, 95 times in 100."""
    if precision is None:
        return None
    if check_number("--precision", precision, 0, 1) == 0:
        raise InputError("--precision must be above 0. A typical value is 0.01.")

    def enough(rows: list[Row]) -> bool:
        bootstrap = Bootstrap([row["document"] for row in rows], seed, _RESAMPLES)
        return (
            bootstrap.units >= FEWEST_UNITS
            and noise(bootstrap.profile(masses(rows, name, _BINS))) <= precision
        )

    return enough
