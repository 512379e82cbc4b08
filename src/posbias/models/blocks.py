"""A model's blocks, whatever is inside them, and calls of them that can be repeated on another stream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from posbias.models.calling import logits_of
from posbias.models.dtypes import is_near
from posbias.models.memory import is_offloaded, release_freed_memory
from posbias.models.patching import first_tensor, main_input, on_input, patched, with_input


class Untappable(Exception):
    """Why a model cannot be measured in some way, as a clause."""


def weight_count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def find_blocks(model: nn.Module, tokens: Tensor) -> list[nn.Module]:
    """The members of the largest list of modules, in the order that they run."""
    lists = [set(module.children()) for module in model.modules() if isinstance(module, nn.ModuleList | nn.ModuleDict)]
    ran: list[tuple[nn.Module, torch.Size]] = []

    def see(module: nn.Module, stream: Tensor) -> None:
        ran.append((module, stream.shape))

    with ExitStack() as stack, torch.no_grad():
        for module in set().union(*lists):
            stack.enter_context(on_input(module, partial(see, module)))
        logits_of(model, tokens, last=1)
    candidates = ([call for call in ran if call[0] in members] for members in lists)
    calls = max(candidates, key=lambda found: sum(weight_count(module) for module, _ in found), default=[])
    if not calls or len(dict(calls)) != len(calls):
        raise Untappable("its layers are not one list of blocks that each run once")
    if any(shape[:2] != tokens.shape for _, shape in calls):
        raise Untappable("its blocks do not take one stream with an entry for each token")
    return list(dict(calls))


@contextmanager
def recomputing(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """Activation checkpointing: each block keeps only its input, and runs again in the backward pass."""

    def frugally(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        release_freed_memory()
        return forward(*args, **kwargs)

    with ExitStack() as stack:
        for block in blocks:
            # A layer that is stopped midway never sends its offloaded weights back.
            early_stop = not is_offloaded(block)
            again = partial(checkpoint, partial(frugally, block.forward), use_reentrant=False, early_stop=early_stop)
            stack.enter_context(patched(block, "forward", again))
        yield


@dataclass(frozen=True)
class BlockCall:
    block: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def fresh_stream(self) -> Tensor:
        """The stream that the block was given, as a tensor to take gradients at."""
        stream = main_input(self.args, self.kwargs)
        assert stream is not None
        return stream.detach().requires_grad_()

    def repeat(self, stream: Tensor) -> Tensor:
        args, kwargs = with_input(self.args, self.kwargs, stream.clone())  # some blocks add to it in place
        output = first_tensor(self.block(*args, **kwargs))
        assert output is not None
        return output


def check_repeat(repeated: Tensor, first: Tensor, what: str) -> None:
    """A block that keeps a state of its own gives another result the second time."""
    if not is_near(repeated, first):
        raise Untappable(f"{what} cannot be run a second time with the same result")


@contextmanager
def calls_of(blocks: Sequence[nn.Module]) -> Iterator[list[BlockCall]]:
    """Yields a list that receives each block's call."""
    calls: list[BlockCall] = []

    def keep(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (stream := main_input(args, kwargs)) is not None:
            calls.append(BlockCall(block, *with_input(args, kwargs, stream.detach().clone())))

    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
        yield calls


def why_not(check: Callable[[], object]) -> str | None:
    """The reason with which the check of a capability fails, or None if it passes."""
    try:
        check()
    except Untappable as reason:
        return str(reason)
    return None
