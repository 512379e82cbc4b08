"""How often the 95% intervals of `retrieve` hold the truth, by seeded simulation: the table of docs/evidence.md.

.venv/bin/python -m scripts.interval_coverage
"""

from itertools import product

import numpy as np
from scipy.special import ndtri

from posbias.stats import slots

INTERVALS = {"gap": slots.gap_interval, "worst": slots.worst_interval, "overall": slots.overall_interval}


def true_curve(shape: str, positions: int, best: float, gap: float) -> np.ndarray:
    """Each slot's chance of a right reply."""
    slot = np.arange(positions)
    fall = {"dip": slot == positions // 2, "peak": slot > 0, "halves": slot >= positions / 2, "slope": slot / slot[-1]}
    return best - gap * fall[shape]


def coverage(chances: np.ndarray, trials: int, shared: float, runs: int) -> tuple[dict[str, float], dict[str, float]]:
    """The share of runs in which each interval holds the truth, and its mean width.

    `shared` is how much of a reply's luck belongs to its trial, and is the same in every slot.
    """
    generator = np.random.default_rng(0)
    own, common = (generator.normal(size=(runs, trials, width)) for width in (len(chances), 1))
    scores = 1.0 * (np.sqrt(1 - shared) * own + np.sqrt(shared) * common < ndtri(chances))
    truth = {"gap": np.ptp(chances), "worst": chances.min(), "overall": chances.mean()}
    held, widths = {}, {}
    for name, interval in INTERVALS.items():
        low, high = np.array([interval(run) for run in scores]).T
        held[name], widths[name] = (
            np.mean((low <= truth[name] + 1e-9) & (truth[name] - 1e-9 <= high)),
            np.mean(high - low),
        )
    return held, widths


def main() -> None:
    print("| Positions | Gap, truly 0 | Gap, truly 0.1 | Gap, truly 0.4 | Worst slot | Overall |")
    for positions in (2, 3, 5, 10, 20):
        grid = list(product(("dip", "peak", "halves", "slope"), (0.5, 0.7, 0.95), (8, 24, 100), (0, 0.7)))
        found = {
            gap: [
                coverage(true_curve(shape, positions, best, gap), trials, shared, 1000)[0]
                for shape, best, trials, shared in grid
                if gap or shape == "dip"
            ]
            for gap in (0, 0.1, 0.4)
        }
        gaps = [min(held["gap"] for held in cases) for cases in found.values()]
        others = [min(held[name] for cases in found.values() for held in cases) for name in ("worst", "overall")]
        print("|", positions, "|", " | ".join(f"{share:.1%}" for share in (*gaps, *others)), "|", flush=True)


if __name__ == "__main__":
    main()
