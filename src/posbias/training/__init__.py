"""Reducing position bias in training, and watching it. docs/training.md is the guide."""

from posbias.remedies.penalties import balance, observe
from posbias.remedies.remedy import Remedy
from posbias.remedies.reweighting import reweight
from posbias.training.callback import ProfileCallback

__all__ = ["ProfileCallback", "Remedy", "balance", "observe", "reweight"]
