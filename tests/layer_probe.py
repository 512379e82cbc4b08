"""What each layer of a built model does with positions, seen from its arithmetic and without reading its config.

Every block gets the same vector at all positions, so that whatever differs between them is due to position alone.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

LENGTH = 23
DISTANCES = (1, 3, 9)


@dataclass
class Seen:
    attentions: list = field(default_factory=list)  # pairs of queries and scores
    stream: torch.Tensor = None
    other_reach: int = 0  # how many tokens the last one reads other than through attention, itself included


class Spy(TorchFunctionMode):
    """Notes the queries and scores of each attention, and lets every token attend to itself alone."""

    def __init__(self):
        super().__init__()
        self.layer, self.queries = Seen(), None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in ("matmul", "__matmul__", "bmm", "baddbmm") and result.shape[-2:] == (LENGTH, LENGTH):
            self.queries = (kwargs or {}).get("batch1", args[name == "baddbmm" and len(args) > 1])
        if name == "softmax" and result.ndim > 2 and result.shape[-2] == LENGTH <= result.shape[-1] <= LENGTH + 1:
            scores = args[0].detach()[..., :LENGTH].reshape(-1, LENGTH, LENGTH)  # a sink is one more column
            self.layer.attentions.append((self.queries.detach().double().numpy(), scores.double().numpy()))
            return torch.eye(*result.shape[-2:]).expand_as(result)
        return result.detach() if name == "logsumexp" else result  # with which some families weigh their sinks


def blocks_of(model):
    lists = [
        module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and "embed" not in name
    ]
    return max(lists, key=lambda blocks: sum(1 for _ in blocks.parameters()))


def probe(model):
    """For each layer, a dict with its `type` as `--layer-types` spells it, and for attention `slopes` and `rope`."""
    spy, layers = Spy(), []

    def enter(_, args, kwargs):
        stream = args[0] if args else kwargs["hidden_states"]
        vector = torch.randn_like(stream.narrow(stream.shape.index(LENGTH), 0, 1))
        spy.layer = Seen(stream=vector.expand_as(stream).clone().requires_grad_())
        return ((spy.layer.stream, *args[1:]), kwargs) if args else ((), {**kwargs, "hidden_states": spy.layer.stream})

    def leave(_, __, output):
        axis = spy.layer.stream.shape.index(LENGTH)
        last = (output[0] if isinstance(output, tuple | list) else output).select(axis, -1)
        (gradient,) = torch.autograd.grad(last, spy.layer.stream, torch.randn_like(last), retain_graph=True)
        spy.layer.other_reach = int(gradient.movedim(axis, 0).flatten(1).any(dim=1).sum())
        layers.append(described(spy.layer))

    for block in blocks_of(model):
        block.register_forward_pre_hook(enter, with_kwargs=True)
        block.register_forward_hook(leave)
    with spy, torch.random.fork_rng():
        torch.manual_seed(0)
        model.requires_grad_(False)(input_ids=torch.full((1, LENGTH), 7), use_cache=False)
    return layers


def described(seen):
    reach = seen.other_reach
    if not seen.attentions:
        return {"type": "none" if reach == 1 else f"conv:{reach}" if reach < 8 else "decay"}
    if reach > 1 or len(seen.attentions) > 1:
        return {"type": "attention and more"}
    ((queries, scores),) = seen.attentions
    rope = [turned(queries, distance) for distance in DISTANCES]
    visible = scores[0] > -1e4
    last = scores[:, -1, visible[-1]]
    steps = np.diff(last)
    if np.allclose(rope, 1, atol=1e-5) and not np.allclose(steps, steps[:, :1], atol=1e-3):
        return {"type": "attention with another bias"}
    return {
        "type": mask_of(visible),
        "rope": rope,
        "slopes": list(steps.mean(axis=1) * np.allclose(rope, 1, atol=1e-5)),
    }


def turned(queries, distance):
    """The mean cosine of the angles by which a query's coordinates turn over this distance."""
    queries = queries.reshape(-1, *queries.shape[-2:])
    before, here, after = queries[:, : -2 * distance], queries[:, distance:-distance], queries[:, 2 * distance :]
    return float(np.mean(((before + after) * here).sum(axis=(0, 1)) / (2 * here**2).sum(axis=(0, 1))))


def mask_of(visible):
    i, j = np.indices(visible.shape)
    masks = {"causal": j <= i}
    for size in range(2, LENGTH):
        masks[f"window:{size}"], masks[f"chunk:{size}"] = (j <= i) & (i - j < size), (j <= i) & (i // size == j // size)
    return next((name for name, mask in masks.items() if (mask == visible).all()), "another mask")
