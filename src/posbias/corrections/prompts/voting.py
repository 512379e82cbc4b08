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


def leaders(ballots: Sequence[Ballot]) -> list[int]:
    """Give the options with most votes, and of those the ones with the highest mean probability.

    Ballot `k` saw the options rotated so that option `k` came first.
    """
    votes, weights = np.zeros(len(ballots)), np.zeros(len(ballots))
    for turn, ballot in enumerate(ballots):
        if isinstance(ballot, np.ndarray):
            weights += np.roll(softmax(ballot), turn)
        if ballot is not None:
            votes[(int(np.argmax(ballot) if isinstance(ballot, np.ndarray) else ballot) + turn) % len(ballots)] += 1
    standings = list(zip(votes, weights.round(9), strict=True))
    return [place for place, standing in enumerate(standings) if standing == max(standings) and votes.any()]


def vote(names: Sequence[str], ballots: Sequence[Ballot]) -> int | None:
    """Among the `leaders`, a hash of the names decides, which no order can sway."""
    return max(leaders(ballots), key=lambda place: crc32(names[place].encode(errors="replace")), default=None)
