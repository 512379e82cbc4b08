import gc

import pytest

from tests import simulated


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    if name == simulated.NAME:
        simulated.install()
    return name


@pytest.fixture
def in_turn(device, monkeypatch):
    """Gives the device and then the CPU. The Trainer finds the simulated one only through the environment."""

    def devices():
        with monkeypatch.context() as patch:
            if device == simulated.NAME:
                patch.setenv("ACCELERATE_TORCH_DEVICE", device)
            yield device
        yield "cpu"

    return devices()


@pytest.fixture
def hardware(device, monkeypatch):
    """The simulated device, whose limits a test may set."""
    if device != simulated.NAME:
        pytest.skip("this sets the limits of the simulated device")
    gc.collect()
    for name in ("capacity", "forces_tf32"):
        monkeypatch.setattr(simulated.HARDWARE, name, getattr(simulated.HARDWARE, name))
    return simulated.HARDWARE
