"""What a rollout needs of one layer: its moments, and products of vectors with its kernel `A`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from posbias.influence.sampling import Ints, sampled_rows
from posbias.models.anatomy.recording import Pass
from posbias.models.dtypes import in_float64
from posbias.models.subject import Subject
from posbias.stats.distances import Floats

SINK_KEPT = 0.001
"""Dropping the sink multiplies a kernel's first column by this, before its rows are normalised."""


class Tile(NamedTuple):
    """Some rows of one prompt's kernel. Columns beyond the last are zero."""

    prompt: int
    rows: Ints
    scores: Tensor
    """`[streams, rows, columns]`, on the layer's own input and then on those of its `sources`."""


@dataclass(frozen=True)
class Request:
    """Asks for `vectors @ A`."""

    vectors: Floats
    """`[batch, schedules, length]`."""
    drops_sink: Sequence[bool]
    """For each schedule."""
    importance: Floats
    """`[batch, length]`: rows are drawn in proportion to this."""
    draws: int | None
    """About how many rows to draw for each prompt. None takes all that matter."""
    seeds: Sequence[Sequence[int]]
    visit: Callable[[Tile], None] | None = None
    """Is shown every row of the kernel, normalised."""


class Kernel(ABC):
    """The kernel of layer `t` in one pass. Unless a subclass says otherwise, it is made from the recorded attention."""

    default_rows: ClassVar[int] = 256
    exact_length: ClassVar[int] = 512
    """Past this many tokens, `--rollout-rows auto` draws `default_rows` rows."""
    repeats_blocks: ClassVar[bool] = False
    """Whether it needs a repeatable pass, in place of a recorded one."""
    is_exact: ClassVar[bool] = False
    """Whether its product is so cheap that it never draws rows."""
    mixes = True
    """A block that mixes no tokens has λ = 0."""
    sources: Sequence[int] = ()
    """Earlier layers whose input this one reads too."""

    def __init__(self, subject: Subject, done: Pass, t: int, slopes: Sequence[float] | None) -> None:
        self.subject, self.done, self.t, self.slopes = subject, done, t, slopes

    @staticmethod
    def check(subject: Subject) -> object:
        """Raises `Untappable` if the model has no such kernel."""
        return subject.attention_layers()

    @staticmethod
    def suits(done: Pass, slopes: Sequence[float] | None) -> bool:
        """For what shows only in a pass."""
        return True

    def moments(self) -> Floats:
        """As `token_moments` gives them."""
        return self.done.moments[self.t].numpy()

    @abstractmethod
    def product(self, request: Request) -> Floats:
        """`[streams, batch, schedules, length]`."""


class RowKernel(Kernel):
    """A kernel whose rows cost work each, so that a sample of them can stand in for all."""

    @abstractmethod
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        """The scores, not yet normalised, of each prompt's `rows`, which rise."""

    def product(self, request: Request) -> Floats:
        vectors, rows = request.vectors.copy(), []
        for prompt, (importance, seed) in enumerate(zip(request.importance, request.seeds, strict=True)):
            if request.visit:
                rows.append(np.arange(len(importance)))
                continue
            drawn, chances = sampled_rows(importance, request.draws, np.random.default_rng(seed))
            vectors[prompt][:, drawn] /= chances
            rows.append(drawn)
        product = np.zeros((1 + len(self.sources), *vectors.shape))
        for tile in map(normalised, self.tiles(rows)):
            totals = row_totals(tile.scores[:, :, 0].sum(dim=0).numpy(force=True), request.drops_sink)
            taken = torch.from_numpy(vectors[tile.prompt][:, tile.rows] / totals).to(tile.scores.device)
            product[:, tile.prompt, :, : tile.scores.shape[2]] += (taken @ tile.scores).numpy(force=True)
            if request.visit:
                request.visit(tile)
        product[..., 0] *= sink_factors(request.drops_sink)
        return product


def normalised(tile: Tile) -> Tile:
    """Each row is scaled to sum to 1, in float64. A row without any score keeps its mass on its own position."""
    tile = tile._replace(scores=in_float64(tile.scores))
    totals = tile.scores.sum(dim=(0, 2))
    empty = np.flatnonzero(totals.numpy(force=True) == 0)
    tile.scores[0, empty, tile.rows[empty]] = totals[empty] = 1
    tile.scores.div_(totals[:, None])
    return tile


def sink_factors(drops_sink: Sequence[bool]) -> Floats:
    return np.where(drops_sink, SINK_KEPT, 1.0)


def row_totals(first_column: Floats, drops_sink: Sequence[bool]) -> Floats:
    """`[schedules, rows]`: what normalised rows sum to once each schedule has scaled their first column."""
    return np.asarray(1 - (1 - sink_factors(drops_sink))[:, None] * first_column)
