"""Prompts that begin alike, as trees: one trunk that is read once, and a branch for the rest of each prompt."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_MOST_BRANCHES, _BRANCH_TOKENS = 16, 512
"""The branches of a tree have at most so many tokens together, or as many as its trunk."""


class Tree(NamedTuple):
    members: range
    """These are the places of its prompts."""
    trunk: int
    """They share so many tokens, and each has at least one more."""


def common_length(one: ArrayLike, other: ArrayLike) -> int:
    first, second = np.asarray(one), np.asarray(other)
    count = min(len(first), len(second))
    return int(np.argmin(np.append(first[:count] == second[:count], False)))


def trees_of(prompts: Sequence[Sequence[int]], *, may_branch: bool) -> Iterator[Tree]:
    """Only neighbours share a tree, and only where that leaves fewer tokens to read."""
    start = 0
    while start < len(prompts):
        count, trunk, total = 1, len(prompts[start]) - 1, len(prompts[start])
        for tokens in prompts[start + 1 : start + _MOST_BRANCHES] if may_branch else ():
            shared = min(common_length(prompts[start], tokens), trunk, len(tokens) - 1)
            branches = total + len(tokens) - (count + 1) * shared
            if count * shared <= (count - 1) * trunk or branches > max(_BRANCH_TOKENS, shared):
                break
            count, trunk, total = count + 1, shared, total + len(tokens)
        yield Tree(range(start, start + count), trunk)
        start += count
