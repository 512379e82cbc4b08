"""A faster way to the replies of `generation`: prompts share the start that they have in common, and their passes."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from posbias.models.cpu.attention import fast_attention
from posbias.models.cpu.switch import rounding
from posbias.models.decoding.drafts import draft
from posbias.models.decoding.forest import Forest, Token
from posbias.models.decoding.generation import Decoded, Reply, ReplyRequest, reply_alone
from posbias.models.decoding.trees import trees_of

_CHEAP_TOKENS, _FIRST_DRAFT = 32, 3
"""A pass over so few tokens takes little longer than one over a single token, so guesses fill it up."""


@dataclass(frozen=True)
class Sharing:
    """This says how far a model allows it. Get one from `sharing_of`."""

    may_branch: bool
    """Whether several prompts can share a row of the batch, and replies can be guessed ahead."""
    reach: float
    """A reply that gets past this position has to be written alone."""
    tie: float = 0.0
    """If two tokens are within this share of the largest logit, rounding decides, and only `generate` can say how."""
    route: str | None = None
    """On this route the shared passes take the faster attention of a tap."""
    onednn: bool = False

    def tuned(self, model: Any) -> AbstractContextManager[object]:
        return fast_attention(model, self.route, onednn=self.onednn) if self.route else nullcontext()


class _Branch:
    def __init__(self, place: int, request: ReplyRequest, stops: Collection[int]) -> None:
        self.place, self.request, self.reply = place, request, Reply(request, stops)
        self.guesses, self.is_unsure = _FIRST_DRAFT, False

    @property
    def length(self) -> int:
        return len(self.request.tokens) + len(self.reply.tokens)

    @property
    def is_open(self) -> bool:
        return not (self.reply.is_done or self.is_unsure)

    def next_tokens(self, spare: int) -> list[Token]:
        """Give the last token of the reply, and at most `spare` guesses after it."""
        written = self.reply.tokens
        guessed = draft(self.request.tokens + written, min(spare, self.guesses, self.reply.limit - len(written) - 1))
        return [Token(token, at, self.place) for at, token in enumerate([written[-1], *guessed], self.length - 1)]

    def take(self, picks: Sequence[tuple[int, bool]], guessed: Sequence[int]) -> int:
        """Add the model's picks as long as they follow right guesses, and count them."""
        for count, ((token, is_near), guess) in enumerate(zip(picks, [*guessed, None], strict=True), 1):
            self.reply.add(token)
            self.is_unsure |= is_near
            if token != guess or not self.is_open:
                if guessed:
                    self.guesses = max(2 * count if guess is None else count, 2)
                break
        return count


@torch.no_grad()
def decode_together(
    model: Any, requests: Sequence[ReplyRequest], stops: Collection[int], sharing: Sharing
) -> list[Decoded]:
    branches = [_Branch(place, request, stops) for place, request in enumerate(requests)]
    with sharing.tuned(model):
        first_logits = _write(model, branches, sharing)
    with rounding("as loaded"):
        replies = [reply_alone(model, one.request, stops) if one.is_unsure else one.reply for one in branches]
    return [
        Decoded(reply, logits if request.answer else None)
        for reply, request, logits in zip(replies, requests, first_logits, strict=True)
    ]


@torch.no_grad()
def shared_logits(
    model: Any, requests: Sequence[ReplyRequest], replies: Sequence[list[int]], sharing: Sharing
) -> Tensor:
    """Give `[requests, tokens, vocabulary]`: the logits that predict these replies, which are equally long."""
    trees = list(trees_of([request.tokens for request in requests], may_branch=sharing.may_branch))
    with sharing.tuned(model):
        forest = Forest(model, requests, trees, may_branch=sharing.may_branch)
        steps = [torch.stack([logits[0] for logits in forest.first_logits])]
        for at in range(len(replies[0]) - 1):
            rows = [[Token(replies[p][at], len(requests[p].tokens) + at, p) for p in tree.members] for tree in trees]
            logits = forest.step(rows)
            steps.append(torch.cat([logits[place, : len(row)] for place, row in enumerate(rows)]))
    return torch.stack(steps, dim=1)


def _write(model: Any, branches: Sequence[_Branch], sharing: Sharing) -> list[Tensor]:
    """Write each reply until it is done or unsure, and give the logits of the answers."""
    requests = [branch.request for branch in branches]
    trees = list(trees_of([request.tokens for request in requests], may_branch=sharing.may_branch))
    forest = Forest(model, requests, trees, may_branch=sharing.may_branch)
    for branch, picks in zip(
        branches, _picks(sharing.tie, torch.stack([own[:1] for own in forest.first_logits])), strict=True
    ):
        branch.take(picks, [])
    rows = [[branches[place] for place in tree.members] for tree in trees]
    while True:
        for branch in (branch for row in rows for branch in row if branch.is_open):
            branch.is_unsure = branch.length + branch.guesses >= sharing.reach
        rows = [[branch for branch in row if branch.is_open] for row in rows]
        if not any(rows):
            return forest.first_logits
        rows = [rows[place] for place in forest.keep(list(map(bool, rows)))]
        # Guesses take the places that would otherwise be padding.
        width = max(*map(len, rows), _CHEAP_TOKENS // len(rows)) if sharing.may_branch else 1
        fed = [[branch.next_tokens(width // len(row) - 1) for branch in row] for row in rows]
        picked = _picks(sharing.tie, forest.step([[token for own in row for token in own] for row in fed]))
        for place, row in enumerate(rows):
            start = 0
            for branch, own in zip(row, fed[place], strict=True):
                stop = start + len(own)
                taken = branch.take(picked[place][start:stop], [token.id for token in own[1:]])
                forest.forget(place, start + taken, stop)
                start = stop


def _picks(tie: float, logits: Tensor) -> list[list[tuple[int, bool]]]:
    """Give each likeliest token, and whether it has a `tie`."""
    top = logits.topk(2)
    best, second = top.values.unbind(-1)
    largest = torch.maximum(best, -logits.amin(dim=-1))
    is_near = best - second < tie * largest
    return [list(zip(*row, strict=True)) for row in zip(top.indices[..., 0].tolist(), is_near.tolist(), strict=True)]
