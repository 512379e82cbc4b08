"""Finding the branches of a block that mix tokens, from where gradients flow. Nothing is assumed of their insides."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from posbias.models.anatomy.paths import probe_like
from posbias.models.anatomy.trace import Call, tracing
from posbias.models.blocks import BlockCall, Untappable


@dataclass(frozen=True)
class Branch:
    module: nn.Module
    """Its output goes into the stream."""
    join: nn.Module | None
    """Its input is the stream once the branch has joined. None stands for the block's output."""


def depends(tensor: Tensor, on: Tensor, avoiding: Sequence[Tensor] = ()) -> bool:
    """Whether autograd has a path from one tensor back to another, whatever the weights on it."""
    goal = torch.autograd.graph.get_gradient_edge(on).node
    seen, waiting = {None, *(other.grad_fn for other in avoiding)}, [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is goal:
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False


def find_branches(calls: Sequence[BlockCall]) -> list[list[Branch]]:
    """For each block, from its call on one short prompt."""
    streams = [call.fresh_stream() for call in calls]
    return [_Search(call, streams[: t + 1]).branches for t, call in enumerate(calls)]


class _Search:
    def __init__(self, call: BlockCall, streams: Sequence[Tensor]) -> None:
        """The last of `streams` is this block's. It may read the others, through keys and values that they left."""
        self._streams, self._stream = streams, streams[-1]
        with tracing(call.block, lambda x: (x.clone(), None), self._keep_output) as calls:
            self._output = call.repeat(self._stream)
        (block,) = calls[0].inner
        # A module that runs twice, as one dropout for both branches does, cannot be told apart by a hook.
        runs = Counter(inner.module for inner in block.walk())
        self._events = [(inner, tensor) for inner, tensor in block.events() if runs[inner.module] == 1]
        self._held: list[Tensor] = []
        self.branches: list[Branch] = []
        self._search(block)

    def _keep_output(self, output: Tensor) -> tuple[Tensor, Tensor | None]:
        # All that follows must pass through the kept tensor, and must not change it in place.
        kept = output.clone()
        return kept, kept.clone() if self._is_by_token(output) else None

    def _is_by_token(self, tensor: Tensor) -> bool:
        return tensor.requires_grad and tensor.shape[:2] == self._stream.shape[:2]

    def _search(self, parent: Call) -> None:
        for call in parent.inner:
            if call.output is None or not self._is_by_token(call.output) or not self._mixes(call.output):
                continue
            if depends(self._output, self._stream, avoiding=[call.output]):
                self.branches.append(self._branch_from(call.module, call.output))
            else:  # the skip connection is inside it, as in BERT and BLOOM
                self._search(call)

    def _mixes(self, tensor: Tensor) -> bool:
        """Whether the last position reads earlier ones, other than through the branches found so far."""
        last = tensor[:, -1]
        with ExitStack() as stack:
            for held in self._held:
                stack.enter_context(held.register_hook(torch.zeros_like))
            found = torch.autograd.grad(last, self._streams, probe_like(last), retain_graph=True, allow_unused=True)
        return any(gradient is not None and gradient[:, :-1].any() for gradient in found)

    def _branch_from(self, module: nn.Module, end: Tensor) -> Branch:
        """Follow a mixer's output through whatever reads it alone, such as a norm, until it meets the stream."""
        start = next((place for place, (_, tensor) in enumerate(self._events) if tensor is end), None)
        if start is None:
            raise Untappable(f"layer {len(self._streams)} runs its token mixer more than once")
        self._held.append(end)
        for call, tensor in self._events[start + 1 :]:
            if not self._is_by_token(tensor) or not depends(tensor, end):
                continue
            has_met = depends(tensor, self._stream, avoiding=[end])
            if tensor is call.output and not has_met:
                self._held.append(end := tensor)
                module = call.module
            elif tensor is call.input and has_met and tensor.shape == self._stream.shape:
                return Branch(module, call.module)
        return Branch(module, None)
