"""What a device does otherwise than a CPU: rounding, missing types, little memory and other kernels."""

import sys

import accelerate
import pytest
import torch
from transformers import AttentionInterface

import posbias
from posbias.influence import dtype_trial
from posbias.models.blocks import Untappable
from posbias.training import observe
from tests import oracle
from tests.tiny_models import run, tiny, tokenizer
from tests.training.test_remedies import TOKENS, gradient_of

backends = torch.backends


def test_the_simulation_is_strict(device, hardware):
    ones = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(2)
    for refused in (ones.double, ones.numpy):
        with pytest.raises((TypeError, RuntimeError)):
            refused()
    hardware.capacity = hardware.used + 100
    with pytest.raises(torch.OutOfMemoryError):
        ones.repeat(20)


@pytest.mark.parametrize(
    ("switch", "name", "on", "off"),
    [(backends.cuda.matmul, "allow_tf32", True, False), (backends.cuda.matmul, "fp32_precision", "tf32", "none")],
    ids=["older switch", "newer switch"],
)
def test_tf32_is_off_while_measuring_and_back_afterwards(switch, name, on, off, device):
    setattr(switch, name, on)
    try:
        (row,) = run("profile", tiny("llama").to(device), prompts=1).rows
        assert getattr(switch, name) == on
    finally:
        setattr(switch, name, off)
    for key, expected in oracle.row(tiny("llama"), row["tokens"]).items():
        oracle.assert_close(row[key], expected, 1e-4, key)


def test_tf32_that_cannot_be_turned_off_is_named(device, hardware):
    hardware.forces_tf32 = True
    with pytest.raises(posbias.InputError, match="NVIDIA_TF32_OVERRIDE=0"):
        run("profile", tiny("llama").to(device))


def test_a_dtype_that_the_device_lacks_is_refused(device, hardware, model_folder):
    with pytest.raises(posbias.InputError, match="has no float64"):
        run("profile", model_folder, device=device, dtype="float64")


def weight_bytes(model):
    return sum(weight.nbytes for weight in model.parameters())


def test_no_room_for_the_dtype_trial_means_float32(device, hardware, monkeypatch):
    monkeypatch.setattr(dtype_trial, "bfloat16_speedup", lambda *_: 9)
    model = tiny("llama", intermediate_size=20_000, num_hidden_layers=6).to(device)
    hardware.capacity = hardware.used + 0.4 * weight_bytes(model)
    settings = run("profile", model, prompts=1, length=4, dtype="auto").to_dict()["settings"]
    assert settings["dtype"] == "float32" and "out of memory" in settings["dtype_reason"]
    with pytest.raises(posbias.PosbiasError, match="does not fit in memory"):
        run("profile", model, dtype="bfloat16")
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_an_offloaded_model_never_has_all_its_weights_on_the_device(family, device, hardware):
    def built():
        kinds = {"layer_types": ["conv", "full_attention"] * 3} if family == "lfm2" else {}
        return tiny(family, intermediate_size=6000, num_hidden_layers=6, **kinds)

    model = built()
    hardware.capacity = hardware.used + 0.5 * weight_bytes(model)
    options = {"prompts": 1, "length": 4}
    result = run("profile", accelerate.cpu_offload(model, execution_device=device), dtype="auto", **options)
    assert result.to_dict()["settings"]["checkpointing"]
    for name, expected in run("profile", built(), **options).profiles.items():
        oracle.assert_close(result.profiles[name], expected, name=name)


def test_a_model_loaded_with_flash_attention_is_measured_and_asked(device, monkeypatch):
    plain, dtypes = AttentionInterface()["sdpa"], set()

    def flash(module, query, *args, **options):
        dtypes.add(query.dtype)
        return plain(module, query, *args, **options)

    monkeypatch.setitem(AttentionInterface._global_mapping, "flash_attention_2", flash)
    monkeypatch.setattr(dtype_trial, "bfloat16_speedup", lambda *_: 0)
    model = tiny("llama", max_position_embeddings=512).to(device, torch.bfloat16)
    model.config._attn_implementation_internal = "flash_attention_2"
    assert "adaptive" in run("profile", model, prompts=1, dtype="auto").profiles
    posbias.retrieve(model, tokenizer=tokenizer(), trials=1, positions=2, items=2, max_new_tokens=1, quiet=True)
    assert torch.float32 not in dtypes and model.config._attn_implementation == "flash_attention_2"


def test_grouped_queries_never_reach_the_float32_kernel(device, monkeypatch):
    plain, grouped = torch.nn.functional.scaled_dot_product_attention, []

    def watched(query, key, *args, **options):
        grouped.append(query.shape[1] != key.shape[1])
        return plain(query, key, *args, **options)

    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", watched)
    model = tiny("llama", max_position_embeddings=512).to(device)
    posbias.retrieve(model, tokenizer=tokenizer(), trials=1, positions=2, items=2, max_new_tokens=2, quiet=True)
    assert grouped and not any(grouped)


@pytest.mark.parametrize("is_tapped", [True, False])
def test_keys_with_a_large_mean_change_neither_the_gradient_nor_the_kernel(is_tapped, device, monkeypatch):
    """A bias on all keys leaves the model as it is, and only makes its scores large."""

    def refuse(*_):
        raise Untappable("it is left its own attention")

    if not is_tapped:
        monkeypatch.setattr("posbias.models.subject.checked_layers", refuse)
    model = tiny("gpt2")
    for block in model.transformer.h:
        block.attn.c_attn.bias.data.chunk(3)[1].add_(30_000)
    result = run("profile", model.to(device), prompts=1)
    assert result.to_dict()["settings"]["kernel"] == ("contribution" if is_tapped else "jacobian")
    oracle.assert_close(result.rows[0]["gradient"], oracle.gradient(tiny("gpt2"), result.rows[0]["tokens"]), 5e-3)


def test_cudnns_attention_is_off_while_a_model_is_asked_and_back_afterwards(device):
    model, states = tiny("llama", max_position_embeddings=512).to(device), set()
    model.register_forward_pre_hook(lambda *_: states.add(backends.cuda.cudnn_sdp_enabled()))
    options = {"trials": 1, "positions": 2, "items": 2, "max_new_tokens": 2, "influence_trials": 0, "quiet": True}
    posbias.retrieve(model, tokenizer=tokenizer(), **options)
    assert states == {False} and backends.cuda.cudnn_sdp_enabled()


def test_the_hubs_kernels_are_set_aside(device, monkeypatch):
    """They are chosen for inference, so a norm among them can cut the gradient."""
    model, plain = tiny("llama").to(device), tiny("llama")
    norm = model.model.layers[1].input_layernorm

    def use(on, **_):
        vars(norm).pop("forward", None)
        if on:
            norm.forward = torch.no_grad()(norm.forward)
        model._use_kernels = on

    monkeypatch.setattr(
        type(model), "use_kernels", property(lambda one: one is model and model._use_kernels, lambda _, on: use(on))
    )
    model.set_use_kernels = use
    use(True)
    (row,) = run("profile", model, prompts=1, rollout=False).rows
    oracle.assert_close(row["gradient"], oracle.gradient(plain, row["tokens"]))
    assert "forward" in vars(norm)


def test_observe_with_the_head_and_the_logits_on_different_devices(device):
    def gradient(logits_on):
        with (remedy := observe(model := tiny("llama"), weight=1.0)):
            remedy.loss(model(TOKENS).logits.to(logits_on), TOKENS[:, 1:]).backward()
        return gradient_of(model)

    assert (gradient(device) - gradient("cpu")).norm() < 1e-3 * gradient("cpu").norm()


def test_the_compiler_for_the_cpu_is_not_loaded(device, monkeypatch):
    """An import of what is None fails."""
    for name in [name for name in sys.modules if name.startswith("posbias") and name.endswith(("_fused", "simd"))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "adaptive" in run("profile", tiny("llama").to(device), prompts=1).profiles
