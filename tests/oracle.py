"""Slow, obvious versions of the measurements, built on transformers' own eager attention and on names.

Nothing here uses posbias: dense matrices, one prompt at a time, in float64.
"""

import copy
import re
import sys
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

PROJECTIONS = ("o_proj", "c_proj", "out_proj", "dense", "wo", "Wo", "o", "out")
MLPS = re.compile(r"^(mlp|ffn|feed_forward|block_sparse_moe|moe|shared_mlp|mlp_block|fc2|post_feedforward_layernorm)$")


def eager(model):
    model = copy.deepcopy(model).eval()
    for module in model.modules():
        if hasattr(getattr(module, "config", None), "_attn_implementation"):
            module.config._attn_implementation = "eager"
    return model


def last_logits(model, tokens, edit=lambda embeddings: embeddings):
    tokens = torch.as_tensor(tokens)[None]

    def hook(_, __, output):
        return edit(output) if output.shape[:2] == tokens.shape else output

    with model.get_input_embeddings().register_forward_hook(hook):
        return model(input_ids=tokens, use_cache=False).logits[0, -1]


def embedding_gradient(model, tokens, objective):
    kept = []

    def keep(embeddings):
        kept.append(embeddings.detach().requires_grad_())
        return kept[-1].clone()

    return torch.autograd.grad(objective(last_logits(model, tokens, keep).double()), kept[0])[0][0].double()


def gradient(model, tokens, target=None):
    def probability(logits):
        return logits.softmax(-1)[logits.argmax() if target is None else target]

    return embedding_gradient(eager(model), tokens, probability).norm(dim=-1).numpy()


def answer_gradient(model, before, answer):
    """Of the answer's log-probability, as a sum over one pass for each of its tokens."""
    model = eager(model)
    parts = [
        embedding_gradient(model, [*before, *answer[:n]], lambda logits, t=token: logits.log_softmax(-1)[t])
        for n, token in enumerate(answer)
    ]
    return sum(part[: len(before)] for part in parts).norm(dim=-1).numpy()


@torch.no_grad()
def blank_out(model, tokens):
    model = eager(model)
    clean = last_logits(model, tokens)
    changed = [
        last_logits(model, tokens, lambda e, j=j: e.index_fill(1, torch.tensor(j), 0)) for j in range(len(tokens))
    ]
    return (torch.stack(changed)[:, clean.argmax()] - clean.max()).abs().double().numpy()


@torch.no_grad()
def reply(model, tokens, steps, stops=(256,)):
    """Plain greedy `generate` on a fresh copy, without the token that stops it."""
    own = model.generation_config.eos_token_id
    stops = sorted({*stops, *(own if isinstance(own, list) else [own])} - {None})
    model, tokens = eager(model), torch.as_tensor(tokens)[None]
    model.generation_config = type(model.generation_config)(eos_token_id=stops, pad_token_id=stops[0])
    output = model.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=steps)
    return [token for token in output[0, tokens.shape[1] :].tolist() if token not in stops]


@torch.no_grad()
def log_probability(model, tokens, answer):
    whole = torch.tensor([[*tokens, *answer[:-1]]])
    logs = eager(model)(input_ids=whole, use_cache=False).logits[0, len(tokens) - 1 :].double().log_softmax(-1)
    return float(sum(logs[place, token] for place, token in enumerate(answer)))


def first(value):
    return value[0] if isinstance(value, tuple | list) else value


def attention_calls(model, tokens):
    """For each layer: its attention module, probabilities `[heads, n, n]` and values `[heads, n, size]`."""
    calls = []

    def spy(original):
        def attend(module, query, key, value, *args, **kwargs):
            # With the identity for values, the output is the probabilities as the layer really applies them.
            identity = torch.eye(key.shape[2], dtype=value.dtype).expand(*key.shape[:3], -1)
            probabilities = original(module, query, key, identity, *args, **kwargs)[0][0].transpose(0, 1)
            values = value[0].repeat_interleave(query.shape[1] // value.shape[1], dim=0)
            calls.append(
                SimpleNamespace(module=module, probabilities=probabilities, values=values, query=query[0], key=key[0])
            )
            return original(module, query, key, value, *args, **kwargs)

        return attend

    def own_attention(module, args, kwargs, output):
        hidden = args[0]
        if type(module).__name__ == "BloomAttention":
            values = module.query_key_value(hidden)[0].view(len(tokens), module.num_heads, 3, -1)[:, :, 2]
        else:
            values = module.Wqkv(hidden)[0].view(len(tokens), 3, module.n_heads, -1)[:, 2]
        calls.append(SimpleNamespace(module=module, probabilities=output[1][0], values=values.transpose(0, 1)))

    with ExitStack() as stack:
        for source in {sys.modules[type(module).__module__] for module in model.modules()}:
            if hasattr(source, "eager_attention_forward"):
                stack.enter_context(
                    mock.patch.object(source, "eager_attention_forward", spy(source.eager_attention_forward))
                )
        for module in model.modules():
            if type(module).__name__ in ("BloomAttention", "MptAttention"):
                stack.enter_context(module.register_forward_hook(own_attention, with_kwargs=True))
        last_logits(model, tokens)
    return calls


def projection_of(block, attention):
    named = dict(block.named_modules())
    own = [getattr(attention, name) for name in PROJECTIONS if hasattr(attention, name)]
    return (
        getattr(own[0], "linear", own[0])
        if own
        else named.get("attention.output.dense") or named["multi_head_attention.dense"]
    )


@torch.no_grad()
def layers(model, tokens, post_norm=False):
    """For each layer: `probabilities`, `values`, `weight`, the stream `r` and the branch `a`.

    The branch is what the block adds with its MLP silenced; in a `post_norm` block, the projection's output.
    """
    model = eager(model)
    found = attention_calls(model, tokens)
    lists = (m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
    blocks = next(blocks for blocks in lists if found[0].module in set(blocks.modules()))
    for layer, block in zip(found, blocks, strict=False):
        projection, seen = projection_of(block, layer.module), {}

        def silence(module, args, output):
            zero = args[1] if type(module).__name__ in ("BloomMLP", "MptMLP") else torch.zeros_like(first(output))
            return (zero, *output[1:]) if isinstance(output, tuple) else zero

        def watch(_, args, kwargs, output, seen=seen):
            seen.update(r=(args[0] if args else kwargs["hidden_states"])[0], out=first(output)[0].clone())

        with ExitStack() as stack:
            for name, module in block.named_modules():
                if MLPS.match(name) or name in ("post_mlp_layernorm", "output.dense"):
                    stack.enter_context(module.register_forward_hook(silence))
            stack.enter_context(block.register_forward_hook(watch, with_kwargs=True))
            stack.enter_context(
                projection.register_forward_hook(lambda _, __, y, seen=seen: seen.update(y=y[0].clone()))
            )
            last_logits(model, tokens)
        layer.r = seen["r"].double()
        layer.a = seen["y"].double() if post_norm else seen["out"].double() - layer.r
        layer.weight = (projection.weight if type(projection).__name__ == "Conv1D" else projection.weight.T).double()
        layer.probabilities, layer.values = layer.probabilities.double(), layer.values.double()
    return found


def contribution_scores(probabilities, values, weight):
    c = torch.einsum("hij,hjk,hkd->ijd", probabilities, values, weight.reshape(*values.shape[::2], -1))
    y = c.sum(dim=1, keepdim=True)
    return (y.abs().sum(-1) - (y - c).abs().sum(-1)).clamp(min=0)


def kernel(layer, kind, slopes=0.0):
    if kind == "contribution":
        scores = contribution_scores(layer.probabilities, layer.values, layer.weight).numpy()
    elif kind == "attention":
        scores = layer.probabilities.mean(dim=0).numpy()
    else:
        visible = layer.probabilities.sum(dim=0).numpy() > 0
        return alibi_kernel(len(visible), slopes, visible=visible)
    scores = np.where(scores.any(axis=1, keepdims=True), scores, np.eye(len(scores)))
    return scores / scores.sum(axis=1, keepdims=True)


def alibi_kernel(n, slopes=0.0, diagonal=0.0, weights=1.0, window=None, causal=True, visible=None):
    distance = np.subtract.outer(np.arange(n), np.arange(n))
    if visible is None:
        visible = ((distance >= 0) | (not causal)) & (np.abs(distance) < (window or n))
    total = np.zeros((n, n))
    heads = np.array(np.broadcast_arrays(slopes, diagonal, weights), dtype=float).reshape(3, -1)
    for slope, own, weight in heads.T:
        scores = np.where(visible, own * np.eye(n) - slope * np.abs(distance), -np.inf)
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        total += weight * scores / scores.sum(axis=1, keepdims=True)
    return total / heads[2].sum()


def mixing(layer, rule="norm-shapley", scale=1.0):
    if rule == "token-energy":
        r, a = layer.r.square().sum(-1), (scale * layer.a).square().sum(-1)
        return (a / (r + a)).numpy()
    r, a, total = layer.r.norm(), (scale * layer.a).norm(), (layer.r + scale * layer.a).norm()
    return float(a / (r + a) if rule == "relative-norm" else ((total + a - r) / (2 * total)).clamp(0, 1))


def without_sink(matrix):
    matrix = matrix * np.where(np.arange(len(matrix)), 1, 0.001)
    return matrix / matrix.sum(axis=1, keepdims=True)


def rollout(kernels, schedule):
    """`schedule` is one λ for all, or for each layer one λ or one a position."""
    product = np.eye(len(kernels[0]))
    for matrix, share in zip(kernels, [schedule] * len(kernels) if np.isscalar(schedule) else schedule, strict=True):
        share = np.reshape(share, (-1, 1))
        product = ((1 - share) * np.eye(len(matrix)) + share * matrix) @ product
    return product[-1]


def row(model, tokens, kind="contribution", rule="norm-shapley", slopes=0.0, post_norm=False, drop_sink=False):
    """What `posbias.profile` should hold for one prompt."""
    found = layers(model, tokens, post_norm)
    kernels, schedule = [kernel(layer, kind, slopes) for layer in found], [mixing(layer, rule) for layer in found]
    kernels = [without_sink(matrix) if drop_sink else matrix for matrix in kernels]
    return {
        "gradient": gradient(model, tokens),
        "mixing": np.array([np.mean(share) for share in schedule]),
        "adaptive": rollout(kernels, schedule),
        "attention_only": rollout(kernels, 1.0),
        "fixed_residual": rollout(kernels, 0.5),
    }


def assert_close(actual, expected, tolerance=1e-3, name=""):
    """Each entry within `tolerance` of itself, or within a hundredth of that of the largest."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(
        actual, expected, rtol=tolerance, atol=tolerance / 100 * np.abs(expected).max(), err_msg=name
    )
