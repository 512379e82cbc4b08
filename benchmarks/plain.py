"""The plain protocol: one prompt at a time, autograd to the embeddings, and a second, eager pass without logits."""

from typing import Any

import torch
from torch import Tensor

ROWS = 16


def gradient(model: Any, tokens: Tensor) -> Tensor:
    embeddings = model.get_input_embeddings()(tokens[None]).detach().requires_grad_()
    top = model(inputs_embeds=embeddings, use_cache=False).logits[0, -1].softmax(dim=-1).max()
    return torch.autograd.grad(top, embeddings)[0][0].norm(dim=-1)


@torch.no_grad()
def rollouts(model: Any, tokens: Tensor) -> Tensor:
    """`[3, length]`: adaptive, attention only and fixed residual, for GPT-2 or Llama."""
    gpt2 = model.config.model_type == "gpt2"
    attention = [b.attn for b in model.transformer.h] if gpt2 else [b.self_attn for b in model.model.layers]
    branches, values = [], []
    hooks = [a.register_forward_hook(lambda _, __, out: branches.append(out[0][0])) for a in attention]
    for a in attention:
        hooks.append((a.c_attn if gpt2 else a.v_proj).register_forward_hook(lambda _, __, out: values.append(out[0])))
    before = model.config._attn_implementation
    model.set_attn_implementation("eager")
    seen = model.base_model(tokens[None], output_attentions=True, output_hidden_states=True, use_cache=False)
    model.set_attn_implementation(before)
    for hook in hooks:
        hook.remove()
    length = len(tokens)
    vectors = torch.eye(length)[[-1] * 3]
    for t in reversed(range(len(attention))):
        probabilities, r, a = seen.attentions[t][0], seen.hidden_states[t][0], branches[t]
        heads, size = len(probabilities), attention[t].head_dim
        value = (values[t].chunk(3, dim=-1)[2] if gpt2 else values[t]).reshape(length, -1, size)
        weight = attention[t].c_proj.weight if gpt2 else attention[t].o_proj.weight.T
        value = value.repeat_interleave(heads // value.shape[1], dim=1)
        moved = torch.einsum("jhk,hkd->jhd", value, weight.reshape(heads, size, -1)).contiguous()
        kernel = torch.empty(length, length)
        for start in range(0, length, ROWS):
            c = torch.einsum("hij,jhd->ijd", probabilities[:, start : start + ROWS], moved)
            y = c.sum(dim=1, keepdim=True)
            kernel[start : start + ROWS] = (y.abs().sum(-1) - (y - c).abs().sum(-1)).clamp(min=0)
        kernel = kernel.tril()
        kernel /= kernel.sum(dim=1, keepdim=True)
        total = (r + a).norm()
        mixing = torch.tensor([[((total + a.norm() - r.norm()) / (2 * total)).clamp(0, 1)], [1], [0.5]])
        vectors = (1 - mixing) * vectors + mixing * vectors @ kernel
    return vectors
