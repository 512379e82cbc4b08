"""A second device, `simulated`, whose tensors live on the CPU and which is as strict as the real ones together.

It refuses to mix devices as CUDA does, has no float64 like MPS, rounds products like TF32 where PyTorch allows that,
and can run out of memory. Installing it changes PyTorch for the whole process, and must come before any backward pass.
An error within a backward pass on it ends the process.
"""

import weakref
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache

import torch
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.addmm: 1, aten.baddbmm: 1}
"""Each with the place of its first factor."""


@dataclass
class Hardware:
    capacity: float = float("inf")
    forces_tf32: bool = False
    operations: int = 0
    used: int = 0
    held: set = field(default_factory=set)

    def hold(self, storage):
        if (key := storage._cdata) in self.held:
            return
        if self.used + (size := storage.nbytes()) > self.capacity:
            raise torch.OutOfMemoryError("The simulated device is out of memory.")
        self.held.add(key)
        self.used += size
        weakref.finalize(storage, self.release, key, size)

    def release(self, key, size):
        self.held.discard(key)
        self.used -= size


HARDWARE = Hardware()


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner, requires_grad=None):
        if requires_grad is not None:  # accelerate makes a new weight by calling the class of the old one
            return torch.nn.Parameter(inner, requires_grad)
        if inner.dtype == torch.float64:
            raise TypeError("The simulated device has no float64.")
        HARDWARE.hold(inner.untyped_storage())
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=f"{NAME}:0", **layout)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **(kwargs or {}))

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.inner = other.inner

    def __repr__(self):
        return f"Simulated({self.inner})"

    def __deepcopy__(self, memo):
        copy = Simulated(self.inner.clone()).requires_grad_(self.requires_grad)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "inner"})
        return copy

    def tolist(self):
        return self.inner.tolist()

    def untyped_storage(self):
        return self.inner.untyped_storage()

    def data_ptr(self):
        return self.inner.data_ptr()


def compute(operation, *args, **kwargs):
    HARDWARE.operations += 1
    family, target = operation.overloadpacket, kwargs.get("device")
    tensors = []
    each_tensor(tensors.append, [*args, *kwargs.values()])
    # As on CUDA, copies, indices and single numbers may come from the CPU.
    checked = [] if family in COPIES else [args[0], *args[2:3]] if family in INDEXING else tensors
    changes_first = family not in COPIES and operation._schema.is_mutable and not isinstance(args[0], Simulated | list)
    if changes_first or any(not isinstance(tensor, Simulated) and tensor.ndim for tensor in checked):
        raise RuntimeError(f"Expected all tensors of {operation} to be on the same device.")
    typed = args[:1] if family is aten.copy_ else tensors  # a copy from the CPU is rounded on its way
    if torch.float64 in (kwargs.get("dtype"), *(tensor.dtype for tensor in typed if tensor.ndim)):
        raise TypeError(f"The simulated device has no float64, in {operation}.")
    args, kwargs = each_tensor(inner_of, list(args)), {name: inner_of(value) for name, value in kwargs.items()}
    if stays := target is None or target.type == NAME:
        kwargs.update({"device": torch.device("cpu")} if target else {})
    if family in PRODUCTS and (HARDWARE.forces_tf32 or torch.backends.cuda.matmul.fp32_precision == "tf32"):
        args[PRODUCTS[family] :] = map(ten_bits, args[PRODUCTS[family] :])
    if family is aten.histc:  # which only on the CPU takes no integers
        return Simulated(operation(args[0].float(), *args[1:], **kwargs).to(args[0].dtype))
    given = {id(inner_of(tensor)): tensor for tensor in tensors}

    def wrapped(result):
        if not stays:
            return result
        if id(result) not in given or not operation._schema.is_mutable:
            return Simulated(result)
        tensor = given[id(result)]
        if (tensor.shape, tensor.stride()) != (result.shape, result.stride()):
            with torch.utils._mode_utils.no_dispatch():
                tensor.data = Simulated(result)
        return tensor

    return each_tensor(wrapped, operation(*args, **kwargs))


def each_tensor(change, value):
    if isinstance(value, list | tuple):
        return type(value)([each_tensor(change, item) for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def inner_of(value):
    return value.inner if isinstance(value, Simulated) else value


def ten_bits(factor):
    if factor.dtype != torch.float32:
        return factor
    return ((factor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class Backend(_DummyBackendModule):
    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def device(self, _):
        return nullcontext()


@cache
def install():
    """Returns the libraries, which must stay alive."""
    _setup_privateuseone_for_python_backend(NAME, Backend())
    torch._C._accelerator_isAllocatorInitialized = lambda: False  # it has no cache of memory to empty
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that tied weights stay tied when they move
    others, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(compute, "PrivateUse1")
    for name in (
        "empty.memory_format",
        "empty_strided",
        "arange",
        "arange.start",
        "arange.start_step",
        "eye",
        "eye.m",
        "copy_",
    ):
        packet, _, overload = name.partition(".")
        operation = getattr(getattr(aten, packet), overload or "default")
        own.impl(name, lambda *args, operation=operation, **kwargs: compute(operation, *args, **kwargs), "PrivateUse1")
    return others, own
