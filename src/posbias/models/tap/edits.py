"""A stack of edits on a model's attention calls, which also holds with caches, padding and batches."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

import torch
from torch import Tensor, nn

from posbias.errors import first_line
from posbias.models.blocks import Untappable
from posbias.models.calling import accepted, input_device, probe_tokens
from posbias.models.dtypes import relative_error
from posbias.models.memory import is_out_of_memory
from posbias.models.patching import evaluating, patched
from posbias.models.tap.attention import Attention
from posbias.models.tap.routing import DENSE, LEAN, own_attention, routed

Edit: TypeAlias = Callable[[nn.Module, Attention], Attention]
"""Sees an attention module and its call, and returns the call to compute."""

_TAP = "_posbias_tap"


class Tap:
    """Get one from `tap_on`. Edits apply in the order in which they were entered."""

    def __init__(self) -> None:
        self.edits: tuple[Edit, ...] = ()
        self.compute: Callable[[Attention], Tensor] = Attention.output
        """Turns the edited call into its output."""

    def editing(self, edit: Edit) -> AbstractContextManager[None]:
        return patched(self, "edits", (*self.edits, edit))

    def __call__(self, module: nn.Module, attention: Attention) -> Tensor:
        for edit in self.edits:
            attention = edit(module, attention)
        return self.compute(attention)


@contextmanager
def tap_on(model: nn.Module, route: str) -> Iterator[Tap]:
    """Route the model's attention through its one tap, which a `with` further out may have made."""
    tap = vars(model).get(_TAP) or Tap()
    with patched(model, _TAP, tap), routed(model, route, tap):
        yield tap


def unedited(model: nn.Module) -> AbstractContextManager[None]:
    """Set any edits aside, as the self-checks need."""
    return patched(tap, "edits", ()) if (tap := vars(model).get(_TAP)) else nullcontext()


def working_route(model: nn.Module) -> tuple[str, list[nn.Module]]:
    """A route on which the model gives its own logits, also with padding, and the modules that then attend.

    This asks far less than a rollout does, so the attention layers of a hybrid pass too.
    """
    tokens = probe_tokens(model).repeat(2, 1)
    mask = (torch.arange(tokens.shape[1]) >= torch.tensor([[0], [5]])).to(input_device(model), torch.long)
    options = accepted(model, {"attention_mask": mask, "use_cache": False})

    def logits() -> Tensor:
        found: Tensor = model(input_ids=tokens, **options, return_dict=True).logits[:, -1]
        return found

    reason = "its output changes when its attention is tapped"
    with evaluating(model), torch.no_grad(), unedited(model):
        with own_attention(model):
            own = logits()
        for route in (LEAN, DENSE):
            seen: dict[nn.Module, torch.dtype] = {}

            def attend(module: nn.Module, attention: Attention, seen: dict[nn.Module, torch.dtype] = seen) -> Tensor:
                seen[module] = attention.query.dtype
                return attention.output()

            try:
                with routed(model, route, attend):
                    error = relative_error(logits(), own)
            except Exception as failure:  # a family that our attention does not fit can fail anywhere
                if is_out_of_memory(failure):
                    raise
                reason = f"its attention cannot be tapped ({first_line(failure)})"
                continue
            if not seen:
                raise Untappable("it has no attention layers that go through transformers' attention interface")
            if error <= max(1e-3, *(16 * torch.finfo(dtype).eps for dtype in seen.values())):
                return route, list(seen)
    raise Untappable(reason)
