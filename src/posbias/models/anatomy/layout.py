"""Finding the parts of each attention layer by watching one short forward pass, whatever they are called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor, nn

from posbias.models.anatomy.trace import Call, tracing
from posbias.models.blocks import Untappable, weight_count
from posbias.models.calling import logits_of
from posbias.models.patching import is_wrapped
from posbias.models.tap.attention import Attention
from posbias.models.tap.routing import routed


@dataclass(frozen=True)
class Layer:
    """A block that adds `a = factor · branch(…)` to its input `r`."""

    block: nn.Module
    attention: nn.Module
    projection: nn.Module
    """Takes the heads' outputs, side by side."""
    branch: nn.Module
    factor: float
    after: nn.Module | None
    """The module whose input is `r + a`. None where the MLP runs beside attention."""
    closing: nn.Module | None
    """The module whose output, times `closing_factor`, completes the block's sum. None if that is no plain sum."""
    closing_factor: float
    mlp: nn.Module | None
    heads: int


def find_layers(model: nn.Module, modules: Sequence[nn.Module], tokens: Tensor, route: str) -> list[Layer]:
    """`modules` are the model's blocks."""
    calls = list(_trace(model, tokens, route).walk())
    if not any(call.attention for call in calls):
        raise Untappable("it has no attention layers that go through transformers' attention interface")
    blocks = [call for call in calls if call.module in modules and not call.attention]
    if sum(bool(c.attention) for block in blocks for c in block.walk()) != sum(bool(c.attention) for c in calls):
        raise Untappable("it has attention outside its list of blocks")
    layers = [_layer(number, block) for number, block in enumerate(blocks, 1)]
    for number, (block, following) in enumerate(pairwise(blocks), 1):
        if not _is_sum(following.input, block.output):
            raise Untappable(f"the stream is changed between layers {number} and {number + 1}")
    return layers


def _trace(model: nn.Module, tokens: Tensor, route: str) -> Call:
    def copy(tensor: Tensor) -> tuple[Tensor, None]:
        return tensor.cpu().clone(), None  # some blocks add in place

    def attend(module: nn.Module, attention: Attention) -> Tensor:
        output = attention.output()
        open_calls[-1].inner.append(Call(module, None, output.transpose(1, 2).cpu().clone(), attention))
        return output

    with routed(model, route, attend), tracing(model, copy, copy) as open_calls, torch.no_grad():
        logits_of(model, tokens, last=1)
    return open_calls[0]


def _layer(number: int, block: Call) -> Layer:
    calls = list(block.walk())
    attending = [call for call in calls if call.attention]
    if len(attending) != 1 or attending[0].attention is None:
        kind = "several attention calls" if attending else "no attention (a hybrid or state-space layer)"
        raise Untappable(f"layer {number} has {kind}")
    core, heads = attending[0], attending[0].attention.query.shape[1]
    # A module that runs twice, as one dropout for both branches does, cannot be told apart by a hook.
    runs = Counter(call.module for call in calls if call is not core)
    calls = [call for call in calls if runs[call.module] == 1 or call is core]
    later = calls[calls.index(core) + 1 :]
    projection = next(
        (c for c in later if weight_count(c.module) and _is_sum(c.input, core.output) and _is_affine(c)), None
    )
    if projection is None:
        raise Untappable(
            f"in layer {number}, probabilities times values are not the input of a linear output projection"
        )
    later = [call for call in calls[calls.index(projection) :] if call not in list(projection.walk())[1:]]
    # The branch ends at the projection, or at a norm that follows it. Its multiplier is a number of the block.
    branches = [projection]
    for call in later[1:]:
        if _is_sum(call.input, branches[-1].output):
            branches.append(call)
    factors = [1.0, *(value for value in vars(block.module).values() if isinstance(value, float) and value)]
    others = [call for call in calls[:0:-1] if call not in branches and projection not in call.walk()]
    for branch, factor in product(branches, factors):
        if branch.output is None or not branch.output.any():
            continue
        added = factor * branch.output
        after = next((call for call in later if _is_sum(call.input, block.input, added)), None)
        closings = (
            (call.module, scale)
            for call, scale in product(others, factors)
            if call.output is not None and _is_sum(block.output, block.input, added, scale * call.output)
        )
        closing, scale = next(closings, (None, 1.0))
        if after or closing or _is_sum(block.output, block.input, added):
            # Only what runs after attention cannot feed other positions.
            mlps = [c.module for c in block.inner if c in later and c not in branches and _keeps_shape(c, block)]
            mlp = max(mlps, key=weight_count, default=None)
            parts = block.module, core.module, projection.module, branch.module
            return Layer(*parts, factor, after.module if after else None, closing, scale, mlp, heads)
    raise Untappable(f"in layer {number}, the stream after attention is not its input plus the attention branch")


def _keeps_shape(call: Call, block: Call) -> bool:
    shapes = {None if tensor is None else tensor.shape for tensor in (call.input, call.output, block.input)}
    return len(shapes) == 1


def _is_sum(total: Tensor | None, *terms: Tensor | None) -> bool:
    """Whether `total` is the sum of `terms` to within the rounding of that very sum, entry by entry."""
    if total is None or not total.is_floating_point():
        return False
    flat = [term.double().flatten() for term in terms if term is not None and term.numel() == total.numel()]
    if len(flat) != len(terms):
        return False
    coarsest = max(torch.finfo(t.dtype).eps for t in (total, *terms) if t is not None and t.is_floating_point())
    stacked = torch.stack(flat)
    allowed = (len(terms) - 1) * coarsest * stacked.abs().sum(dim=0) + torch.finfo(total.dtype).tiny
    return bool(((total.double().flatten() - stacked.sum(dim=0)).abs() <= allowed).all())


def _is_affine(call: Call) -> bool:
    if call.input is None or call.output is None:
        return False
    place = next((w.device for w in call.module.parameters() if not w.is_meta), torch.device("cpu"))
    inputs = call.input.flatten(0, -2)
    try:
        with torch.no_grad():
            weight, bias = affine_map(call.module, inputs.to(place))
    except TypeError:  # it takes more than one input
        return False
    expected = call.output.flatten(0, -2).double()
    error = inputs.double() @ weight.cpu().double() + bias.cpu().double() - expected
    return bool(error.norm() <= max(8 * torch.finfo(call.output.dtype).eps, 1e-4) * expected.norm())


def affine_map(projection: nn.Module, like: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix, `[inputs, outputs]`, and the bias of a projection that takes tensors like `like`."""
    weight, bias = getattr(projection, "weight", None), getattr(projection, "bias", None)
    kind = type(projection).__name__
    if (
        kind in ("Linear", "Conv1D")
        and type(weight) is nn.Parameter
        and not (weight.is_meta or any(projection.children()) or is_wrapped(projection))
    ):
        matrix = weight.detach() if kind == "Conv1D" else weight.detach().T
        return matrix, matrix.new_zeros(matrix.shape[1]) if bias is None else bias.detach()
    # An adapter, a correction, or quantised or offloaded weights: read the map off its outputs. Large inputs keep
    # the bias from rounding the weights away.
    size, large = like.shape[-1], 256.0
    outputs = projection.forward(large * torch.eye(size + 1, size, dtype=like.dtype, device=like.device)[None])[0]
    return (outputs[:-1] - outputs[-1]) / large, outputs[-1]
