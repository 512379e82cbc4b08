"""What each block adds to the stream by mixing tokens, and the checks that nothing else mixes them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from posbias.models.anatomy.branches import Branch, depends, find_branches
from posbias.models.anatomy.paths import Paths, side_path
from posbias.models.blocks import BlockCall, Untappable, calls_of, check_repeat
from posbias.models.calling import logits_of
from posbias.models.dtypes import at_least_float32
from posbias.models.patching import on_input, on_output


@dataclass(frozen=True)
class Mixer:
    """The token-mixing part of one block. A block that is only an MLP has no branches."""

    branches: Sequence[Branch]
    sources: Sequence[int] = ()
    """Earlier blocks whose input the branches read too, as where keys and values are shared."""
    reads_embedding: bool = False
    """Whether the block also gets its own position's embedding directly, as in Gemma 4."""


@dataclass(frozen=True)
class Mixed:
    """A block, run again as far as its last branch, so that the stream becomes `skip + added`."""

    streams: list[Tensor]
    """The block's input, and then those of its sources."""
    skip: Tensor
    added: Tensor
    """It is differentiable in `streams`."""
    parts: Sequence[tuple[Tensor, Tensor]] = ()
    """For each branch, a factor of 1 on its output, and what it adds."""

    def is_sum(self) -> bool:
        """Whether there is a skip connection, and twice a branch's output would add twice as much."""
        return bool(self.skip.any()) and not any(depends(part, scale) for scale, part in self.parts)


class _Joined(Exception):
    """Ends a repeated block once its branches have joined the stream."""


@torch.enable_grad()
def mix(mixer: Mixer, calls: Sequence[BlockCall], t: int) -> Mixed:
    """A branch adds the derivative of the joined stream by a factor on its output.

    That is `factor · output` in most families, and also right where the stream has several lanes with weights.
    """
    streams = [calls[s].fresh_stream() for s in (t, *mixer.sources)]
    if not mixer.branches:
        return Mixed(streams, streams[0].detach(), torch.zeros_like(streams[0]))
    for s, stream in zip(mixer.sources, streams[1:], strict=True):
        calls[s].repeat(stream)  # it leaves what it shares in an argument that both blocks get
    scales = [torch.ones((), requires_grad=True) for _ in mixer.branches]
    joins = dict.fromkeys(branch.join for branch in mixer.branches)
    joined: dict[nn.Module | None, Tensor] = {}

    def see(join: nn.Module, stream: Tensor) -> None:
        joined[join] = stream.clone()
        if len(joined) == len(joins):
            raise _Joined

    with ExitStack() as stack, suppress(_Joined):
        for branch, scale in zip(mixer.branches, scales, strict=True):
            stack.enter_context(on_output(branch.module, partial(torch.mul, other=scale)))
        for join in joins:
            if join is not None:
                stack.enter_context(on_input(join, partial(see, join)))
        joined[None] = calls[t].repeat(streams[0])
    first, parts = next(iter(joined)), []
    # A block's own output may also hold an MLP that ran beside the branches. Its skip connection is then its input.
    skip = at_least_float32((streams[0] if first is None else joined[first]).detach())
    for branch, scale in zip(mixer.branches, scales, strict=True):
        parts.append((scale, part := _derivative(joined[branch.join], scale)))
        skip = skip - part.detach() if first is not None and branch.join is first else skip
    return Mixed(streams, skip, sum((part for _, part in parts[1:]), parts[0][1]), parts)


def _derivative(tensor: Tensor, scalar: Tensor) -> Tensor:
    """By two backward passes, which cross only the few operations between the two."""
    probe = torch.zeros_like(tensor, requires_grad=True)
    (slope,) = torch.autograd.grad(tensor, scalar, probe, create_graph=True)
    return torch.autograd.grad(slope, probe, create_graph=True)[0]


def checked_mixers(model: nn.Module, blocks: Sequence[nn.Module], tokens: Tensor) -> list[Mixer]:
    calls = repeatable_calls(model, blocks, tokens)
    found = [Mixer(branches) for branches in find_branches(calls)]
    if not any(mixer.branches for mixer in found):
        raise Untappable("none of its layers has a branch that mixes tokens")
    mixers = _with_side_paths(model, blocks, found, tokens)
    for t, mixer in enumerate(mixers):
        mixed = mix(mixer, calls, t)
        if not mixed.is_sum():
            raise Untappable(f"in layer {t + 1}, the stream after token mixing is not a skip connection plus a branch")
        if not all(depends(mixed.added, stream) for stream in mixed.streams[1:]):
            raise side_path(f"layer {t + 1}")
    return mixers


@torch.no_grad()
def repeatable_calls(model: nn.Module, blocks: Sequence[nn.Module], tokens: Tensor) -> list[BlockCall]:
    outputs: list[Tensor] = []
    with ExitStack() as stack, calls_of(blocks) as calls:
        for block in blocks:
            stack.enter_context(on_output(block, lambda output: outputs.append(output.clone())))
        logits_of(model, tokens, last=1)
    for t, call in reversed(list(enumerate(calls))):  # in the order of a rollout
        check_repeat(call.repeat(call.fresh_stream()), outputs[t], f"layer {t + 1}")
    return calls


def _with_side_paths(model: nn.Module, blocks: Sequence[nn.Module], found: list[Mixer], tokens: Tensor) -> list[Mixer]:
    """With the branches held fixed, each stage must read only its own position of the stream or the embedding."""
    paths, mixers = Paths(blocks), list(found)

    def hold(output: Tensor) -> Tensor:
        paths.note(output[:, -1], may_mix=True)
        return output.detach().clone()

    with ExitStack() as stack:
        for branch in (branch for mixer in found for branch in mixer.branches):
            stack.enter_context(on_output(branch.module, hold))
        readings = paths.follow(model, tokens)
    for stage, place, may_mix, reads, mixes in readings:
        if stage in mixes and not may_mix:
            raise Untappable(f"{place} mixes positions outside the branches that it adds to the stream")
        if stage in reads and len(reads) == 1:
            continue
        sources = reads - {0, stage}
        if stage not in reads or stage > len(blocks) or 0 in mixes or (sources and not may_mix):
            raise side_path(place)
        old = mixers[stage - 1]
        shared = sorted({*old.sources, *(source - 1 for source in sources)})
        mixers[stage - 1] = replace(old, sources=shared, reads_embedding=old.reads_embedding or 0 in reads)
    return mixers
