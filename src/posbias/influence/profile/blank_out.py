"""The blank-out profile: how far the target's logit moves when one embedding is set to zero."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from posbias.influence.gradient import targets_of
from posbias.models.anatomy.checks import non_finite
from posbias.models.anatomy.recording import Pass
from posbias.models.dtypes import relative_error
from posbias.models.memory import is_out_of_memory
from posbias.models.subject import Subject
from posbias.models.tap.attention import Attention
from posbias.runs.storage.rows import Measured
from posbias.schema import Row

_MOST_COPIES = 16


@dataclass
class BlankOut:
    """Runs copies of a prompt together, each with another position blanked, up to `batch_tokens` tokens."""

    subject: Subject
    batch_tokens: int

    @torch.no_grad()
    def __call__(self, prompts: Sequence[Row]) -> Measured:
        return Measured([{"blank_out": self._changes(prompt)} for prompt in prompts])

    def _changes(self, prompt: Row) -> np.ndarray:
        tokens = self.subject.tokens([prompt])
        length = tokens.shape[1]
        with self.subject.run(tokens, record=True) as clean:
            target = int(targets_of(clean, [prompt])[0])
        reuse = self._prefix_can_be_reused(tokens, clean)
        logits, first = [], 0
        while first < length:
            start = first if reuse else 0
            count = min(max(self.batch_tokens // (length - start), 1), _MOST_COPIES, length - first)
            logits.append(self._logits(tokens, clean, start, range(first, first + count))[:, target].cpu())
            first += count
        changes = (torch.cat(logits).double() - clean.logits[0, -1, target].item()).abs()
        if not changes.isfinite().all():
            raise non_finite(self.subject.dtype)
        return changes.numpy()

    def _logits(self, tokens: Tensor, clean: Pass, start: int, blanked: range) -> Tensor:
        """The last logits of one copy for each position in `blanked`, computing only from `start` on."""

        def blank(embeddings: Tensor) -> Tensor:
            embeddings = embeddings.clone()
            embeddings[range(len(blanked)), [j - start for j in blanked]] = 0
            return embeddings

        suffix = tokens[:, start:].repeat(len(blanked), 1)
        positions = torch.arange(start, tokens.shape[1], device=tokens.device).expand_as(suffix) if start else None
        with (
            self.subject.editing(partial(_after_prefix, clean, start)) if start else nullcontext(),
            self.subject.run(suffix, edit_embeddings=blank, positions=positions) as done,
        ):
            return done.logits[:, -1]

    def _prefix_can_be_reused(self, tokens: Tensor, clean: Pass) -> bool:
        """Whether the short cut gives what the whole prompt gives. Some families number positions their own way."""
        if not self.subject.layers:
            return False
        middle = tokens.shape[1] // 2
        blanked = range(middle, middle + 1)
        whole = self._logits(tokens, clean, 0, blanked)
        try:
            short = self._logits(tokens, clean, middle, blanked)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        rounding = max(4 * torch.finfo(self.subject.dtype).eps, 1e-5)
        return relative_error(short, whole) <= rounding


def _after_prefix(clean: Pass, start: int, layer: int, attention: Attention) -> Attention:
    """The attention of a suffix, over the unchanged prefix's keys and values and then its own."""
    whole = clean.attention[layer]

    def joined(before: Tensor, own: Tensor) -> Tensor:
        return torch.cat([before[:, :, :start].expand(len(own), -1, -1, -1), own], dim=2)

    key, value = joined(whole.key, attention.key), joined(whole.value, attention.value)
    return replace(whole.rows(start, whole.length), query=attention.query, key=key, value=value)
