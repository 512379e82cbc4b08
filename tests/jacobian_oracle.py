"""The jacobian rollout by plain autograd: whole forward passes, every row, and modules found by their names.

A block's branch `a` is what the block gives with its MLP silenced, less what it gives with its mixers silenced too.
"""

import re
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import torch

from tests import oracle

MIXER = re.compile(r"Attention|Attn|Mixer|DeltaNet|ShortConv|MambaLayer|RecurrentBlock|RwkvFeedForward|MLA$|GQA$")
MLP = re.compile(r"(MLP|Mlp|Mo[Ee]|FFN|FeedForward|Experts)(Block)?$")
LATE_PARTS = ("fc2", "output.dense", "post_feedforward_layernorm", "post_mlp_layernorm", "post_per_layer_input_norm")
# Blocks that weigh or normalise the stream again beside their MLP. The input of this module is what counts.
JOINS = {
    "DeepseekV4DecoderLayer": "ffn_hc",
    "DogeDecoderLayer": "post_attention_layernorm",
    "ErgoDecoderLayer": "pre_feedforward_layernorm",
    "MiniMaxDecoderLayer": "post_attention_layernorm",
}
# Blocks with an MLP between two mixers. Their branch is the sum of these modules' outputs.
SUMMED = {
    "InklingDecoderLayer": ("attn_sconv", "mlp_sconv"),
    "LongcatFlashDecoderLayer": ("self_attn.0", "self_attn.1"),
}
POST_NORM_ENDS = ("attention.output.dense", "attn.c_proj", "self_attn.out_proj")


class _Done(Exception):
    pass


def blocks_of(model):
    lists = [list(m.children()) for m in model.modules() if isinstance(m, torch.nn.ModuleList | torch.nn.ModuleDict)]
    seen = []
    with ExitStack() as stack:
        for member in {member for members in lists for member in members}:
            stack.enter_context(member.register_forward_pre_hook(lambda module, _: seen.append(module)))
        oracle.last_logits(model, [5, 6, 7])
    ran = ([member for member in members if member in seen] for members in lists)
    return max(ran, key=lambda members: sum(w.numel() for member in members for w in member.parameters()))


def parts_of(block):
    """The block's mixers, and its MLPs."""
    children = [
        part for child in block.children() for part in (child if type(child) is torch.nn.ModuleList else [child])
    ]
    mixers = [child for child in children if MIXER.search(type(child).__name__)]
    mlps = [child for child in children if child not in mixers and MLP.search(type(child).__name__)]
    named = dict(block.named_modules())
    mixers = [named.get("attention.output.dense", mixer) for mixer in mixers]
    return mixers, mlps + [named[name] for name in LATE_PARTS if name in named]


def _silence(module, args, kwargs, output):
    adds_residual = type(module).__name__ in ("BloomMLP", "BloomAttention", "MptMLP")
    zero = args[1] if adds_residual else torch.zeros_like(oracle.first(output))
    return type(output)([zero, *output[1:]]) if isinstance(output, tuple | list) else zero


def _output(model, tokens, blocks, streams, module, silenced):
    """What `module` gives when each block is fed its own entry of `streams`, which cuts the graph between them."""
    found = []
    takes_input = type(module).__name__ in JOINS
    module = module.get_submodule(JOINS.get(type(module).__name__, ""))

    def feed(block, args, kwargs):
        given = args[0] if args else kwargs["hidden_states"]
        own = streams.setdefault(block, given.detach().clone().requires_grad_()).clone()
        return ((own, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": own})

    def stop(_, args, output):
        found.append(args[0] if takes_input else oracle.first(output))
        raise _Done

    with ExitStack() as stack, suppress(_Done):
        for block in blocks:
            stack.enter_context(block.register_forward_pre_hook(feed, with_kwargs=True))
        for part in silenced:
            stack.enter_context(part.register_forward_hook(_silence, with_kwargs=True))
        stack.enter_context(module.register_forward_hook(stop))
        oracle.last_logits(model, tokens)
    return found[0][0].double()


def layers(model, tokens):
    """For each block: the skip connection `r`, the branch `a`, and `scores[s]` on the input of block `s`."""
    model, streams, found = oracle.eager(model), {}, []
    blocks = blocks_of(model)
    for t, block in enumerate(blocks):
        mixers, mlps = parts_of(block)
        r = _output(model, tokens, blocks, streams, block, mixers + mlps)
        a, given = _output(model, tokens, blocks, streams, block, mlps) - r, streams[block][0].double()
        ends = [module for name, module in block.named_modules() if name in POST_NORM_ENDS]
        is_normalised = torch.cosine_similarity(r.flatten(), given.flatten(), dim=0) < 0.9999
        if ends and is_normalised and type(block).__name__ not in JOINS:  # a norm follows the sum
            r, a = given, _output(model, tokens, blocks, streams, ends[0], [])
        if names := SUMMED.get(type(block).__name__):
            r, a = given, sum(_output(model, tokens, blocks, streams, block.get_submodule(name), []) for name in names)
        inputs, scores = [streams[earlier] for earlier in blocks[: t + 1]], np.zeros((t + 1, len(a), len(a)))
        for i in range(len(a)) if mixers else ():
            gradients = torch.autograd.grad(
                (a[i] * a[i].detach()).sum(), inputs, retain_graph=True, materialize_grads=True
            )
            scores[:, i] = [gradient[0].flatten(1).double().norm(dim=1) for gradient in gradients]
        found.append(
            SimpleNamespace(r=r.detach().flatten(1), a=a.detach().flatten(1), scores=scores, mixes=bool(mixers))
        )
    return found


def rollout(found, schedule, drop_sink=False):
    """`reach[t]` is the matrix from the input of block `t` down to the embeddings."""
    reach = [np.eye(len(found[0].r))]
    for layer, share in zip(found, schedule, strict=True):
        share, scores = np.reshape(share, (-1, 1)), layer.scores.copy()
        scores[:, :, 0] *= 0.001 if drop_sink else 1
        mixed = sum(part @ below for part, below in zip(scores, reach, strict=True))
        reach.append(
            (1 - share) * reach[-1] + share * mixed / scores.sum(axis=(0, 2))[:, None] if layer.mixes else reach[-1]
        )
    return reach[-1][-1]


def row(model, tokens, rule="norm-shapley", drop_sink=False):
    """What `posbias.profile(kernel="jacobian", rollout_rows="all")` should hold for one prompt."""
    found = layers(model, tokens)
    schedule = [oracle.mixing(layer, rule) for layer in found]
    return {
        "mixing": np.array([np.mean(share) for share in schedule]),
        "adaptive": rollout(found, schedule, drop_sink),
        "attention_only": rollout(found, [1.0] * len(found), drop_sink),
        "fixed_residual": rollout(found, [0.5] * len(found), drop_sink),
    }
