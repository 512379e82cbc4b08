"""The kernel `jacobian`, for any token mixer: `A_ij ∝ ‖∂⟨a_i, u⟩/∂r_j‖₂`, with `u = a_i` held constant.

`r` is the stream that enters a block, and `a` is what the block's token-mixing branches add to it.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from posbias.influence.gradient import position_norms
from posbias.influence.kernels.base import RowKernel, Tile
from posbias.influence.sampling import Ints
from posbias.models.anatomy.mixers import mix
from posbias.models.anatomy.recording import Pass, token_moments
from posbias.models.dtypes import at_least_float32
from posbias.models.subject import Subject
from posbias.stats.distances import Floats


class BranchJacobian(RowKernel):
    default_rows, exact_length = 8, 0
    repeats_blocks = True

    def __init__(self, subject: Subject, done: Pass, t: int, slopes: Sequence[float] | None) -> None:
        super().__init__(subject, done, t, slopes)
        mixer = subject.mixers()[t]
        self.mixes, self.sources = bool(mixer.branches), mixer.sources
        self._mixed = mix(mixer, done.calls, t)

    @staticmethod
    def check(subject: Subject) -> object:
        return subject.mixers()

    def moments(self) -> Floats:
        return token_moments(self._mixed.skip, self._mixed.added.detach()).numpy()

    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        """Prompts do not read each other, so one backward pass gives a row of each."""
        added, streams = self._mixed.added, self._mixed.streams
        for together in zip_longest(*rows):
            chosen = [(prompt, int(row)) for prompt, row in enumerate(together) if row is not None]
            direction = torch.zeros_like(added)
            for place in chosen:
                direction[place] = _unit(added[place].detach())
            gradients = torch.autograd.grad(added, streams, direction, retain_graph=True)
            norms = np.stack([position_norms(gradient.flatten(2)) for gradient in gradients])
            for prompt, row in chosen:
                yield Tile(prompt, np.array([row]), torch.from_numpy(norms[:, prompt, None, : row + 1]))


def _unit(vector: Tensor) -> Tensor:
    """A row's scale cancels, and a huge activation would overflow in 16 bits."""
    wide = at_least_float32(vector)
    return (wide / wide.square().sum().sqrt().clamp(min=torch.finfo(wide.dtype).tiny)).to(vector.dtype)


KERNEL = BranchJacobian
