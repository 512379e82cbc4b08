"""The profile of layers `(1 − α) I + α M`, where `M` is the uniform causal mean."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posbias.errors import InputError
from posbias.stats.bootstrap import Resampled
from posbias.stats.distances import Floats, normalise, w1
from posbias.values import check_count, check_number

MOST_POSITIONS = 10_000_000
MOST_LAYERS = 10_000
_EXACT_BINS = 2048


def discrete_profile(length: int, layers: int, alpha: float) -> Floats:
    """The exact profile of a model whose attention is uniform over all earlier tokens.

    Args:
        length: The number of tokens.
        layers: The number of layers.
        alpha: The share of each layer's output that comes through attention. At 1 there are no residual connections.
    """
    profile = np.zeros(check_count("length", length, most=MOST_POSITIONS))
    profile[-1] = 1
    _check(layers, alpha)
    for _ in range(layers):
        profile = (1 - alpha) * profile + alpha * _averaged(profile)
    return profile


def continuous_density(x: ArrayLike, layers: int, alpha: float) -> Floats:
    """The limit of that profile for very long prompts, without the last token's own share of `(1 − alpha)**layers`.

    The other arguments are those of `discrete_profile`.

    Args:
        x: Relative positions, above 0 and at most 1.
    """
    _check(layers, alpha)
    positions = np.asarray(x, dtype=np.float64)
    if not ((positions > 0) & (positions <= 1)).all():
        raise InputError("x must lie above 0, where the density diverges, and be at most 1.")
    weights, depth = _path_weights(layers, alpha), -np.log(positions)
    density = np.zeros_like(depth)
    for r in range(layers, 0, -1):  # Horner's rule, which needs no factorial
        density = weights[r] + density * depth / r
    return density


def continuous_profile(length: int, layers: int, alpha: float) -> Floats:
    """That limit, integrated over `length` equal parts. The last part also gets the last token's own share.

    The other arguments are those of `discrete_profile`.

    Args:
        length: The number of parts.
    """
    check_count("length", length, most=MOST_POSITIONS)
    _check(layers, alpha)
    weights, bins = _path_weights(layers, alpha), np.arange(length)
    at_ends = np.minimum(bins, length - 1 - bins) < _EXACT_BINS
    profile = np.zeros(length)
    with np.errstate(divide="ignore"):
        far, near = -np.log(bins[at_ends] / length), -np.log((bins[at_ends] + 1) / length)
    for r in range(1, layers + 1):
        # Difference whichever tail is small: the other would cancel.
        upper, lower = special.gammaincc(r, [near, far]), special.gammainc(r, [far, near])
        profile[at_ends] += weights[r] * np.where(near > r, upper[0] - upper[1], lower[0] - lower[1])
    # Far from both ends the density hardly bends within a bin, so quadrature is as exact and much faster.
    for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
        nodes = (bins[~at_ends] + (1 + node) / 2) / length
        profile[~at_ends] += weight / 2 / length * continuous_density(nodes, layers, alpha)
    profile[-1] += weights[0]
    return profile


def fit_alpha(profile: ArrayLike, layers: int) -> float:
    """The `alpha` whose `discrete_profile` has the least W1 distance to a measured one.

    Args:
        profile: The influence of each position.
        layers: The number of layers.
    """
    target = np.asarray(profile, dtype=np.float64)
    if target.ndim != 1 or len(target) < 2 or not (np.isfinite(target).all() and target.min() >= 0 < target.max()):
        raise InputError("profile must be two or more finite, non-negative numbers that are not all zero.")
    _check(layers, 0)
    return float(AlphaFit(len(target), layers).alphas(normalise(target)[None])[0])


class AlphaFit:
    """Fits many profiles of one shape. The theory is a binomial mixture of the rows of `M`'s powers."""

    def __init__(self, length: int, layers: int) -> None:
        powers = [discrete_profile(length, 1, 0)]
        for _ in range(layers):
            powers.append(_averaged(powers[-1]))
        self._powers, self._layers = np.array(powers), layers

    def profiles(self, alphas: Floats) -> Resampled:
        return Resampled(_path_weights(self._layers, alphas[:, None]), self._powers)

    def alphas(self, profiles: Floats) -> Floats:
        """For each row: the best of a grid, refined by golden section between its neighbours."""
        grid = np.linspace(0, 1, 65) ** 2
        best = np.argmin([w1(profiles, theory) for theory in self.profiles(grid)[:]], axis=0)
        low, high = grid[np.maximum(best - 1, 0)], grid[np.minimum(best + 1, len(grid) - 1)]
        for _ in range(36):
            step = (high - low) * (3 - 5**0.5) / 2
            lower = w1(profiles, self.profiles(low + step)[:]) < w1(profiles, self.profiles(high - step)[:])
            low, high = np.where(lower, low, low + step), np.where(lower, high - step, high)
        return np.asarray((low + high) / 2)


def _check(layers: int, alpha: float) -> None:
    check_count("layers", layers, most=MOST_LAYERS)
    check_number("alpha", alpha, 0, 1)


def _averaged(vector: Floats) -> Floats:
    """`vector @ M`."""
    return np.cumsum((vector / np.arange(1, len(vector) + 1))[::-1])[::-1]


def _path_weights(layers: int, alpha: float | Floats) -> Floats:
    """The share of paths that take attention in exactly 0, 1, … `layers` layers."""
    r = np.arange(layers + 1)
    ways = special.gammaln(layers + 1) - special.gammaln(r + 1) - special.gammaln(layers - r + 1)
    return np.asarray(np.exp(ways + special.xlogy(r, alpha) + special.xlog1py(layers - r, -alpha)))
