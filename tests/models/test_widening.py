"""Products with bfloat16 weights, on a CPU that has none of its own."""

import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from posbias.models.cpu import fast

LAYERS = {
    "with bias": lambda: nn.Linear(600, 1100),
    "without bias": lambda: nn.Linear(600, 1100, bias=False),
    "transposed": lambda: Conv1D(1100, 600),
}


@pytest.fixture(params=LAYERS)
def layer(request, monkeypatch):
    monkeypatch.setattr(fast, "_LACKS_BFLOAT16", True)
    torch.manual_seed(0)
    return LAYERS[request.param]().bfloat16().requires_grad_(False)


def test_the_product_and_its_gradient_are_rounded_once(layer):
    inputs = torch.randn(2, 20, 600).bfloat16()[:, 5:].requires_grad_()
    wide, cotangent = inputs.detach().double().requires_grad_(), torch.randn(2, 15, 1100).bfloat16()
    expected = copy.deepcopy(layer).double()(wide)
    expected.backward(cotangent.double())
    with fast.fast_layers(layer, onednn=False), torch.profiler.profile(record_shapes=True) as profiler:
        found = layer(inputs)
        found.backward(cotangent)
    slices = [event.input_shapes[1][0] for event in profiler.events() if event.name == "aten::linear"]
    assert slices == [512, 512, 76, 512, 88]
    assert found.dtype == inputs.grad.dtype == torch.bfloat16
    for ours, exact in ((found, expected), (inputs.grad, wide.grad)):
        torch.testing.assert_close(ours.double(), exact, rtol=2**-8, atol=1e-5)


def test_a_weight_that_is_trained_keeps_its_gradient(layer):
    inputs = torch.ones(16, 600, dtype=torch.bfloat16)
    with fast.fast_layers(layer.requires_grad_(), onednn=False):
        layer(inputs).sum().backward()
    assert (layer.weight.grad == 16).all()
