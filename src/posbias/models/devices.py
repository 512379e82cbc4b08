"""Choosing a device, and making it compute as the CPU does."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

from posbias.errors import InputError, first_line
from posbias.models.dtypes import dtype_name


def find_device(name: str) -> torch.device:
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    try:
        device = torch.device("cpu" if name == "auto" else name)
        torch.ones(1, device=device).item()
    except Exception as error:  # torch raises AssertionError for a build without CUDA, and others elsewhere
        raise InputError(
            f"The device {name!r} is not available ({first_line(error)}). Pass --device cpu or --device auto."
        ) from error
    return device


def check_dtype(device: torch.device, dtype: torch.dtype) -> None:
    try:
        torch.ones(1, dtype=dtype, device=device)
    except (TypeError, RuntimeError) as error:
        name = dtype_name(dtype)
        raise InputError(f"The device {device.type} has no {name}. Pass --dtype float32, or --device cpu.") from error


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep PyTorch from rounding the factors of float32 products to TF32 or bfloat16, whoever has allowed that.

    PyTorch has an older and a newer set of switches. It refuses to show the older ones unless both agree.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        switches = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
        for switch in switches:
            stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield


def forces_tf32(device: torch.device) -> bool:
    """Whether float32 products there are rounded even so."""
    with full_float32():
        fine = torch.full((256, 256), 1 + 2.0**-12, device=device)  # the last part is beyond TF32's 10 bits
        return not (fine @ torch.eye(256, device=device)).equal(fine)


@contextmanager
def changing_shapes() -> Iterator[None]:
    """Set aside cuDNN's attention, which plans anew for each shape. With each step of decoding it meets a new one."""
    backend: Any = torch.backends.cuda
    with ExitStack() as stack:
        stack.callback(backend.enable_cudnn_sdp, backend.cudnn_sdp_enabled())
        backend.enable_cudnn_sdp(False)
        yield


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Of the CPU and of this device."""
    is_cpu = device.type == "cpu"
    forked: AbstractContextManager[None] = torch.random.fork_rng([] if is_cpu else [device], device_type=device.type)
    return forked


@contextmanager
def plain_layers(model: Any) -> Iterator[None]:
    """Set aside the Hub's kernels, which transformers puts into a model on a GPU, and which may have no gradient.

    Enter this before any other patch, since it resets the `forward` of each layer.
    """
    if not getattr(model, "use_kernels", False) or all(weight.is_cpu for weight in model.parameters()):
        yield
        return
    mode = getattr(model, "kernels_mode", None)
    model.use_kernels = False
    try:
        yield
    finally:
        model.set_use_kernels(True, **({"mode": mode} if mode else {}))
