"""Sending a model's attention calls through a function of ours. Family exceptions are all in `_ADAPTERS`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedConfig
from transformers.integrations import sdpa_attention
from transformers.masking_utils import eager_mask, sdpa_mask

from posbias.models.patching import patched
from posbias.models.tap.attention import Attention, centred

Attend: TypeAlias = Callable[[nn.Module, Attention], Tensor]
"""From an attention module and its call to the output, `[batch, heads, rows, size]`."""

LEAN, DENSE = "posbias", "posbias_dense"
"""Routes. `LEAN` makes no mask where attention is plainly causal; some families need `DENSE`'s always."""

_ATTEND = "_posbias_attend"


def _interface(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    scaling = query.shape[-1] ** -0.5 if scaling is None else float(scaling)
    if attention_mask is None and 1 < query.shape[2] < key.shape[2]:  # a static cache, empty beyond this prompt
        key, value = key[:, :, : query.shape[2]], value[:, :, : query.shape[2]]
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    call = Attention(query, key, value, scaling, mask, position_bias, softcap, s_aux)
    return vars(module)[_ATTEND](module, call).transpose(1, 2).contiguous(), None


for _name, _mask in ((LEAN, sdpa_mask), (DENSE, eager_mask)):
    AttentionInterface.register(_name, _interface)
    AttentionMaskInterface.register(_name, _mask)


def _with_cache(module: Any, key: Tensor, value: Tensor, options: dict[str, Any]) -> tuple[Tensor, Tensor]:
    cache = next((option for option in options.values() if isinstance(option, Cache)), None)
    return (key, value) if cache is None else cache.update(key, value, module.layer_idx)


def _unless_causal(allowed: Tensor | None) -> Tensor | None:
    """None for a square mask without padding, which the fast ways of computing attention do not need."""
    is_causal = allowed is None or (allowed.shape[2] == allowed.shape[3] and allowed[:, :, -1].all())
    return None if is_causal else allowed


def _bloom(
    module: Any, hidden_states: Tensor, residual: Tensor, alibi: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    query, key, value = module._reshape(module.query_key_value(hidden_states))
    key, value = _with_cache(module, key, value, options)
    mask = _unless_causal(None if attention_mask is None else attention_mask == 0)
    bias = alibi.unflatten(0, (-1, module.num_heads))[: 1 if mask is None else None]
    mixed = _interface(module, query, key, value, mask, scaling=module.inv_norm_factor, position_bias=bias)[0]
    return module.dense(mixed.flatten(2)) + residual, None


def _mpt(
    module: Any, hidden_states: Tensor, position_bias: Tensor, attention_mask: Tensor | None = None, **options: Any
) -> tuple[Tensor, None]:
    fused = module.Wqkv(hidden_states)
    if module.clip_qkv:
        fused = fused.clamp(-module.clip_qkv, module.clip_qkv)
    query, key, value = fused.unflatten(2, (3, module.n_heads, -1)).permute(2, 0, 3, 1, 4)
    key, value = _with_cache(module, key, value, options)
    mask = _unless_causal(None if attention_mask is None else ~attention_mask)
    bias = position_bias[None, :, :, -key.shape[2] :]
    mixed = _interface(module, query, key, value, mask, scaling=module.softmax_scale, position_bias=bias)[0]
    return module.out_proj(mixed.flatten(2)), None


# These bypass `AttentionInterface`. Their stand-ins have to pass the same self-checks as any other family.
_ADAPTERS: dict[str, Callable[..., tuple[Tensor, None]]] = {"BloomAttention": _bloom, "MptAttention": _mpt}


def _configs(model: nn.Module) -> list[PreTrainedConfig]:
    found = (vars(module).get("config") for module in model.modules())
    return list({id(config): config for config in found if isinstance(config, PreTrainedConfig)}.values())


@contextmanager
def implementation(model: nn.Module, name: str) -> Iterator[None]:
    """Select an attention implementation, such as `eager`, in every config that the model's parts hold."""
    with ExitStack() as stack:
        for config in _configs(model):
            stack.enter_context(patched(config, "_attn_implementation_internal", name))
        yield


def _with_centred_keys(attend: Callable[..., Tensor], query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """CUDA's fused float32 gradient is percents off where scores reach 100,000, as Pythia's do by their keys' mean."""
    return attend(query, centred(key) if query.requires_grad else key, *args, **kwargs)


@contextmanager
def own_attention(model: Any) -> Iterator[None]:
    """The attention that the model was loaded with, unless that would drop its soft cap or cannot take its dtype."""
    weight = model.get_input_embeddings().weight
    configs, is_wide = _configs(model), weight.dtype.itemsize >= 4
    with ExitStack() as stack:
        if _ATTEND in vars(model):  # ours has the soft cap, and may carry edits
            pass
        elif any(getattr(config, "attn_logit_softcapping", None) for config in configs):
            stack.enter_context(implementation(model, "eager"))
        elif is_wide and any("flash" in str(config._attn_implementation) for config in configs):
            stack.enter_context(implementation(model, "sdpa" if model._supports_sdpa else "eager"))
        if is_wide and not weight.is_cpu:
            # In float32, CUDA's only kernel for grouped queries builds n × n scores. Repeating the keys avoids it.
            stack.enter_context(patched(sdpa_attention, "use_gqa_in_sdpa", lambda *_, **__: False))
            steady = partial(_with_centred_keys, nn.functional.scaled_dot_product_attention)
            stack.enter_context(patched(nn.functional, "scaled_dot_product_attention", steady))
        yield


@contextmanager
def routed(model: nn.Module, route: str, attend: Attend) -> Iterator[None]:
    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(patched(module, _ATTEND, attend))
            if adapter := _ADAPTERS.get(type(module).__name__):
                stack.enter_context(patched(module, "forward", partial(adapter, module)))
                route = "eager"
        stack.enter_context(implementation(model, route))
        yield
