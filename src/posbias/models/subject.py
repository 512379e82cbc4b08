"""A model under measurement: checked, tapped and tuned for as long as a `with` lasts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from posbias.models.anatomy.checks import SHORT, check_gradients, checked_layers, failing_as
from posbias.models.anatomy.layout import Layer
from posbias.models.anatomy.mixers import Mixer, checked_mixers, repeatable_calls
from posbias.models.anatomy.paths import probe_like
from posbias.models.anatomy.recording import Pass, keep_attention, record_layer
from posbias.models.anatomy.sites import Sites, find_heads
from posbias.models.blocks import Untappable, calls_of, check_repeat, find_blocks, recomputing, why_not
from posbias.models.calling import embeddings_of, input_device, logits_of, reset_rope
from posbias.models.cpu.attention import fastest_output
from posbias.models.cpu.fast import fast_layers
from posbias.models.dtypes import dtype_of
from posbias.models.memory import is_offloaded, needing_memory
from posbias.models.patching import evaluating, patched
from posbias.models.tap.attention import Attention
from posbias.models.tap.edits import Tap, tap_on, unedited, working_route
from posbias.models.tap.routing import own_attention


class Subject:
    """Get one from `tapped`. Each capability has its own check, and its methods raise `Untappable` with the reason."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.trial = torch.empty(0)
        """A short prompt for the checks."""
        self.blocks: list[nn.Module] = []
        self.layers: list[Layer] = []
        """The parts of each block, if all are plain attention that passes the checks."""
        self.why_no_layers: str | None = None
        self._mixers: list[Mixer] = []
        self._sites: list[Sites] = []
        self._route = ""
        self.checkpointing = False
        """Whether blocks are recomputed in the backward pass, to save memory."""
        self.tap = Tap()
        """It is on the model only if that has `layers`."""

    @property
    def dtype(self) -> torch.dtype:
        return dtype_of(self.model)

    @property
    def device(self) -> torch.device:
        return input_device(self.model)

    def attention_layers(self) -> list[Layer]:
        if not self.layers:
            raise Untappable(self.why_no_layers)
        return self.layers

    def mixers(self) -> list[Mixer]:
        """The token-mixing branches of each block, of whatever kind."""
        if not self.blocks:
            raise Untappable(self.why_no_layers)
        with failing_as("its layers cannot be traced"):
            self._mixers = self._mixers or checked_mixers(self.model, self.blocks, self.trial)
        return self._mixers

    def heads(self) -> list[list[Sites]]:
        """For each block, the projections that take its attention heads. Other kinds of layer have none."""
        if self.layers or not self.blocks:
            return [[Sites(layer.heads, layer.projection, None)] for layer in self.attention_layers()]
        with failing_as("its attention cannot be tapped"):
            sites = self._sites = self._sites or find_heads(self.model)
        by_block = [[one for one in sites if one.projection in set(block.modules())] for block in self.blocks]
        if sum(map(len, by_block)) != len(sites) or len({one.projection for one in sites}) != len(sites):
            raise Untappable("its attention heads do not each belong to one layer")
        return by_block

    def attention_route(self) -> str:
        """Raises `Untappable` if no layer has attention that can be tapped."""
        self._route = self._route or working_route(self.model)[0]
        return self._route

    @contextmanager
    def any_attention(self) -> Iterator[Tap]:
        """A tap on all attention that the model has, which in a hybrid is only some of its layers."""
        with nullcontext(self.tap) if self.layers else tap_on(self.model, self.attention_route()) as tap:
            yield tap

    def start_checkpointing(self) -> bool:
        """Turn it on, unless blocks that are not plain attention then give another gradient. Says whether it is on."""

        def gradient(checkpointing: bool) -> Tensor:
            with patched(self, "checkpointing", checkpointing), self.run(self.trial) as done:
                return torch.autograd.grad(done.logits, done.embeddings, probe_like(done.logits))[0]

        def compare() -> None:
            with failing_as("its blocks cannot be repeated"):
                found = gradient(True)
                if is_offloaded(self.model):  # which has no room for a pass without checkpointing
                    repeatable_calls(self.model, self.blocks, self.trial)
                else:
                    check_repeat(found, gradient(False), "its blocks")

        self.checkpointing = bool(self.layers) or (bool(self.blocks) and not why_not(compare))
        return self.checkpointing

    def tokens(self, prompts: Sequence[dict[str, Any]]) -> Tensor:
        """The token ids of prompts of one length."""
        return torch.from_numpy(np.stack([prompt["tokens"] for prompt in prompts])).to(self.device)

    @contextmanager
    def run(
        self,
        tokens: Tensor,
        *,
        record: bool = False,
        repeatable: bool = False,
        last: int = 1,
        edit_embeddings: Callable[[Tensor], Tensor] | None = None,
        positions: Tensor | None = None,
    ) -> Iterator[Pass]:
        """A forward pass, with the logits of the `last` positions, or for 0 of all.

        Take gradients inside the `with`, since checkpointing repeats parts of it.
        """
        done = Pass(tokens)
        reset_rope(self.model)
        with ExitStack() as whole:
            if last == 1 and self.layers and (mlp := self.layers[-1].mlp):
                whole.enter_context(patched(mlp, "forward", partial(_last_position_only, mlp.forward)))
            if self.checkpointing and torch.is_grad_enabled():
                whole.enter_context(recomputing(self.blocks))
            with ExitStack() as forward, embeddings_of(self.model, tokens, edit_embeddings) as found:
                if repeatable:
                    done.calls = forward.enter_context(calls_of(self.blocks))
                if record:
                    forward.enter_context(self.tap.editing(partial(keep_attention, done)))
                    for layer in self.layers:
                        record_layer(forward, layer, done)
                done.logits = logits_of(self.model, tokens, last=last, positions=positions)
            done.embeddings = found[0]
            yield done

    def editing(self, edit: Callable[[int, Attention], Attention]) -> AbstractContextManager[None]:
        """Add an edit that sees each layer's number and attention call, and returns the call to compute."""
        numbers = {layer.attention: t for t, layer in enumerate(self.layers)}
        return self.tap.editing(lambda module, attention: edit(numbers[module], attention))


def _last_position_only(forward: Callable[..., Any], hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Run the last MLP where it matters. Its output elsewhere reaches no logit that is kept."""

    def cut(value: Any) -> Any:
        return (
            value[:, -1:].contiguous() if isinstance(value, Tensor) and value.shape[:2] == hidden.shape[:2] else value
        )

    output = forward(cut(hidden), *map(cut, args), **{name: cut(value) for name, value in kwargs.items()})
    widen = partial(pad, pad=(0, 0, hidden.shape[1] - 1, 0))
    return widen(output) if isinstance(output, Tensor) else (widen(output[0]), *output[1:])


@contextmanager
def tapped(model: Any, tokens: np.ndarray[Any, Any], name: str, *, onednn: bool = False) -> Iterator[Subject]:
    """Check `model` on the prompt `tokens`, and tap it if it passes."""
    subject = Subject(model)
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        stack.enter_context(own_attention(model))
        stack.enter_context(fast_layers(model, onednn=onednn))
        trial = subject.tokens([{"tokens": tokens}])
        subject.trial = trial[:, :SHORT]
        try:
            with unedited(model), needing_memory(name):
                check_gradients(model, trial, name)
                subject.blocks = find_blocks(model, subject.trial)
                route, subject.layers = checked_layers(model, subject.blocks, trial)
        except Untappable as reason:
            subject.why_no_layers = str(reason)
        else:
            subject.tap = stack.enter_context(tap_on(model, route))
            stack.enter_context(patched(subject.tap, "compute", partial(fastest_output, onednn=onednn)))
        yield subject
