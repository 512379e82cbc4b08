"""Picking among options so that their letters matter less."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from scipy.special import softmax

from posbias.stats.distances import Floats

Ballot = int | Floats | None
"""The place of the option that was picked, or the letters' log-probabilities, or nothing readable."""


def letter_prior(logs: Floats) -> Floats:
    """The log of each letter's appeal, from `[questions, rotations, letters]` (Zheng et al., arXiv 2309.03882).

    Over all rotations every letter holds every option, so what the options add is the same for each.
    """
    return np.asarray(np.log(softmax(logs.mean(axis=1), axis=1).mean(axis=0)))


def vote(names: Sequence[str], ballots: Sequence[Ballot]) -> int | None:
    """The option with most votes. Ballot `k` saw the options rotated so that option `k` came first.

    A tie goes to the higher mean probability, and then by a hash of the names, which no order can sway.
    """
    votes, weights = np.zeros(len(names)), np.zeros(len(names))
    for turn, ballot in enumerate(ballots):
        if isinstance(ballot, np.ndarray):
            weights += np.roll(softmax(ballot), turn)
        if ballot is not None:
            votes[(int(np.argmax(ballot) if isinstance(ballot, np.ndarray) else ballot) + turn) % len(names)] += 1

    def standing(place: int) -> tuple[float, float, int]:
        return votes[place], round(weights[place], 9), crc32(names[place].encode(errors="replace"))

    return max(range(len(names)), key=standing) if votes.any() else None
