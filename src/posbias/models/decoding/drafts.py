"""Guessing how a reply goes on, from where its last tokens stood before (prompt lookup).

Replies quote their context and repeat themselves. One pass checks a whole guess, and keeps only the tokens that greedy
decoding picks too, so a guess changes the time and never the reply.
"""

from array import array
from collections.abc import Sequence

_MATCHES, _WIDTH = (6, 3, 2), 4
"""So many last tokens are looked for, in turn. A token takes so many bytes."""


def draft(tokens: Sequence[int], count: int) -> list[int]:
    """Give `count` tokens, or none if the last ones are new."""
    text = array("i", tokens).tobytes() if count else b""
    for size in _MATCHES if count else ():
        at = text.rfind(text[-size * _WIDTH :], 0, len(text) - _WIDTH)
        if at >= 0 and not at % _WIDTH:
            following = tokens[at // _WIDTH + size :]
            return [following[place % len(following)] for place in range(count)]
    return []
