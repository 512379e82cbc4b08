"""Reducing position bias in training, and watching it. docs/design.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from posbias.training.monitor.callback import ProfileCallback
    from posbias.training.remedies.penalties import balance, observe
    from posbias.training.remedies.remedy import Remedy
    from posbias.training.remedies.reweighting import reweight

__all__ = ["ProfileCallback", "Remedy", "balance", "observe", "reweight"]
_MODULES = {
    "ProfileCallback": "monitor.callback",
    "Remedy": "remedies.remedy",
    "balance": "remedies.penalties",
    "observe": "remedies.penalties",
    "reweight": "remedies.reweighting",
}


def __getattr__(name: str) -> object:
    # These need torch, and the pages of a saved training do not.
    if name not in _MODULES:
        raise AttributeError(f"module 'posbias.training' has no attribute {name!r}")
    return getattr(import_module(f"posbias.training.{_MODULES[name]}"), name)
