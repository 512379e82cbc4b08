"""The keys and values of a batch of trees, and the passes of the model that add to them.

Each tree is one row of the batch. Each column of a row has an owner: the trunk, one of the branches, or nobody. A token
sees the trunk and its own branch, and its position goes on from there, so it is computed as in its own prompt.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from posbias.models.calling import accepted, input_device
from posbias.models.decoding.generation import ReplyRequest, as_batch
from posbias.models.decoding.reserved_cache import ReservedLayer
from posbias.models.decoding.trees import Tree, common_length
from posbias.models.dtypes import dtype_of
from posbias.models.memory import release_freed_memory

States: TypeAlias = list[tuple[Tensor, Tensor]]
"""These are each layer's keys and values, `[1, groups, length, size]`."""
Owners: TypeAlias = NDArray[np.int64]

TRUNK, NOBODY = -1, -2
"""Any other owner is the place of a request."""
SPARE = 256
"""A row has room for so many more tokens, and gets as many again when they are used up."""
_WORTH_REUSING = 0.2


class Token(NamedTuple):
    id: int
    position: int
    owner: int


class Forest:
    def __init__(
        self, model: Any, requests: Sequence[ReplyRequest], trees: Sequence[Tree], *, may_branch: bool
    ) -> None:
        """Read the prompts. Unless it `may_branch`, the model gets only the usual mask of a padded batch."""
        self._model, self._may_branch = model, may_branch
        self.first_logits: list[Tensor] = []
        """For each request, these predict the tokens of its answer, and so the first of its reply."""
        rows: list[tuple[States, Owners]] = []
        trunk: list[int] = []
        for tree in trees:
            own = requests[tree.members[0]].tokens
            # The pass over a whole trunk needs no mask, which makes it faster than one over most of it.
            reused = common_length(trunk, own[: tree.trunk])
            reused = reused if reused >= _WORTH_REUSING * tree.trunk else 0
            cache = _cache([(k[:, :, :reused], v[:, :, :reused]) for k, v in rows[-1][0]] if reused else [])
            owners = self._read(cache, requests, tree, reused)
            rows.append((_states(cache, len(owners)), owners))
            trunk = own[: tree.trunk]
        self._cache, self._owners, self._spare = DynamicCache(), _padded([owners for _, owners in rows]), SPARE
        while rows[0][0]:  # a layer at a time, so that the states are never held twice
            self._cache.layers.append(ReservedLayer([states.pop(0) for states, _ in rows], SPARE))
            release_freed_memory()  # the holes that they leave are too small for the next layer

    def _read(self, cache: DynamicCache, requests: Sequence[ReplyRequest], tree: Tree, reused: int) -> Owners:
        """Give the owners of the columns that are needed for the replies."""
        model, first = self._model, requests[tree.members[0]]
        if len(tree.members) == 1:
            tokens = as_batch(model, first.with_answer[reused:])
            self.first_logits.append(_forward(model, tokens, cache, max(len(first.answer), 1))[0])
            return np.full(len(first.tokens), TRUNK)
        if reused < tree.trunk:
            _forward(model, as_batch(model, first.tokens[reused : tree.trunk]), cache, 1)
        # The tokens whose logits are wanted come last, and those of the answers, which are then dropped, last of all.
        questions, ends, answers = list[Token](), list[Token](), list[Token]()
        for place in tree.members:
            own, count = requests[place].with_answer, len(requests[place].tokens)
            questions += (Token(own[at], at, place) for at in range(tree.trunk, count - 1))
            ends.append(Token(own[count - 1], count - 1, place))
            answers += (Token(own[at], at, place) for at in range(count, len(own)))
        trunk, wanted = np.full((1, tree.trunk), TRUNK), [*ends, *answers]
        logits, owners = self._pass(cache, trunk, [[*questions, *wanted]], len(wanted))
        for place in tree.members:
            self.first_logits.append(torch.stack([logits[0, at] for at, t in enumerate(wanted) if t.owner == place]))
        return owners[0, : owners.shape[1] - len(answers)]

    def step(self, rows: Sequence[Sequence[Token]]) -> Tensor:
        """Add some tokens to each row, and give their logits, `[rows, the most tokens of a row, vocabulary]`."""
        width = max(map(len, rows))
        if width > self._spare:
            self._make_room(width + SPARE)
        self._spare -= width
        padded = [[*row, *[row[0]._replace(owner=NOBODY)] * (width - len(row))] for row in rows]
        logits, self._owners = self._pass(self._cache, self._owners, padded, width)
        self._last_step = self._owners[:, -width:]
        return logits

    def forget(self, row: int, start: int, stop: int) -> None:
        """Hide these tokens of the last step from all later ones."""
        self._last_step[row, start:stop] = NOBODY

    def keep(self, is_wanted: Sequence[bool]) -> list[int]:
        """Drop the other rows. Give the former places of those that stay, of which the last fill the gaps."""
        going = [row for row, wanted in enumerate(is_wanted) if wanted]
        rows = [row if is_wanted[row] else going.pop() for row in range(len(going))]
        if len(rows) < len(is_wanted):
            self._owners = self._owners[rows]
            for layer in self._layers:
                layer.keep(rows)
        return rows

    @property
    def _layers(self) -> list[Any]:
        return self._cache.layers

    def _make_room(self, spare: int) -> None:
        """The columns of nobody are left behind."""
        live = [torch.from_numpy(np.flatnonzero(owners != NOBODY)) for owners in self._owners]
        for place, layer in enumerate(self._layers):
            self._layers[place] = ReservedLayer([layer.state(row, columns) for row, columns in enumerate(live)], spare)
        self._owners, self._spare = _padded([owners[owners != NOBODY] for owners in self._owners]), spare

    def _pass(
        self, cache: DynamicCache, before: Owners, rows: Sequence[Sequence[Token]], keep: int
    ) -> tuple[Tensor, Owners]:
        model, new = self._model, np.array(rows)
        owners, device = np.hstack([before, new[..., 2]]), input_device(model)
        ids, positions, asking, seen = (torch.tensor(part, device=device) for part in (*new.transpose(2, 0, 1), owners))
        mask = (seen != NOBODY).long()
        if self._may_branch:
            allowed = ((seen[:, None] == TRUNK) | (seen[:, None] == asking[..., None])).tril(before.shape[1])
            mask = torch.where(allowed, 0.0, torch.finfo(dtype_of(model)).min).to(dtype_of(model))[:, None]
        return _forward(model, ids, cache, keep, attention_mask=mask, position_ids=positions), owners


@torch.no_grad()
def token_bytes(model: Any, tokens: Sequence[int]) -> int:
    """Give the memory that one token takes in the cache."""
    _forward(model, as_batch(model, tokens), cache := _cache([]), 1)
    return sum(part.nbytes for layer in _states(cache, 1) for part in layer)


def _forward(model: Any, tokens: Tensor, cache: DynamicCache, keep: int, **options: Tensor) -> Tensor:
    extra = accepted(model, {"logits_to_keep": keep, "cache": cache, **options})
    if "cache" not in extra:  # its name in earlier versions of transformers 5
        extra["past_key_values"] = cache
    logits: Tensor = model(input_ids=tokens, use_cache=True, **extra).logits
    return logits if logits.shape[1] == keep else logits[:, -keep:].clone()


def _cache(states: States) -> DynamicCache:
    cache = DynamicCache()  # without a config it keeps whole prompts, even for sliding windows
    for layer, (keys, values) in enumerate(states):
        cache.update(keys, values, layer)
    return cache


def _states(cache: Any, length: int) -> States:
    return [(layer.keys[:, :, :length], layer.values[:, :, :length]) for layer in cache.layers]


def _padded(rows: Sequence[Owners]) -> Owners:
    width = max(map(len, rows))
    return np.stack([np.pad(row, (width - len(row), 0), constant_values=NOBODY) for row in rows])
