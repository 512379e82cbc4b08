"""The tree of module calls in one forward pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import Tensor, nn

from posbias.models.patching import on_input, on_output
from posbias.models.tap.attention import Attention

Keep: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor | None]]
"""From a module's input or output to what the trace keeps of it, and what goes on in its place, if anything."""


@dataclass(eq=False)
class Call:
    module: nn.Module
    input: Tensor | None = None
    output: Tensor | None = None
    attention: Attention | None = None
    inner: list["Call"] = field(default_factory=list)

    def walk(self) -> Iterator["Call"]:
        """This call and those within it, in the order that they began."""
        yield self
        for call in self.inner:
            yield from call.walk()

    def events(self) -> Iterator[tuple["Call", Tensor]]:
        """The inputs and outputs of the calls within this one, in the order that they came about."""
        for call in self.inner:
            if call.input is not None:
                yield call, call.input
            yield from call.events()
            if call.output is not None:
                yield call, call.output


@contextmanager
def tracing(root: nn.Module, keep_input: Keep, keep_output: Keep) -> Iterator[list[Call]]:
    """Yields the calls that are open. The first one stays, and gets the calls of `root` as its inner ones."""
    open_calls = [Call(root)]

    def enter(module: nn.Module, _: object) -> None:
        open_calls[-1].inner.append(call := Call(module))
        open_calls.append(call)

    def see_input(tensor: Tensor) -> Tensor | None:
        open_calls[-1].input, passed = keep_input(tensor)
        return passed

    def see_output(tensor: Tensor) -> Tensor | None:
        open_calls[-1].output, passed = keep_output(tensor)
        return passed

    def leave(*_: object) -> None:
        open_calls.pop()

    with ExitStack() as stack:
        for module in root.modules():
            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(on_input(module, see_input))
            stack.enter_context(on_output(module, see_output))
            stack.enter_context(module.register_forward_hook(leave))
        yield open_calls
